// Copies a run of channels, which need not start at a quad, and writes zeros after it.

struct Params {
    input: Strides,
    output: Strides,
    pictures: i32,
    rows: i32,
    width: i32,
    input_start: i32,
    output_start: i32,
    copied: i32,
    written: i32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> input: array<f32>;
@group(0) @binding(2) var<storage, read_write> output: array<f32>;

fn work(group: i32, thread: i32) {
    let item = group * THREADS + thread;
    let at = place_of(item / params.written, params.rows, params.width);
    let channel = item % params.written;
    if at.picture >= params.pictures {
        return;
    }
    var value = 0.0;
    if channel < params.copied {
        value = input[4 * index_of(params.input, at) + params.input_start + channel];
    }
    output[4 * index_of(params.output, at) + params.output_start + channel] = value;
}
