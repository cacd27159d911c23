// The entry point, which calls a kernel's `work`, and how a workgroup adds up, on any adapter.
//
// The built-in values must be the entry point's own arguments. Gathered in a struct and handed on,
// they are translated wrongly for DirectX: the grid's size becomes the workgroup's place in it.

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) at: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    work(unfolded(at, grid), i32(thread));
}

var<workgroup> shares: array<f32, THREADS>;

// Every thread of the workgroup must ask together.
fn reduced(thread: i32, value: f32, operation: i32) -> f32 {
    shares[thread] = value;
    for (var half = THREADS / 2; half > 0; half /= 2) {
        workgroupBarrier();
        if thread < half {
            shares[thread] = combined(shares[thread], shares[thread + half], operation);
        }
    }
    return workgroupUniformLoad(&shares[0]);
}
