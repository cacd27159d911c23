// Copies a run of channels, which need not start at a quad, and writes zeros after it.

struct Job {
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

@group(0) @binding(0) var<uniform> job: Job;
@group(0) @binding(1) var<storage> input: array<f32>;
@group(0) @binding(2) var<storage, read_write> output: array<f32>;

fn work(group: i32, thread: i32) {
    let item = group * THREADS + thread;
    let at = place_of(item / job.written, job.rows, job.width);
    let channel = item % job.written;
    if at.picture >= job.pictures {
        return;
    }
    var value = 0.0;
    if channel < job.copied {
        value = input[4 * index_of(job.input, at) + job.input_start + channel];
    }
    output[4 * index_of(job.output, at) + job.output_start + channel] = value;
}
