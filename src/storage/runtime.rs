//! The one tokio runtime. It runs the I/O of delta-rs, object_store and DataFusion, while decoding
//! and merging run on rayon and wait for it through [`block_on`].

use std::sync::LazyLock;

use tokio::runtime::{Handle, Runtime};

use crate::model::threads::on_new_thread;

/// As much as a program's main thread usually has.
const STACK_BYTES: usize = 8 << 20;

pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(rayon::current_num_threads()).enable_all();
        builder.build().expect("the system can start threads")
    });
    &RUNTIME
}

/// Runs `future` with our runtime, from any thread.
pub fn block_on<T: Send>(future: impl Future<Output = T> + Send) -> T {
    if is_in_callers_runtime() {
        // Tokio lets no thread of a current-thread runtime or a `LocalSet` enter a second runtime.
        return on_new_thread(STACK_BYTES, || runtime().block_on(future))
            .expect("the system can start threads");
    }
    // This also works on a thread of our runtime, as when DataFusion plans a table function.
    tokio::task::block_in_place(|| runtime().block_on(future))
}

/// For a future that needs no runtime. Outside one, local reads then happen on this thread, and not
/// on another that it would wait for.
pub(super) fn block_on_this_thread<T: Send>(future: impl Future<Output = T> + Send) -> T {
    if is_in_callers_runtime() {
        // The future would hand work to that runtime, whose only free thread may be this one.
        return block_on(future);
    }
    // Within a task, tokio may ask the future to yield to a scheduler that this call is blocking.
    futures::executor::block_on(tokio::task::unconstrained(future))
}

fn is_in_callers_runtime() -> bool {
    Handle::try_current().is_ok_and(|current| current.id() != runtime().handle().id())
}
