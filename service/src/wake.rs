//! Having a task polled again when something happens, or at a deadline.

use std::pin::Pin;
use std::task::Context;
use std::time::Instant;

use event_listener::{Event, EventListener, Listener};
use tokio::time::Sleep;

/// Wakes everyone who listens to `event`.
#[inline]
pub fn notify_all(event: &Event) {
    event.notify(usize::MAX);
}

/// Waits until `check` gives a value. It is asked again after each notification of `event`.
pub async fn wait_until<T>(event: &Event, mut check: impl FnMut() -> Option<T>) -> T {
    loop {
        // Listening comes before looking, or a notification in between would be missed.
        let listener = event.listen();
        if let Some(value) = check() {
            return value;
        }
        listener.await;
    }
}

/// One hand-written future's interest in one event.
#[derive(Default)]
pub struct Watch(Option<EventListener>);

impl Watch {
    /// Has the task woken at the event's next notification. Call this before looking at the state.
    pub fn arm(&mut self, event: &Event, cx: &mut Context<'_>) {
        loop {
            let listener = match &mut self.0 {
                Some(listener) if listener.listens_to(event) => listener,
                other => other.insert(event.listen()),
            };
            if Pin::new(listener).poll(cx).is_pending() {
                return;
            }
            self.0 = None;
        }
    }

    pub fn disarm(&mut self) {
        self.0 = None;
    }
}

/// Wakes a task no later than asked. It may wake the task earlier, which saves resetting a timer
/// each time.
#[derive(Default)]
pub struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    pub fn wake_by(&mut self, deadline: Instant, cx: &mut Context<'_>) {
        let deadline = tokio::time::Instant::from_std(deadline);
        let sleep = self
            .0
            .get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        if sleep.is_elapsed() || deadline < sleep.deadline() {
            sleep.as_mut().reset(deadline);
        }
        if sleep.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }
}
