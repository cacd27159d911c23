//! Ending with an error, and not with an abort, when the system gives no more memory.

/// From now on a failed allocation ends the process with the status 2. Rust aborts at that point, and
/// offers no stable way to do otherwise. Any unfinished output is left as after a kill.
#[cfg(unix)]
pub fn exit_when_denied() {
    use signal_hook::{consts::SIGABRT, low_level};

    const MESSAGE: &[u8] = b"error: the system gives no more memory; see `ulimit -v`\n";
    let handler = || {
        if std::io::Error::last_os_error().kind() == std::io::ErrorKind::OutOfMemory {
            // SAFETY: the pointer and the length are those of a static.
            unsafe { libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len()) };
            low_level::exit(2);
        }
    };
    // SAFETY: the handler reads `errno` and calls `write` and `_exit`, all of which a handler may.
    let _ = unsafe { low_level::register(SIGABRT, handler) };
}

#[cfg(not(unix))]
pub fn exit_when_denied() {}
