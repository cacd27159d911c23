//! The memory that the system and the user allow this process, and the share of it for array data.

use std::{
    fs,
    path::Path,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use crate::error::{Error, Result};
use crate::recent::Recent;

const USUAL_DATA_BYTES: u64 = 192 << 20;
/// One thread's blocks, a few requests and a few parts of an upload.
const LEAST_ROOM: u64 = 44 << 20;

/// What one job may take.
#[derive(Debug, Default)]
pub struct Budget {
    limit: Option<u64>,
    /// What the process held before the job, which does not count against the limit.
    baseline: u64,
    /// Zero until it is first worked out.
    data_bytes: AtomicU64,
}

impl Budget {
    pub(crate) fn in_all(limit: Option<u64>) -> Budget {
        Budget { limit, ..Budget::default() }
    }

    pub(crate) fn beyond_present(limit: Option<u64>) -> Budget {
        Budget { baseline: limit.and_then(|_| held()).unwrap_or(0), ..Budget::in_all(limit) }
    }

    /// The limit that the user gave.
    pub fn limit(&self) -> Option<u64> {
        self.limit
    }

    /// What a reader may hold. Fetching ahead and uploading may each take two thirds as much again.
    pub fn data_bytes(&self) -> u64 {
        if self.data_bytes.load(Relaxed) == 0 {
            // If the limit leaves too little, the least that works is used.
            let _ = self.share_out();
        }
        self.data_bytes.load(Relaxed)
    }

    /// Works [`Budget::data_bytes`] out anew from what the job holds by now, such as its lists of
    /// leaves. Fails, naming a limit that will do, if the user's leaves too little.
    pub fn share_out(&self) -> Result<()> {
        let held = self.limit.and_then(|_| held()).unwrap_or(0).saturating_sub(self.baseline);
        let limit = self.limit.unwrap_or(u64::MAX);
        let left = limit.saturating_sub(held).min(room_for_data());
        // A quarter is left for the plan, the threads and the allocator's waste.
        self.data_bytes.store((left.max(LEAST_ROOM) / 3).min(USUAL_DATA_BYTES), Relaxed);
        if limit >= held + LEAST_ROOM {
            return Ok(());
        }
        // What is held differs a little from run to run.
        let needed = (held + held / 32 + LEAST_ROOM).div_ceil(1 << 20) + 2;
        let limit = limit >> 20;
        Err(Error::invalid(format!(
            "this needs at least {needed} MiB of memory, and {limit} MiB may be used"
        )))
    }
}

/// As [`room`]. While there is far more than a reader takes, the system is not asked for every job.
fn room_for_data() -> u64 {
    static ROOM: Recent<u64> = Recent::new();
    let ask = || room().unwrap_or(u64::MAX);
    Some(ROOM.get(ask)).filter(|&room| room > 16 * USUAL_DATA_BYTES).unwrap_or_else(ask)
}

/// The memory that the process needs now.
fn held() -> Option<u64> {
    // The system maps far more of the program than is run, by an amount that depends on its cache,
    // and can drop those pages at any time.
    const CODE_BYTES: u64 = 12 << 20;
    Some(used("VmRSS:")?.saturating_sub(used("RssFile:")?.saturating_sub(CODE_BYTES)))
}

fn used(what: &str) -> Option<u64> {
    Some(number_after(&fs::read_to_string("/proc/self/status").ok()?, what)? << 10)
}

/// How many more bytes `ulimit -v` and the process's cgroups allow, if any of them sets a limit.
/// Only Linux tells.
pub fn room() -> Option<u64> {
    room_beside(0)
}

/// As [`room`], once so many more `threads` have started.
pub fn room_beside(threads: usize) -> Option<u64> {
    // glibc reserves 64 MiB of addresses for each thread's heap, and its stack takes two more.
    const THREAD_ADDRESSES: u64 = 66 << 20;
    // Finding the cgroup's limit takes a dozen system calls, and it is the same for every job.
    static CGROUP: LazyLock<Option<u64>> = LazyLock::new(|| {
        let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
        cgroup_limit(&groups, Path::new("/sys/fs/cgroup"))
    });
    let limits = fs::read_to_string("/proc/self/limits").unwrap_or_default();
    let left = |limit: Option<u64>, what| Some(limit?.saturating_sub(used(what)?));
    let mappable = left(number_after(&limits, "Max address space"), "VmSize:");
    let mappable = mappable.map(|bytes| bytes.saturating_sub(threads as u64 * THREAD_ADDRESSES));
    mappable.into_iter().chain(left(*CGROUP, "VmRSS:")).min()
}

/// How many more bytes the process can take before it or its neighbours are killed, now. The page
/// cache counts as free. Only Linux tells.
pub fn free() -> Option<u64> {
    let machine = number_after(&fs::read_to_string("/proc/meminfo").ok()?, "MemAvailable:")? << 10;
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let in_groups = cgroup_free(&groups, Path::new("/sys/fs/cgroup"));
    [Some(machine), in_groups, room()].into_iter().flatten().min()
}

fn number_after(table: &str, name: &str) -> Option<u64> {
    table.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

/// The lowest limit of the `groups` and of those above them. A batch system sets it on a job's
/// group, and a container shows its own as the root.
fn cgroup_limit(groups: &str, root: &Path) -> Option<u64> {
    least_of_cgroups(groups, root, |_, limit| limit)
}

/// The least that any of those groups has left, which all of its processes share.
fn cgroup_free(groups: &str, root: &Path) -> Option<u64> {
    least_of_cgroups(groups, root, |group, limit| {
        let table = fs::read_to_string(group.join("memory.stat")).unwrap_or_default();
        // The first name of each pair is that of cgroups v1.
        let used = [["total_rss ", "anon "], ["total_shmem ", "shmem "]]
            .map(|names| names.iter().find_map(|name| number_after(&table, name)).unwrap_or(0));
        limit.saturating_sub(used.iter().sum())
    })
}

/// `measure` gets the folder and the limit of each group that has one.
fn least_of_cgroups(groups: &str, root: &Path, measure: fn(&Path, u64) -> u64) -> Option<u64> {
    let of_line = |line: &str| {
        let (root, file, group) = match line.split_once(':')?.1.split_once(':')? {
            ("", group) => (root.to_owned(), "memory.max", group),
            ("memory", group) => (root.join("memory"), "memory.limit_in_bytes", group),
            _ => return None,
        };
        let limit = |group: &Path| {
            let group = root.join(group);
            let limit = fs::read_to_string(group.join(file)).ok()?.trim().parse().ok()?;
            Some(measure(&group, limit))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit).min()
    };
    groups.lines().filter_map(of_line).min()
}

#[test]
fn the_lowest_limit_on_the_way_to_the_root_counts() {
    let root = tempfile::tempdir().unwrap();
    for (file, limit) in [
        ("job/memory.max", "500\n"),
        ("job/memory.stat", "anon 100\nfile 300\nshmem 20\nanon_thp 7\n"),
        ("job/step/memory.max", "max\n"),
        ("memory/memory.stat", "rss 1\nshmem 1\ntotal_rss 200\ntotal_shmem 30\n"),
        ("memory/memory.limit_in_bytes", "700\n"),
    ] {
        fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
        fs::write(root.path().join(file), limit).unwrap();
    }
    let limits = ["0::/job/step\n", "3:cpu:/job\n4:memory:/unseen\n", "0::/\n"];
    assert_eq!(
        limits.map(|groups| cgroup_limit(groups, root.path())),
        [Some(500), Some(700), None]
    );
    assert_eq!(limits.map(|groups| cgroup_free(groups, root.path())), [Some(380), Some(470), None]);
}
