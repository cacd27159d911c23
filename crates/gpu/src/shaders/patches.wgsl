// The operands that make a product a convolution: a row is an output position, and its patch of
// the view is gathered as it is needed.
//
// Along each axis, output `o` meets input `(o * stride + tap - padding) >> shift`. A transposed
// convolution has two phases along each axis, each a batch that has only every other tap.

struct Params {
    kernel_size: i32,
    stride: i32,
    padding: i32,
    shift: i32,
    phases: i32,
    first_output_row: i32,
    first_input_row: i32,
    channels: i32,
    frame_taps: i32,
    frame_stride: i32,
    // The picture that the first tap meets for the first result. It may be negative.
    first_frame: i32,
    // Taps in time that are left out, as they would meet only zeros.
    skipped_taps: i32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> kernel: array<Quad>;

alias Row = Place;

struct Tap {
    offset: Place,
    kernel: i32,
}

fn phase_of(batch: i32) -> vec2i {
    return vec2(batch % params.phases, batch / params.phases);
}

fn output_of(batch: i32, row: i32) -> Place {
    let at = place_of(row, sink.rows / params.phases, sink.width / params.phases);
    let spread = vec2(at.x, at.y) * params.phases + phase_of(batch);
    return Place(at.picture, spread.y, spread.x);
}

fn row_of(batch: i32, row: i32) -> Row {
    let at = output_of(batch, row);
    let corner = vec2(at.x, at.y + params.first_output_row) * params.stride - params.padding;
    return Place(at.picture * params.frame_stride + params.first_frame, corner.y, corner.x);
}

fn first_taps(batch: i32) -> vec2i {
    return (phase_of(batch) + params.padding) % params.phases;
}

fn tap_counts(batch: i32) -> vec2i {
    return (params.kernel_size - first_taps(batch) + params.phases - 1) / params.phases;
}

fn taps_of(batch: i32) -> i32 {
    let counts = tap_counts(batch);
    return params.frame_taps * counts.y * counts.x;
}

fn tap_of(batch: i32, tap: i32) -> Tap {
    let counts = tap_counts(batch);
    let nth = place_of(tap, counts.y, counts.x);
    let at = first_taps(batch) + vec2(nth.x, nth.y) * params.phases;
    let matrix = ((params.skipped_taps + nth.picture) * params.kernel_size + at.y) * params.kernel_size + at.x;
    return Tap(Place(nth.picture, at.y, at.x), matrix * params.channels * product.quads);
}

fn left(row: Row, tap: Tap, quad: i32) -> Quad {
    let at = vec2(row.x + tap.offset.x, row.y + tap.offset.y) >> vec2(u32(params.shift));
    return Quad(seen(Place(row.picture + tap.offset.picture, at.y - params.first_input_row, at.x), quad));
}

fn right(tap: Tap, row: i32, quad: i32) -> Quad {
    if row >= params.channels {
        return Quad(0);
    }
    return kernel[tap.kernel + row * product.quads + quad];
}

fn finish(batch: i32, row: i32, quad: i32, sum: vec4f) {
    emit(output_of(batch, row), quad, sum);
}
