// Takes the place of registers.wgsl, with the adapter's own float16 matrices of SIDE x SIDE.
//
// Two by two subgroups are the teams, each of which sums DOWN x ACROSS matrices in float32. A driver
// may make its subgroups smaller than their largest size, and then the spare ones only fetch.

const TEAMS = 4;
// Rows are padded by 16 bytes, which keeps them aligned and spreads them over the memory's banks.
const LEFT_STRIDE = 4 * DEPTH + 8;
const RIGHT_STRIDE = 4 * QUADS + 8;

alias Sums = array<array<Sum, ACROSS>, DOWN>;

var<workgroup> left_tile: array<f16, ROWS * LEFT_STRIDE>;
var<workgroup> right_tile: array<f16, 4 * DEPTH * RIGHT_STRIDE>;
// Which thread holds which number of a matrix is not known, so sums leave by way of this.
var<workgroup> handed: array<f32, TEAMS * SIDE * SIDE>;

fn keep_left(row: i32, quad: i32, value: Quad) {
    for (var lane = 0; lane < 4; lane++) {
        left_tile[row * LEFT_STRIDE + 4 * quad + lane] = value[lane];
    }
}

fn keep_right(row: i32, quad: i32, value: Quad) {
    for (var lane = 0; lane < 4; lane++) {
        right_tile[row * RIGHT_STRIDE + 4 * quad + lane] = value[lane];
    }
}

fn first_row_of(team: i32, matrix: i32) -> i32 {
    return (team / 2 * DOWN + matrix) * SIDE;
}

fn first_column_of(team: i32, matrix: i32) -> i32 {
    return (team % 2 * ACROSS + matrix) * SIDE;
}

fn multiply(thread: i32, sums: ptr<function, Sums>) {
    if subgroup.number < TEAMS {
        multiply_as(i32(subgroup.number), sums);
    }
}

// A function of its own, since wgpu cannot tell that a whole subgroup takes the branch above.
fn multiply_as(team: i32, sums: ptr<function, Sums>) {
    for (var k = 0; k < 4 * DEPTH; k += SIDE) {
        var columns: array<Right, ACROSS>;
        for (var j = 0; j < ACROSS; j++) {
            let at = k * RIGHT_STRIDE + first_column_of(team, j);
            columns[j] = coopLoadT<Right>(&right_tile[at], u32(RIGHT_STRIDE));
        }
        for (var i = 0; i < DOWN; i++) {
            let at = first_row_of(team, i) * LEFT_STRIDE + k;
            let rows = coopLoadT<Left>(&left_tile[at], u32(LEFT_STRIDE));
            for (var j = 0; j < ACROSS; j++) {
                (*sums)[i][j] = coopMultiplyAdd(rows, columns[j], (*sums)[i][j]);
            }
        }
    }
}

fn deliver_all(thread: i32, tile: Place, sums: ptr<function, Sums>) {
    let team = i32(subgroup.number);
    for (var i = 0; i < DOWN; i++) {
        for (var j = 0; j < ACROSS; j++) {
            if team < TEAMS {
                coopStoreT((*sums)[i][j], &handed[team * SIDE * SIDE], u32(SIDE));
            }
            workgroupBarrier();
            for (var first = 4 * thread; first < TEAMS * SIDE * SIDE; first += 4 * THREADS) {
                let at = place_of(first, SIDE, SIDE);
                let sum =
                    vec4(handed[first], handed[first + 1], handed[first + 2], handed[first + 3]);
                let row = first_row_of(at.picture, i) + at.y;
                deliver(tile, row, (first_column_of(at.picture, j) + at.x) / 4, sum);
            }
            workgroupBarrier();
        }
    }
}
