//! Memory from the system. Only Linux has huge pages to ask for, and can move pages between mappings.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod system;

use std::alloc::{Layout, handle_alloc_error};

pub use self::system::{Pages, Reserve, hand_over};

pub const HUGE_PAGE: usize = 2 << 20;

fn out_of_memory(bytes: usize) -> ! {
    handle_alloc_error(Layout::array::<u8>(bytes).expect("the size of a tensor"))
}
