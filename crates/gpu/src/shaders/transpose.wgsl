// Turns a block of keys into a matrix for each picture with a row for each channel. A thread takes
// four positions of a quad.

@group(0) @binding(1) var<storage, read_write> transposed: array<vec4f>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let positions = source.rows * source.width;
    let columns = parts_of(positions, 4);
    let item = place_of(group_of(invocation) * THREADS + i32(invocation.thread), source.quads, columns);
    if item.picture >= source.pictures {
        return;
    }
    var square: mat4x4f;
    for (var i = 0; i < 4; i++) {
        // The rows of a block follow one another, so a position may be given as a column.
        square[i] = stored(Place(item.picture, 0, min(4 * item.x + i, positions - 1)), item.y);
    }
    square = transpose(square);
    for (var i = 0; i < 4; i++) {
        transposed[(4 * (item.picture * source.quads + item.y) + i) * columns + item.x] = square[i];
    }
}
