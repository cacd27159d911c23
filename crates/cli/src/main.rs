//! The `splashdown` command.

fn main() -> std::process::ExitCode {
    // On a machine with no desktop, Mesa's Vulkan layer that looks for the desktop's GPU prints
    // "error: XDG_RUNTIME_DIR is invalid". We choose the adapter ourselves.
    if cfg!(target_os = "linux") && std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    splashdown::main(std::env::args_os()).into()
}
