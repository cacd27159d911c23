// Stores a view, for the few that no convolution reads.

fn work(group: i32, thread: i32) {
    let item = group * THREADS + thread;
    let at = place_of(item / sink.quads, sink.rows, sink.width);
    let quad = item % sink.quads;
    emit(at, quad, seen(at, quad));
}
