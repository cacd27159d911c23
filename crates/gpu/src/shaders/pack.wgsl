// Pads each row of a kernel to whole quads, in the precision of the products.

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let item = group_of(invocation) * THREADS + i32(invocation.thread);
    let quads = parts_of(job.columns, 4);
    if item < job.rows * quads {
        packed[item] = Quad(kernel_quad(item / quads, item % quads));
    }
}
