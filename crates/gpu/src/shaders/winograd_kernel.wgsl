// Transforms a kernel into one matrix for each point, with a row for each tap in time and channel.

fn work(group: i32, thread: i32) {
    let item = group * THREADS + thread;
    let quads = parts_of(params.columns, 4);
    let items = params.rows / 9 * quads;
    if item >= items {
        return;
    }
    let at = place_of(item, params.channels, quads);
    var across: array<Six, 3>;
    for (var y = 0; y < 3; y++) {
        let row = (at.picture * 3 + y) * 3 * params.channels + at.y;
        across[y] = kernel_points(
            kernel_quad(row, at.x),
            kernel_quad(row + params.channels, at.x),
            kernel_quad(row + 2 * params.channels, at.x));
    }
    for (var x = 0; x < POINTS; x++) {
        var down = kernel_points(across[0][x], across[1][x], across[2][x]);
        for (var y = 0; y < POINTS; y++) {
            packed[(y * POINTS + x) * items + item] = Quad(down[y]);
        }
    }
}
