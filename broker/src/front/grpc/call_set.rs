//! Running a connection's calls on the connection's own task.
//!
//! A call and its connection wake each other several times. As tasks of their own they would wander
//! between threads, which adds nearly half to a message's CPU time.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::task::AtomicWaker;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;

/// One round reads requests and serves them, and the next writes the replies. A connection that needs
/// more rounds gives way to the others first.
const MAX_ROUNDS: usize = 3;

/// The calls that `hyper` has begun, until [`Self::run_beside`] takes them.
#[derive(Clone, Default)]
pub(super) struct CallSet(Arc<Mutex<Vec<BoxFuture<'static, ()>>>>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for CallSet {
    fn execute(&self, call: F) {
        self.0.lock().push(call.boxed());
    }
}

impl CallSet {
    /// Runs the connection and its calls. The calls end with the connection.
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
                calls.extend(self.0.lock().drain(..));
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
