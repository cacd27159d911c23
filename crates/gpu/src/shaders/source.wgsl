// Reads a block of one tensor, or of two whose channels are side by side.

struct Source {
    first: Strides,
    second: Strides,
    pictures: i32,
    rows: i32,
    width: i32,
    quads: i32,
    first_quads: i32,
}

@group(0) @binding(10) var<uniform> source: Source;
@group(0) @binding(11) var<storage> first_part: array<vec4f>;
@group(0) @binding(12) var<storage> second_part: array<vec4f>;

fn stored(at: Place, quad: i32) -> vec4f {
    if quad < source.first_quads {
        return first_part[index_of(source.first, at) + quad];
    }
    return second_part[index_of(source.second, at) + quad - source.first_quads];
}
