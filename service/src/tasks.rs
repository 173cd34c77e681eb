//! Supervised tasks, and work that may wait for the disk.
//!
//! A duty that runs for a server's whole life returns `Infallible`, so the only way for it to end
//! unexpectedly is a panic. The supervisor turns that into the server's failure.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::SetOnce;
use tokio_util::task::AbortOnDropHandle;

/// Why a server cannot go on.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// A sync or a write failed in such a way that no later reply could be trusted.
    #[error("{0}")]
    Storage(String),
    #[error("the {duty} ended unexpectedly: {cause}")]
    Panic { duty: &'static str, cause: String },
}

impl Failure {
    pub fn from_panic(duty: &'static str, payload: &(dyn Any + Send)) -> Self {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let literal = payload.downcast_ref::<&str>().copied();
        Self::Panic {
            duty,
            cause: formatted.or(literal).unwrap_or("a panic").into(),
        }
    }
}

/// A task that is aborted when this is dropped.
pub type Task = AbortOnDropHandle<()>;

/// Remembers the first failure of a server's parts. Clones share it.
#[derive(Clone, Default)]
pub struct Supervisor {
    failure: Arc<SetOnce<Failure>>,
}

impl Supervisor {
    pub fn fail(&self, failure: Failure) {
        tracing::error!("{failure}");
        // The first failure is the cause, and later ones usually follow from it.
        _ = self.failure.set(failure);
    }

    #[inline]
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.get()
    }

    pub async fn wait_for_failure(&self) -> Failure {
        self.failure.wait().await.clone()
    }

    /// `duty` completes the phrase "the ... ended unexpectedly".
    pub fn spawn<T: 'static>(
        &self,
        duty: &'static str,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Task {
        // The box keeps the runtime's task code from being compiled once for each duty.
        self.spawn_boxed(duty, Box::pin(work.map(drop)))
    }

    fn spawn_boxed(&self, duty: &'static str, work: BoxFuture<'static, ()>) -> Task {
        let supervisor = self.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            if let Err(payload) = AssertUnwindSafe(work).catch_unwind().await {
                supervisor.fail(Failure::from_panic(duty, &*payload));
            }
        }))
    }
}

/// Returns once none of the tasks runs any more. A task is ended only where it waits, never within
/// a step.
pub async fn abort_all(tasks: Vec<Task>) {
    for task in &tasks {
        task.abort();
    }
    for task in tasks {
        // The only error is that the task was aborted, since its supervisor has caught any panic.
        _ = task.await;
    }
}

/// Runs work that may wait for the disk. If this thread is an async worker, its other tasks move
/// to another thread meanwhile.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    let mut work = Some(work);
    let mut result = None;
    // The indirection keeps the runtime's code from being compiled once for each caller.
    run_blocking(&mut || result = work.take().map(|work| work()));
    result.expect("the work has run")
}

/// Runs work that may wait for the disk on another thread, while this task's worker goes on. A
/// single-threaded runtime runs it in place, which keeps a simulation in order.
pub async fn on_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    if Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread {
        return work();
    }
    let joined = tokio::task::spawn_blocking(work).await;
    joined.expect("the work neither panics nor outlives its runtime")
}

fn run_blocking(work: &mut dyn FnMut()) {
    let runtime = Handle::try_current();
    if runtime.is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread) {
        tokio::task::block_in_place(work);
    } else {
        work();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_becomes_the_servers_failure() {
        let supervisor = Supervisor::default();
        let _task = supervisor.spawn("sweeper", async { panic!("out of brooms") });
        let failure = supervisor.wait_for_failure().await;
        assert_eq!(
            failure.to_string(),
            "the sweeper ended unexpectedly: out of brooms"
        );
    }
}
