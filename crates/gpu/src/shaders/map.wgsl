// Stores a view, for the few that no convolution reads.

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let item = group_of(invocation) * THREADS + i32(invocation.thread);
    let at = place_of(item / sink.quads, sink.rows, sink.width);
    let quad = item % sink.quads;
    emit(at, quad, seen(at, quad));
}
