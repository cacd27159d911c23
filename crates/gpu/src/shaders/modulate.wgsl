// `x * (1 + scale) + shift`. Each picture has a vector of its scales, followed by its shifts.

struct Params {
    input: Strides,
    vectors: Strides,
    output: Strides,
    pictures: i32,
    rows: i32,
    width: i32,
    channels: i32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> input: array<f32>;
@group(0) @binding(2) var<storage> vectors: array<f32>;
@group(0) @binding(3) var<storage, read_write> output: array<f32>;

fn work(group: i32, thread: i32) {
    let item = group * THREADS + thread;
    let written = 4 * parts_of(params.channels, 4);
    let at = place_of(item / written, params.rows, params.width);
    let channel = item % written;
    if at.picture >= params.pictures {
        return;
    }
    var value = 0.0;
    if channel < params.channels {
        let scale = 4 * index_of(params.vectors, Place(at.picture, 0, 0)) + channel;
        let x = input[4 * index_of(params.input, at) + channel];
        value = x * (1.0 + vectors[scale]) + vectors[scale + params.channels];
    }
    output[4 * index_of(params.output, at) + channel] = value;
}
