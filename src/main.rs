//! The `mayhold` binary. Everything is in the library.

fn main() -> std::process::ExitCode {
    mayhold::main()
}
