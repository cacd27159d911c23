// A batch of matrix products, in tiles of ROWS x QUADS whose operands pass through workgroup memory.
//
// One file gives the operands: `row_of`, `taps_of`, `tap_of`, `left`, `right`, `finish`.
// Another multiplies them: `Sums`, `keep_left`, `keep_right`, `multiply`, `deliver_all`.
// The depth is a number of taps, each of the same number of quads. Sums run along the depth in one
// order whatever the tile, so the tile's shape never changes a result.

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

fn work(group: i32, thread: i32) {
    // Neighbouring workgroups share their rows, which the later ones then find in the cache.
    let tile = place_of(group, parts_of(product.rows, ROWS), parts_of(product.quads, QUADS));
    let batch = tile.picture;
    if batch >= product.batches {
        return;
    }
    let first_row = tile.y * ROWS;
    let first_quad = tile.x * QUADS;

    var rows: array<Row, LEFT_EACH>;
    for (var i = 0; i < LEFT_EACH; i++) {
        // Rows past the end repeat the last one, and are never written.
        rows[i] = row_of(batch, min(first_row + (thread + i * THREADS) / DEPTH, product.rows - 1));
    }

    var sums: Sums;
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
            multiply(thread, &sums);
        }

        workgroupBarrier();
        for (var i = 0; i < LEFT_EACH; i++) {
            keep_left((thread + i * THREADS) / DEPTH, thread % DEPTH, next_left[i]);
        }
        for (var i = 0; i < RIGHT_EACH; i++) {
            let item = thread + i * THREADS;
            if item < 4 * DEPTH * QUADS {
                keep_right(item / QUADS, item % QUADS, next_right[i]);
            }
        }
        workgroupBarrier();
    }
    deliver_all(thread, tile, &sums);
}

fn deliver(tile: Place, row_in_tile: i32, quad_in_tile: i32, sum: vec4f) {
    let row = tile.y * ROWS + row_in_tile;
    let quad = tile.x * QUADS + quad_in_tile;
    if row < product.rows && quad < product.quads {
        finish(tile.picture, row, quad, sum);
    }
}
