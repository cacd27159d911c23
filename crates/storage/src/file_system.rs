//! Telling file systems apart, for the short cuts that suit only some of them.

use std::fs::File;

#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux tells"))]
pub(crate) enum FileSystem {
    /// ext4 or XFS, which write the blocks that they have set aside in place.
    InPlace,
    /// Another that belongs to this machine.
    OtherLocal,
    /// It may lie on a server.
    Unknown,
}

impl FileSystem {
    /// The one that holds `file`.
    #[cfg(target_os = "linux")]
    pub fn of(file: &File) -> FileSystem {
        const EXT4: u32 = 0xef53;
        const XFS: u32 = 0x5846_5342;
        const BTRFS: u32 = 0x9123_683e;
        const TMPFS: u32 = 0x0102_1994;
        const OVERLAY: u32 = 0x794c_7630;
        match rustix::fs::fstatfs(file).map(|found| found.f_type as u32) {
            Ok(EXT4 | XFS) => FileSystem::InPlace,
            Ok(BTRFS | TMPFS | OVERLAY) => FileSystem::OtherLocal,
            _ => FileSystem::Unknown,
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn of(_: &File) -> FileSystem {
        FileSystem::Unknown
    }
}
