// Winograd's F(4, 3) along one axis, at the points 0, A, B, -B, infinity and -A.
//
// The points 5/8 and 3/2 give several times less rounding error than the textbook's 1 and 2. On a
// picture whose pixels are doubled, A is 1: the input's transform at -1 is then always zero, and
// five points do.

const A = select(0.625f, 1.0f, DOUBLED);
const B = select(1.5f, 0.5f, DOUBLED);
const POINTS = select(6, 5, DOUBLED);

// The input and output transforms give each of LANES quads to six threads, one for each column
// and then one for each row. That keeps a thread's share of the 36 quads in few registers.
const LANES = THREADS / 6;

alias Six = array<vec4f, 6>;

fn input_points(d: Six) -> Six {
    let even_a = d[4] - B * B * d[2];
    let odd_a = A * (d[3] - B * B * d[1]);
    let even_b = d[4] - A * A * d[2];
    let odd_b = B * (d[3] - A * A * d[1]);
    let zero = A * A * B * B * d[0] - (A * A + B * B) * d[2] + d[4];
    let infinity = A * A * B * B * d[1] - (A * A + B * B) * d[3] + d[5];
    return Six(zero, even_a + odd_a, even_b + odd_b, even_b - odd_b, infinity, even_a - odd_a);
}

fn kernel_points(g0: vec4f, g1: vec4f, g2: vec4f) -> Six {
    let a = 1.0 / (2.0 * A * A * (A * A - B * B));
    let b = 1.0 / (2.0 * B * B * (B * B - A * A));
    let even_a = g0 + A * A * g2;
    let even_b = g0 + B * B * g2;
    return Six(
        g0 * (1.0 / (A * A * B * B)),
        a * (even_a + A * g1),
        b * (even_b + B * g1),
        b * (even_b - B * g1),
        g2,
        a * (even_a - A * g1));
}

fn outputs_of(m: Six) -> array<vec4f, 4> {
    let even_a = m[1] + m[5];
    let odd_a = m[1] - m[5];
    let even_b = m[2] + m[3];
    let odd_b = m[2] - m[3];
    return array(
        m[0] + even_a + even_b,
        A * odd_a + B * odd_b,
        A * A * even_a + B * B * even_b,
        A * A * A * odd_a + B * B * B * odd_b + m[4]);
}
