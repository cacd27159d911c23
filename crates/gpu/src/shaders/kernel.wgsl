// A convolution's kernel as it was stored, with a row for each tap and input channel, and the
// form that products take it in.

struct Params {
    rows: i32,
    columns: i32,
    channels: i32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> kernel: array<f32>;
@group(0) @binding(2) var<storage, read_write> packed: array<Quad>;

fn kernel_quad(row: i32, quad: i32) -> vec4f {
    let columns = 4 * quad + vec4(0, 1, 2, 3);
    let at = row * params.columns + min(columns, vec4(params.columns - 1));
    let values = vec4(kernel[at.x], kernel[at.y], kernel[at.z], kernel[at.w]);
    return select(vec4f(), values, columns < vec4(params.columns));
}
