//! One connection's pulls that wait. Each is a small record that listens to its queue, so a new
//! message costs only the pulls that want it.

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};
use std::time::Instant;

use event_listener::{EventListener, Listener};
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use retrorocket_service::wake::{Alarm, Watch};

use crate::role::CurrentRole;

/// Pulls sort by their deadlines.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    deadline: Instant,
    serial: u64,
}

/// Where other threads leave word for the connection's task.
#[derive(Default)]
struct Mailbox {
    woken: Mutex<VecDeque<Key>>,
    /// The task will be woken when the broker begins to stop.
    is_watching_role: AtomicBool,
    task: AtomicWaker,
}

/// The mailbox itself is the waker for a change of the role.
impl Wake for Mailbox {
    fn wake(self: Arc<Self>) {
        self.is_watching_role.store(false, SeqCst);
        self.task.wake();
    }
}

/// The waker of one pull.
struct PullWaker {
    key: Key,
    mailbox: Arc<Mailbox>,
}

impl Wake for PullWaker {
    fn wake(self: Arc<Self>) {
        self.mailbox.woken.lock().push_back(self.key);
        self.mailbox.task.wake();
    }
}

struct Held<P> {
    pull: P,
    /// Dropping the listener takes the pull off its queue's list.
    listener: Option<EventListener>,
}

impl<P> Held<P> {
    /// A listener that is simply dropped passes its notification on. Two pulls that go on waiting
    /// would then wake each other for ever.
    fn into_pull(self) -> P {
        if let Some(listener) = self.listener {
            listener.discard();
        }
        self.pull
    }
}

pub(super) struct HeldPulls<P> {
    pulls: BTreeMap<Key, Held<P>>,
    serial: u64,
    mailbox: Arc<Mailbox>,
    role_watch: Watch,
    alarm: Alarm,
}

impl<P> HeldPulls<P> {
    pub(super) fn new() -> Self {
        Self {
            pulls: BTreeMap::new(),
            serial: 0,
            mailbox: Arc::default(),
            role_watch: Watch::default(),
            alarm: Alarm::default(),
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.pulls.len()
    }

    /// Holds a pull until `listener` is notified. Without a listener, what the pull waits for has
    /// happened already.
    pub(super) fn hold(&mut self, pull: P, deadline: Instant, mut listener: Option<EventListener>) {
        self.serial += 1;
        let key = Key {
            deadline,
            serial: self.serial,
        };
        let waker = Waker::from(Arc::new(PullWaker {
            key,
            mailbox: self.mailbox.clone(),
        }));
        let mut cx = Context::from_waker(&waker);
        if listener
            .as_mut()
            .is_none_or(|listener| Pin::new(listener).poll(&mut cx).is_ready())
        {
            waker.wake();
        }
        self.pulls.insert(key, Held { pull, listener });
    }

    /// Takes a pull that was woken or is due. Once the broker is stopping, all are due. If there is
    /// none, the task is woken when there may be one.
    pub(super) fn take_ready(
        &mut self,
        role: &CurrentRole,
        now: Instant,
        cx: &mut Context<'_>,
    ) -> Option<P> {
        self.mailbox.task.register(cx.waker());
        // All connections share the role's event, so it is not touched on every poll.
        if !self.mailbox.is_watching_role.swap(true, SeqCst) {
            let waker = Waker::from(self.mailbox.clone());
            self.role_watch
                .arm(role.on_change(), &mut Context::from_waker(&waker));
        }
        while let Some(key) = self.next_woken() {
            if let Some(held) = self.pulls.remove(&key) {
                return Some(held.into_pull());
            }
        }
        let first = self.pulls.first_entry()?;
        let deadline = first.key().deadline;
        if deadline <= now || role.is_stopping() {
            return Some(first.remove().into_pull());
        }
        self.alarm.wake_by(deadline, cx);
        None
    }

    pub(super) fn take_first(&mut self) -> Option<P> {
        let (_, held) = self.pulls.pop_first()?;
        Some(held.into_pull())
    }

    fn next_woken(&self) -> Option<Key> {
        self.mailbox.woken.lock().pop_front()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use event_listener::Event;
    use retrorocket_service::wake::notify_all;

    use super::*;
    use crate::testing::TestCore;

    #[tokio::test]
    async fn pulls_that_go_on_waiting_do_not_wake_each_other() {
        let core = TestCore::master("");
        let now = Instant::now();
        let deadline = now + Duration::from_secs(60);
        let mut cx = Context::from_waker(Waker::noop());
        let event = Event::new();
        let mut held = HeldPulls::new();
        for pull in ["first", "second"] {
            held.hold(pull, deadline, Some(event.listen()));
        }

        notify_all(&event);
        for _ in 0..2 {
            let pull = held.take_ready(&core.role, now, &mut cx).unwrap();
            held.hold(pull, deadline, Some(event.listen()));
        }
        assert_eq!(held.take_ready(&core.role, now, &mut cx), None);
    }
}
