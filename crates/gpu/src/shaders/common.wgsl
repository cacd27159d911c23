// Part of every kernel. Tensors are channels-last, and four adjacent channels make a "quad". The
// channels that fill up a tensor's last quad are zero.

// Where a block of a tensor lies in its buffer, in quads.
struct Strides {
    origin: i32,
    picture: i32,
    row: i32,
    column: i32,
}

// A position, counted from the start of a block.
struct Place {
    picture: i32,
    y: i32,
    x: i32,
}

// Workgroups are numbered in a line, which is folded to stay within the limit on each axis. The
// fold may add a few, so every kernel checks its bounds.
fn unfolded(at: vec3u, grid: vec3u) -> i32 {
    return i32((at.z * grid.y + at.y) * grid.x + at.x);
}

fn index_of(strides: Strides, at: Place) -> i32 {
    return strides.origin + at.picture * strides.picture + at.y * strides.row + at.x * strides.column;
}

fn place_of(position: i32, rows: i32, width: i32) -> Place {
    let row = position / width;
    let picture = row / rows;
    return Place(picture, row - picture * rows, position - row * width);
}

fn parts_of(count: i32, size: i32) -> i32 {
    return (count + size - 1) / size;
}

const SUM = 0;
const MAXIMUM = 1;

fn combined(a: f32, b: f32, operation: i32) -> f32 {
    return select(max(a, b), a + b, operation == SUM);
}
