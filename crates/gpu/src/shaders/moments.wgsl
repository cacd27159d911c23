// The mean and variance of each channel along each row of the source. Rows are the unit so that
// the result does not depend on how a tensor was cut into pieces.

// A workgroup takes a cache line of channels, and shares the row out among teams.
const LINE = 8;
const TEAMS = THREADS / LINE;

struct Params {
    moments: Strides,
}

struct Moments {
    mean: vec4f,
    variance: vec4f,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read_write> moments: array<Moments>;

var<workgroup> sums: array<vec4f, THREADS>;
var<workgroup> squares: array<vec4f, THREADS>;

fn work(group: i32, thread: i32) {
    let line = place_of(group, source.rows, parts_of(source.quads, LINE));
    let quad = line.x * LINE + thread % LINE;
    let is_wanted = line.picture < source.pictures && quad < source.quads;

    // Distances from one of the values do not cancel out, however large the mean is.
    var pivot = vec4f();
    var sum = vec4f();
    var square = vec4f();
    if is_wanted {
        pivot = stored(Place(line.picture, line.y, source.width / 2), quad);
        for (var x = thread / LINE; x < source.width; x += TEAMS) {
            let distance = stored(Place(line.picture, line.y, x), quad) - pivot;
            sum += distance;
            square += distance * distance;
        }
    }
    sums[thread] = sum;
    squares[thread] = square;
    workgroupBarrier();
    if is_wanted && thread < LINE {
        for (var team = 1; team < TEAMS; team++) {
            sum += sums[team * LINE + thread];
            square += squares[team * LINE + thread];
        }
        let mean = sum / f32(source.width);
        let variance = square / f32(source.width) - mean * mean;
        let entry = index_of(params.moments, Place(line.picture, line.y, 0)) + quad;
        moments[entry] = Moments(pivot + mean, variance);
    }
}
