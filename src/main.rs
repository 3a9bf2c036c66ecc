//! The `scd` command.

// A load allocates and frees large buffers all the time, and this keeps their pages for reuse.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    delta_scd::cli::main()
}
