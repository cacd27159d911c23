// Turns the products at each point of a tile into its 4x4 outputs.

struct Params {
    tiles_down: i32,
    tiles_across: i32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> points: array<vec4f>;

var<workgroup> halfway: array<array<array<vec4f, LANES>, POINTS>, 4>;

fn work(group: i32, thread: i32) {
    let lane = thread % LANES;
    let line = thread / LANES;
    let item = group * LANES + lane;
    let items = sink.pictures * params.tiles_down * params.tiles_across * sink.quads;

    var products: Six;
    if line < POINTS && item < items {
        for (var y = 0; y < POINTS; y++) {
            products[y] = points[(y * POINTS + line) * items + item];
        }
        var column = outputs_of(products);
        for (var y = 0; y < 4; y++) {
            halfway[y][line][lane] = column[y];
        }
    }
    workgroupBarrier();
    if line < 4 && item < items {
        for (var x = 0; x < POINTS; x++) {
            products[x] = halfway[line][x][lane];
        }
        let tile = place_of(item / sink.quads, params.tiles_down, params.tiles_across);
        var row = outputs_of(products);
        for (var x = 0; x < 4; x++) {
            emit(Place(tile.picture, 4 * tile.y + line, 4 * tile.x + x), item % sink.quads, row[x]);
        }
    }
}
