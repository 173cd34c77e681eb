//! Where clients' requests for the master go, at each step of a handover.

use std::time::Duration;

use retrorocket_core::role::Routing;
use retrorocket_service::clock::monotonic_now;

/// This is just under a Java client's send timeout.
pub(super) const MAX_PAUSE: Duration = Duration::from_millis(2500);
pub(super) const RELAY_TIME: Duration = Duration::from_secs(60);

/// A handover begins.
pub(super) fn paused() -> Routing {
    Routing::Paused {
        until: monotonic_now() + MAX_PAUSE,
    }
}

/// This broker's epoch has ended. Only a handover is followed by relaying: after a partition,
/// requests arrive that their clients gave up on long ago.
pub(super) fn after_epoch(routing: &Routing) -> Routing {
    match routing {
        Routing::Paused { until } if monotonic_now() < *until => paused(),
        _ => Routing::Local,
    }
}

/// Another replica has shown that it leads.
pub(super) fn toward(master: &str, routing: &Routing) -> Routing {
    let until = match *routing {
        Routing::Local => return Routing::Local,
        Routing::Paused { .. } => monotonic_now() + RELAY_TIME,
        Routing::Relayed { until, .. } => until,
    };
    Routing::Relayed {
        to: master.into(),
        until,
    }
}
