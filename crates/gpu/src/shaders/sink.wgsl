// Writes a block of a result, adding a bias and another tensor on the way.

struct Sink {
    output: Strides,
    addend: Strides,
    pictures: i32,
    rows: i32,
    width: i32,
    quads: i32,
    has_bias: i32,
    has_addend: i32,
}

@group(0) @binding(30) var<uniform> sink: Sink;
@group(0) @binding(31) var<storage, read_write> output: array<vec4f>;
@group(0) @binding(32) var<storage> bias: array<vec4f>;
@group(0) @binding(33) var<storage> addend: array<vec4f>;

fn emit(at: Place, quad: i32, value: vec4f) {
    if at.picture >= sink.pictures || at.y >= sink.rows || at.x >= sink.width || quad >= sink.quads {
        return;
    }
    var sum = value;
    if sink.has_bias != 0 {
        sum += bias[quad];
    }
    if sink.has_addend != 0 {
        sum += addend[index_of(sink.addend, at) + quad];
    }
    output[index_of(sink.output, at) + quad] = sum;
}
