// Pools the moments of rows into those of a group, and fills in the table that a view applies.
// A workgroup takes one group of one picture.

struct Params {
    pictures: i32,
    rows: i32,
    quads: i32,
    groups: i32,
    group_width: i32,
    epsilon: f32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> moments: array<f32>;
@group(0) @binding(2) var<storage> scale: array<f32>;
@group(0) @binding(3) var<storage> bias: array<f32>;
@group(0) @binding(4) var<storage, read_write> table: array<f32>;

// The mean and the variance of the group's `item`th row of a channel.
fn moments_of(picture: i32, first_channel: i32, item: i32) -> vec2f {
    let row = picture * params.rows + item / params.group_width;
    let channel = first_channel + item % params.group_width;
    let index = 8 * (row * params.quads + channel / 4) + channel % 4;
    return vec2(moments[index], moments[index + 4]);
}

fn work(workgroup_number: i32, thread: i32) {
    let picture = workgroup_number / params.groups;
    let group = workgroup_number % params.groups;
    if picture >= params.pictures {
        return;
    }
    let first = group * params.group_width;
    let count = params.rows * params.group_width;

    let pivot = moments_of(picture, first, 0).x;
    var sum = 0.0;
    for (var item = thread; item < count; item += THREADS) {
        sum += moments_of(picture, first, item).x - pivot;
    }
    let mean = pivot + reduced(thread, sum, SUM) / f32(count);
    sum = 0.0;
    for (var item = thread; item < count; item += THREADS) {
        let row = moments_of(picture, first, item);
        sum += row.y + (row.x - mean) * (row.x - mean);
    }
    let deviation = sqrt(reduced(thread, sum, SUM) / f32(count) + params.epsilon);

    // The last group also takes the channels that fill up the last quad, whose weights are zero.
    let end = select(first + params.group_width, 4 * params.quads, group == params.groups - 1);
    for (var channel = first + thread; channel < end; channel += THREADS) {
        let index = 12 * (picture * params.quads + channel / 4) + channel % 4;
        table[index] = mean;
        table[index + 4] = scale[channel] / deviation;
        table[index + 8] = bias[channel];
    }
}
