// What an RMS norm multiplies each position of the source by.

// A team reads a cache line of one position's channels at a time.
const TEAM = 8;

struct Params {
    channels: i32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read_write> factors: array<f32>;

var<workgroup> squares: array<f32, THREADS>;

fn work(group: i32, thread: i32) {
    let position = group * (THREADS / TEAM) + thread / TEAM;
    let at = place_of(position, source.rows, source.width);
    let is_wanted = at.picture < source.pictures;
    var square = 0.0;
    for (var quad = thread % TEAM; is_wanted && quad < source.quads; quad += TEAM) {
        let x = stored(at, quad);
        square += dot(x, x);
    }
    squares[thread] = square;
    workgroupBarrier();
    if is_wanted && thread % TEAM == 0 {
        for (var other = 1; other < TEAM; other++) {
            square += squares[thread + other];
        }
        factors[position] = sqrt(f32(params.channels)) / max(sqrt(square), 1e-12);
    }
}
