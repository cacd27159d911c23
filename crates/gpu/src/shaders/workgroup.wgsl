// What a thread knows of its workgroup, and how they add up, on any adapter.

struct Invocation {
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
}

var<workgroup> shares: array<f32, THREADS>;

// Every thread of the workgroup must ask together.
fn reduced(invocation: Invocation, value: f32, operation: i32) -> f32 {
    let thread = i32(invocation.thread);
    shares[thread] = value;
    for (var half = THREADS / 2; half > 0; half /= 2) {
        workgroupBarrier();
        if thread < half {
            shares[thread] = combined(shares[thread], shares[thread + half], operation);
        }
    }
    return workgroupUniformLoad(&shares[0]);
}
