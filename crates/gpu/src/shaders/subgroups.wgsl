// Takes the place of workgroup.wgsl where subgroups can reduce their shares in registers.

struct Invocation {
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
    @builtin(subgroup_invocation_id) lane: u32,
}

var<workgroup> shares: array<f32, THREADS>;

fn reduced(invocation: Invocation, value: f32, operation: i32) -> f32 {
    let share = select(subgroupMax(value), subgroupAdd(value), operation == SUM);
    if invocation.lane == 0u {
        shares[invocation.subgroup] = share;
    }
    workgroupBarrier();
    var result = shares[0];
    for (var other = 1u; other < invocation.subgroups; other++) {
        result = combined(result, shares[other], operation);
    }
    workgroupBarrier();
    return result;
}
