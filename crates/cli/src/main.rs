//! The `splashdown` command.

fn main() -> std::process::ExitCode {
    splashdown::main(std::env::args_os()).into()
}
