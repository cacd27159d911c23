// Turns a block of keys into a matrix for each picture with a row for each channel. A thread takes
// four positions of a quad.

@group(0) @binding(1) var<storage, read_write> transposed: array<vec4f>;

fn work(group: i32, thread: i32) {
    let positions = source.rows * source.width;
    let columns = parts_of(positions, 4);
    let item = place_of(group * THREADS + thread, source.quads, columns);
    if item.picture >= source.pictures {
        return;
    }
    // Not a matrix yet, since DirectX's older compiler cannot store to one by a variable index.
    var keys: array<vec4f, 4>;
    for (var i = 0; i < 4; i++) {
        // The rows of a block follow one another, so a position may be given as a column.
        keys[i] = stored(Place(item.picture, 0, min(4 * item.x + i, positions - 1)), item.y);
    }
    let square = transpose(mat4x4f(keys[0], keys[1], keys[2], keys[3]));
    for (var i = 0; i < 4; i++) {
        transposed[(4 * (item.picture * source.quads + item.y) + i) * columns + item.x] = square[i];
    }
}
