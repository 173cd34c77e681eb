//! News that the name servers must hear. It travels up from the core to whoever registers the
//! broker.

use std::sync::{OnceLock, Weak};

/// No method may wait.
pub trait RouteListener: Send + Sync {
    fn topic_changed(&self, topic: &str);

    /// The broker's role, permission or filter servers have changed.
    fn broker_changed(&self);
}

/// News is dropped until someone subscribes.
#[derive(Default)]
pub struct RouteEvents {
    /// The listener holds parts of the core, so a strong reference would keep both alive for ever.
    listener: OnceLock<Weak<dyn RouteListener>>,
}

impl RouteEvents {
    pub fn subscribe(&self, listener: Weak<dyn RouteListener>) {
        assert!(
            self.listener.set(listener).is_ok(),
            "a broker is registered by one part"
        );
    }

    pub(crate) fn topic_changed(&self, topic: &str) {
        if let Some(listener) = self.listener.get().and_then(Weak::upgrade) {
            listener.topic_changed(topic);
        }
    }

    pub(crate) fn broker_changed(&self) {
        if let Some(listener) = self.listener.get().and_then(Weak::upgrade) {
            listener.broker_changed();
        }
    }
}
