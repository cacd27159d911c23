// A batch of matrix products, tiled in workgroup memory and again in registers.
//
// Another file says what the operands are: `row_of`, `taps_of`, `tap_of`, `left`, `right`, `finish`.
// The depth is a number of taps, each of the same number of quads. A workgroup is DOWN x ACROSS
// threads, each of which sums ROWS_EACH rows of QUADS_EACH quads. Sums run along the depth in one
// order whatever the tile, so the tile's shape never changes a result.

const ROWS = DOWN * ROWS_EACH;
const QUADS = ACROSS * QUADS_EACH;
// Quads of depth in a tile.
const DEPTH = 4;
// The quads that each thread fetches of each operand's tile.
const LEFT_EACH = ROWS * DEPTH / THREADS;
const RIGHT_EACH = (4 * DEPTH * QUADS + THREADS - 1) / THREADS;

struct Product {
    batches: i32,
    rows: i32,
    quads: i32,
    depth: i32,
}

@group(0) @binding(40) var<uniform> product: Product;

var<workgroup> left_tile: array<array<Quad, DEPTH>, ROWS>;
var<workgroup> right_tile: array<array<Quad, QUADS>, 4 * DEPTH>;

fn work(group: i32, thread: i32) {
    // Neighbouring workgroups share their rows, which the later ones then find in the cache.
    let tile = place_of(group, parts_of(product.rows, ROWS), parts_of(product.quads, QUADS));
    let batch = tile.picture;
    if batch >= product.batches {
        return;
    }
    let first_row = tile.y * ROWS;
    let first_quad = tile.x * QUADS;
    // A thread's rows and quads are spread out, so that a warp reads adjacent ones.
    let down = thread / ACROSS;
    let across = thread % ACROSS;

    var rows: array<Row, LEFT_EACH>;
    for (var i = 0; i < LEFT_EACH; i++) {
        // Rows past the end repeat the last one, and are never written.
        rows[i] = row_of(batch, min(first_row + (thread + i * THREADS) / DEPTH, product.rows - 1));
    }

    var sums: array<array<vec4f, QUADS_EACH>, ROWS_EACH>;
    var next_left: array<Quad, LEFT_EACH>;
    var next_right: array<Quad, RIGHT_EACH>;
    var tap = 0;
    var depth = 0;
    let steps = taps_of(batch) * parts_of(product.depth, DEPTH);
    // Each round fetches a pair of tiles into registers, and multiplies the pair before it while
    // those loads are in flight.
    for (var step = 0; step <= steps; step++) {
        if step < steps {
            let at = tap_of(batch, tap);
            for (var i = 0; i < LEFT_EACH; i++) {
                next_left[i] = left(rows[i], at, depth + thread % DEPTH);
            }
            for (var i = 0; i < RIGHT_EACH; i++) {
                let item = thread + i * THREADS;
                let quad = min(first_quad + item % QUADS, product.quads - 1);
                next_right[i] = right(at, 4 * depth + item / QUADS, quad);
            }
            depth += DEPTH;
            if depth >= product.depth {
                depth = 0;
                tap++;
            }
        }

        if step > 0 {
            // Half precision sums one tile, and then hands over to float32.
            var partial: array<array<Quad, QUADS_EACH>, ROWS_EACH>;
            for (var i = 0; i < ROWS_EACH; i++) {
                for (var j = 0; j < QUADS_EACH; j++) {
                    partial[i][j] = select(Quad(sums[i][j]), Quad(0), HALF);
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
                    sums[i][j] = select(sum, sums[i][j] + sum, HALF);
                }
            }
        }

        workgroupBarrier();
        for (var i = 0; i < LEFT_EACH; i++) {
            left_tile[(thread + i * THREADS) / DEPTH][thread % DEPTH] = next_left[i];
        }
        for (var i = 0; i < RIGHT_EACH; i++) {
            let item = thread + i * THREADS;
            if item < 4 * DEPTH * QUADS {
                right_tile[item / QUADS][item % QUADS] = next_right[i];
            }
        }
        workgroupBarrier();
    }

    for (var i = 0; i < ROWS_EACH; i++) {
        let row = first_row + down + i * DOWN;
        for (var j = 0; j < QUADS_EACH; j++) {
            let quad = first_quad + across + j * ACROSS;
            if row < product.rows && quad < product.quads {
                finish(batch, row, quad, sums[i][j]);
            }
        }
    }
}
