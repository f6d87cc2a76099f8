//! The `mayhold` binary. Everything but the choice of the allocator is in the library.

/// The system's allocator keeps freed memory, and wastes much around blocks that are aligned to a
/// cache line.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// jemalloc's options, which it reads before `main` starts:
///
/// - One arena, so that any thread can reuse what another has freed.
/// - No huge pages, which would make memory resident that nobody has been charged for.
/// - A free range of 4 MiB goes back to the system at once. A background job returns the rest.
#[expect(unsafe_code, reason = "jemalloc defines this name as a pointer to a C string")]
#[unsafe(export_name = "_rjem_malloc_conf")]
static OPTIONS: &[u8; 47] = b"narenas:1,thp:never,oversize_threshold:4194304\0";

fn main() -> std::process::ExitCode {
    mayhold::main()
}
