//! The `scd` command.

// A load allocates and frees large buffers all the time, and this keeps their pages for reuse.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // By default freed memory is held for a second, which is longer than most stages of a load, so
    // their peaks would add up. The bindings do not name this option, which comes just before one that they do.
    const PURGE_DELAY: libmimalloc_sys::mi_option_t = libmimalloc_sys::mi_option_use_numa_nodes - 1;
    // SAFETY: options may be set while no other thread is running, and none has been started.
    unsafe { libmimalloc_sys::mi_option_set(PURGE_DELAY, 300) };
    delta_scd::cli::main()
}
