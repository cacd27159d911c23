// Takes the place of workgroup.wgsl where subgroups can reduce their shares in registers.

// This thread's subgroup, how many the workgroup has, and whether the thread is its first.
struct Subgroup {
    number: u32,
    count: u32,
    leads: bool,
}

var<private> subgroup: Subgroup;

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) at: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) number: u32,
    @builtin(num_subgroups) count: u32,
    @builtin(subgroup_invocation_id) lane: u32,
) {
    subgroup = Subgroup(number, count, lane == 0u);
    work(unfolded(at, grid), i32(thread));
}

var<workgroup> shares: array<f32, THREADS>;

fn reduced(thread: i32, value: f32, operation: i32) -> f32 {
    let share = select(subgroupMax(value), subgroupAdd(value), operation == SUM);
    if subgroup.leads {
        shares[subgroup.number] = share;
    }
    workgroupBarrier();
    var result = shares[0];
    for (var other = 1u; other < subgroup.count; other++) {
        result = combined(result, shares[other], operation);
    }
    workgroupBarrier();
    return result;
}
