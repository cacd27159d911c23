// Transforms each tile of the view into one matrix for each point, with a row for each tile.

struct Params {
    tiles_down: i32,
    tiles_across: i32,
    first_output_row: i32,
    first_input_row: i32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read_write> points: array<Quad>;

// A doubled tile has only four distinct rows and columns.
const INPUTS = select(6, 4, DOUBLED);

var<workgroup> halfway: array<array<array<vec4f, LANES>, INPUTS>, POINTS>;

fn spread(d: Six) -> Six {
    if DOUBLED {
        return Six(d[0], d[1], d[1], d[2], d[2], d[3]);
    }
    return d;
}

fn work(group: i32, thread: i32) {
    let lane = thread % LANES;
    let line = thread / LANES;
    let item = group * LANES + lane;
    let items = source.pictures * params.tiles_down * params.tiles_across * source.quads;
    let tile = place_of(item / source.quads, params.tiles_down, params.tiles_across);
    let corner = vec2(4 * tile.x, 4 * tile.y + params.first_output_row) / select(1, 2, DOUBLED) - 1;

    var inputs: Six;
    if line < INPUTS {
        for (var y = 0; y < INPUTS; y++) {
            let at = Place(tile.picture, corner.y + y - params.first_input_row, corner.x + line);
            inputs[y] = seen(at, item % source.quads);
        }
        var column = input_points(spread(inputs));
        for (var y = 0; y < POINTS; y++) {
            halfway[y][line][lane] = column[y];
        }
    }
    workgroupBarrier();
    if line < POINTS && item < items {
        for (var x = 0; x < INPUTS; x++) {
            inputs[x] = halfway[line][x][lane];
        }
        var row = input_points(spread(inputs));
        for (var x = 0; x < POINTS; x++) {
            points[(line * POINTS + x) * items + item] = Quad(row[x]);
        }
    }
}
