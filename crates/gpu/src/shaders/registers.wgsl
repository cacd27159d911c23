// Multiplies a product's tiles on any adapter. A workgroup is DOWN x ACROSS threads, each of which
// sums ROWS_EACH rows of QUADS_EACH quads. Those are spread out, so that a warp reads adjacent ones.

alias Sums = array<array<vec4f, QUADS_EACH>, ROWS_EACH>;

var<workgroup> left_tile: array<array<Quad, DEPTH>, ROWS>;
var<workgroup> right_tile: array<array<Quad, QUADS>, 4 * DEPTH>;

fn keep_left(row: i32, quad: i32, value: Quad) {
    left_tile[row][quad] = value;
}

fn keep_right(row: i32, quad: i32, value: Quad) {
    right_tile[row][quad] = value;
}

fn multiply(thread: i32, sums: ptr<function, Sums>) {
    let down = thread / ACROSS;
    let across = thread % ACROSS;
    // Half precision sums one tile, and then hands over to float32.
    var partial: array<array<Quad, QUADS_EACH>, ROWS_EACH>;
    for (var i = 0; i < ROWS_EACH; i++) {
        for (var j = 0; j < QUADS_EACH; j++) {
            partial[i][j] = select(Quad((*sums)[i][j]), Quad(0), HALF);
        }
    }
    for (var k = 0; k < DEPTH; k++) {
        var columns: array<array<Quad, 4>, QUADS_EACH>;
        for (var j = 0; j < QUADS_EACH; j++) {
            for (var lane = 0; lane < 4; lane++) {
                columns[j][lane] = right_tile[4 * k + lane][across + j * ACROSS];
            }
        }
        for (var i = 0; i < ROWS_EACH; i++) {
            let x = left_tile[down + i * DOWN][k];
            for (var j = 0; j < QUADS_EACH; j++) {
                var sum = fma(x.xxxx, columns[j][0], partial[i][j]);
                sum = fma(x.yyyy, columns[j][1], sum);
                sum = fma(x.zzzz, columns[j][2], sum);
                partial[i][j] = fma(x.wwww, columns[j][3], sum);
            }
        }
    }
    for (var i = 0; i < ROWS_EACH; i++) {
        for (var j = 0; j < QUADS_EACH; j++) {
            let sum = vec4f(partial[i][j]);
            (*sums)[i][j] = select(sum, (*sums)[i][j] + sum, HALF);
        }
    }
}

fn deliver_all(thread: i32, tile: Place, sums: ptr<function, Sums>) {
    for (var i = 0; i < ROWS_EACH; i++) {
        for (var j = 0; j < QUADS_EACH; j++) {
            deliver(tile, thread / ACROSS + i * DOWN, thread % ACROSS + j * ACROSS, (*sums)[i][j]);
        }
    }
}
