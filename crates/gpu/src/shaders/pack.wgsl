// Pads each row of a kernel to whole quads, in the precision of the products.

fn work(group: i32, thread: i32) {
    let item = group * THREADS + thread;
    let quads = parts_of(params.columns, 4);
    if item < params.rows * quads {
        packed[item] = Quad(kernel_quad(item / quads, item % quads));
    }
}
