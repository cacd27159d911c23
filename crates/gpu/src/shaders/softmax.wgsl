// Turns one query's scores for a block of keys into their shares among all the keys so far, and
// notes the share that is left for the earlier blocks. A workgroup takes one query.

struct Params {
    queries: i32,
    keys: i32,
    scale: f32,
    is_first_block: i32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read_write> scores: array<f32>;
// For each query: the earlier blocks' share, the largest score, and the sum of the exponentials.
@group(0) @binding(2) var<storage, read_write> running: array<vec4f>;

const LOWEST = -3e38;

fn work(query: i32, thread: i32) {
    if query >= params.queries {
        return;
    }
    let padded = 4 * parts_of(params.keys, 4);
    let row = query * padded;
    let before = select(running[query].yz, vec2(LOWEST, 0.0), params.is_first_block != 0);

    var largest = before.x;
    for (var key = thread; key < params.keys; key += THREADS) {
        largest = max(largest, scores[row + key]);
    }
    largest = reduced(thread, largest, MAXIMUM);
    var sum = 0.0;
    for (var key = thread; key < params.keys; key += THREADS) {
        sum += exp((scores[row + key] - largest) * params.scale);
    }
    let earlier = before.y * exp((before.x - largest) * params.scale);
    sum = earlier + reduced(thread, sum, SUM);
    for (var key = thread; key < padded; key += THREADS) {
        let share = exp((scores[row + key] - largest) * params.scale) / sum;
        scores[row + key] = select(0.0, share, key < params.keys);
    }
    // Every thread must have read the old entry.
    storageBarrier();
    if thread == 0 {
        running[query] = vec4(earlier / sum, largest, sum, 0.0);
    }
}
