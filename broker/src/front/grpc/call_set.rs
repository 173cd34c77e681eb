//! Running a connection's calls on the connection's own task.
//!
//! A call and its connection wake each other several times. As tasks of their own they would wander
//! between threads, which adds nearly half to a message's CPU time. A call with long work first moves
//! to a task of its own, so that the connection goes on. A wait for the log's lock, for a new log file
//! or for a new group to be saved holds up that one connection, as it does on remoting.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::task::AtomicWaker;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use retrorocket_service::tasks::blocking;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

/// One round reads requests and serves them, and the next writes the replies. A connection that needs
/// more rounds gives way to the others first.
const MAX_ROUNDS: usize = 3;

type Call = BoxFuture<'static, ()>;

tokio::task_local! {
    /// This is there while a call is polled on its connection's task.
    static WANTS_OWN_TASK: Cell<bool>;
}

pub(super) struct CallSet {
    /// These have been begun by `hyper`, and not polled yet.
    new_calls: Arc<Mutex<Vec<Call>>>,
    /// A stop waits for the calls that have moved here. They end soon after their connection.
    own_tasks: TaskTracker,
}

/// `hyper` keeps a copy of this in each call, so a strong reference would let a call keep itself alive.
#[derive(Clone)]
pub(super) struct Executor(Weak<Mutex<Vec<Call>>>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, call: F) {
        if let Some(new_calls) = self.0.upgrade() {
            new_calls.lock().push(call.boxed());
        }
    }
}

impl CallSet {
    pub(super) fn new(own_tasks: TaskTracker) -> Self {
        Self {
            new_calls: Arc::default(),
            own_tasks,
        }
    }

    pub(super) fn executor(&self) -> Executor {
        Executor(Arc::downgrade(&self.new_calls))
    }

    /// Runs the connection and its calls. Those that have not moved end with the connection.
    pub(super) async fn run_beside<T>(self, connection: impl Future<Output = T>) -> T {
        let mut connection = pin!(connection);
        let mut calls = FuturesUnordered::new();
        let signal = Arc::new(Signal::default());
        let waker = Waker::from(signal.clone());
        poll_fn(|cx| {
            let own = &mut Context::from_waker(&waker);
            // Tokio would answer a wake during this poll by waking another thread.
            signal.task.take();
            for _ in 0..MAX_ROUNDS {
                signal.is_woken.store(false, SeqCst);
                if let Poll::Ready(output) = connection.as_mut().poll(own) {
                    return Poll::Ready(output);
                }
                calls.extend(
                    self.new_calls
                        .lock()
                        .drain(..)
                        .map(|call| self.run_call(call)),
                );
                while let Poll::Ready(Some(())) = calls.poll_next_unpin(own) {}
                if !signal.is_woken.load(SeqCst) {
                    break;
                }
            }
            signal.task.register(cx.waker());
            if signal.is_woken.load(SeqCst) {
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await
    }

    async fn run_call(&self, mut call: Call) {
        let must_move = poll_fn(|cx| match call.poll_unpin(cx) {
            Poll::Ready(()) => Poll::Ready(false),
            Poll::Pending if WANTS_OWN_TASK.with(Cell::get) => Poll::Ready(true),
            Poll::Pending => Poll::Pending,
        });
        if WANTS_OWN_TASK.scope(Cell::new(false), must_move).await {
            self.own_tasks.spawn(call.in_current_span());
        }
    }
}

/// Returns once the calling call is on a task of its own.
pub(super) async fn move_to_own_task() {
    poll_fn(|cx| {
        if WANTS_OWN_TASK.try_with(|wish| wish.set(true)).is_err() {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Runs a call's work that is long or may wait for the disk, once one of the slots is free.
pub(super) async fn in_turn<T>(slots: &Semaphore, work: impl FnOnce() -> T) -> T {
    move_to_own_task().await;
    let _turn = slots.acquire().await;
    blocking(work)
}

/// Notes each wake, and passes it on to the task unless that is being polled.
#[derive(Default)]
struct Signal {
    is_woken: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        self.task.wake();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use hyper::rt::Executor as _;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_call_that_begins_as_its_connection_ends_is_dropped() {
        let calls = CallSet::new(TaskTracker::new());
        let executor = calls.executor();
        let client = Arc::new(());
        let held = (executor.clone(), client.clone());
        let connection = async { executor.execute(async move { drop(held) }) };
        calls.run_beside(connection).await;
        assert_eq!(Arc::strong_count(&client), 1);
    }

    #[tokio::test]
    async fn a_call_that_is_reset_while_it_asks_to_move_is_not_moved() {
        let own_tasks = TaskTracker::new();
        let calls = CallSet::new(own_tasks.clone());
        let executor = calls.executor();
        let (finish, outcome) = oneshot::channel();
        let connection = async {
            executor.execute(async { _ = finish.send(move_to_own_task().now_or_never()) });
            outcome.await.unwrap()
        };
        assert_eq!(calls.run_beside(connection).await, None);
        assert!(own_tasks.is_empty());
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_call_that_blocks_does_not_hold_up_its_connection() {
        let calls = CallSet::new(TaskTracker::new());
        let executor = calls.executor();
        let (begin, has_begun) = oneshot::channel();
        let (release, is_released) = mpsc::channel();
        let (finish, outcome) = oneshot::channel();
        let work = move || {
            begin.send(()).unwrap();
            is_released.recv_timeout(Duration::from_secs(30))
        };
        let connection = async {
            executor.execute(async { _ = finish.send(in_turn(&Semaphore::new(1), work).await) });
            has_begun.await.unwrap();
            _ = release.send(());
            outcome.await.unwrap()
        };
        assert_eq!(calls.run_beside(connection).await, Ok(()));
    }
}
