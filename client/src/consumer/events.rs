//! What a consumer tells the application about its work in the background.

use retrorocket_remoting::bodies::MessageQueue;
use tokio::sync::broadcast;
use tokio::sync::broadcast::error::RecvError;

use crate::error::Error;

pub(super) const MAX_UNREAD_EVENTS: usize = 256;

/// Something that happened to a consumer in the background.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// It now reads this queue.
    Assigned(MessageQueue),
    /// It no longer reads this queue.
    Released(MessageQueue),
    /// A request failed, and will be tried again.
    Trouble(Error),
}

/// A consumer's [`Event`]s. A reader that falls over 256 behind misses the oldest.
#[derive(Debug)]
pub struct Events(broadcast::Receiver<Event>);

impl Events {
    pub(super) fn subscribe(sender: &broadcast::Sender<Event>) -> Self {
        Self(sender.subscribe())
    }

    /// The next event, or none once the consumer has stopped.
    pub async fn recv(&mut self) -> Option<Event> {
        let Self(receiver) = self;
        loop {
            match receiver.recv().await {
                Ok(event) => return Some(event),
                Err(RecvError::Closed) => return None,
                Err(RecvError::Lagged(_)) => {}
            }
        }
    }
}
