// Applies a norm and an activation to the source as it is read, and pads it with zeros.

const GROUP_NORM = 1;
const RMS_NORM = 2;

const SILU = 1;
const GELU = 2;
const RELU = 3;
const CLAMP = 4;

struct View {
    norm: i32,
    activation: i32,
    first_picture: i32,
}

@group(0) @binding(20) var<uniform> view: View;
// For a group norm, the mean, scale and bias of each quad of each picture. For RMS, gamma.
@group(0) @binding(21) var<storage> norm_table: array<vec4f>;
// For RMS, what each position of the block is multiplied by.
@group(0) @binding(22) var<storage> norm_factors: array<f32>;

// The exponent is bounded because WGSL leaves an overflow undefined.
fn gated(x: vec4f, gate: vec4f) -> vec4f {
    return x / (1.0 + exp(min(-gate, vec4f(60.0))));
}

// `max` and `clamp` would turn NaN into a number. So might a comparison, where a compiler takes it
// that there is no NaN, as Metal's does. Hence the bits are tested.
fn unless_nan(x: vec4f, bounded: vec4f) -> vec4f {
    let bits = bitcast<vec4u>(x);
    let is_nan = (bits & vec4(0x7fffffffu)) > vec4(0x7f800000u);
    return bitcast<vec4f>(select(bitcast<vec4u>(bounded), bits, is_nan));
}

fn activated(x: vec4f) -> vec4f {
    switch view.activation {
        case SILU: { return gated(x, x); }
        case GELU: { return gated(x, x * (1.5957691216 + 0.0713548163 * x * x)); }
        case RELU: { return unless_nan(x, max(x, vec4f())); }
        case CLAMP: { return unless_nan(x, clamp(x, vec4f(-1.0), vec4f(1.0))); }
        default: { return x; }
    }
}

fn seen(at: Place, quad: i32) -> vec4f {
    let place = vec4(at.picture, at.y, at.x, quad);
    let size = vec4(source.pictures, source.rows, source.width, source.quads);
    // Negative coordinates wrap round to large ones.
    if any(vec4u(place) >= vec4u(size)) {
        return vec4f();
    }
    var x = stored(at, quad);
    if view.norm == GROUP_NORM {
        let entry = 3 * ((view.first_picture + at.picture) * source.quads + quad);
        x = (x - norm_table[entry]) * norm_table[entry + 1] + norm_table[entry + 2];
    } else if view.norm == RMS_NORM {
        x *= norm_factors[(at.picture * source.rows + at.y) * source.width + at.x] * norm_table[quad];
    }
    return activated(x);
}
