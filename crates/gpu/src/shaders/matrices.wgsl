// The operands of a product of stored matrices. In their strides a "picture" is a matrix.
//
// With several taps, the left matrix's rows are frames, and tap `t` meets the frame `t` later and
// the `t`th run of the right matrix's rows. Frames before the first are zeros.

struct Params {
    left: Strides,
    right: Strides,
    result: Strides,
    // Rows of the right matrix at each tap. The left's columns beyond them are zero.
    right_rows: i32,
    taps: i32,
    frame_rows: i32,
    // The frame that the first tap meets for the first result. It may be negative.
    first_frame: i32,
    // Whether to add the product to the result's rows, each times its factor.
    accumulates: i32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> lefts: array<Quad>;
@group(0) @binding(2) var<storage> rights: array<Quad>;
@group(0) @binding(3) var<storage, read_write> results: array<vec4f>;
@group(0) @binding(4) var<storage> factors: array<vec4f>;

alias Row = i32;

struct Tap {
    left: i32,
    rows_on: i32,
    right: i32,
}

fn row_of(batch: i32, row: i32) -> Row {
    return row;
}

fn taps_of(batch: i32) -> i32 {
    return params.taps;
}

fn tap_of(batch: i32, tap: i32) -> Tap {
    return Tap(
        index_of(params.left, Place(batch, 0, 0)),
        (params.first_frame + tap) * params.frame_rows,
        index_of(params.right, Place(batch, tap * params.right_rows, 0)));
}

fn left(row: Row, tap: Tap, quad: i32) -> Quad {
    if row + tap.rows_on < 0 || quad >= product.depth {
        return Quad(0);
    }
    return lefts[tap.left + (row + tap.rows_on) * params.left.row + quad];
}

fn right(tap: Tap, row: i32, quad: i32) -> Quad {
    if row >= params.right_rows {
        return Quad(0);
    }
    return rights[tap.right + row * params.right.row + quad];
}

fn finish(batch: i32, row: i32, quad: i32, sum: vec4f) {
    let index = index_of(params.result, Place(batch, row, quad));
    var result = sum;
    if params.accumulates != 0 {
        result += results[index] * factors[batch * product.rows + row].x;
    }
    results[index] = result;
}
