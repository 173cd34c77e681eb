//! Where clients' requests for the master go, as this replica's contact with a master changes.

use std::time::Duration;

use retrorocket_core::role::Routing;
use retrorocket_service::clock::monotonic_now;

/// This is just under a Java client's send timeout.
pub(super) const MAX_PAUSE: Duration = Duration::from_millis(2500);
/// A Java client asks for routes every 30 s, so after this long it has left a former master.
pub(super) const ROUTE_REFRESH: Duration = Duration::from_secs(35);
/// A follower relays for this long after its master's last word. It is a Java client's send
/// timeout, so a shorter silence leaves no request behind that its client has given up on.
pub(super) const RELAY_LEASE: Duration = Duration::from_secs(3);

/// A handover begins.
pub(super) fn paused() -> Routing {
    Routing::Paused {
        until: monotonic_now() + MAX_PAUSE,
    }
}

/// This broker's epoch has ended. Unless it has handed over, it may have been frozen or cut off,
/// so it counts as having lost touch.
pub(super) fn after_epoch(routing: &Routing) -> Routing {
    let now = monotonic_now();
    match routing {
        Routing::Paused { until } if now < *until => paused(),
        _ => out_of_touch(),
    }
}

/// A pause that is over already, so requests are served here until a master is heard of.
fn out_of_touch() -> Routing {
    Routing::Paused {
        until: monotonic_now(),
    }
}

/// Another replica has shown that it leads.
pub(super) fn toward(master: &str, routing: &Routing) -> Routing {
    let now = monotonic_now();
    let back_in_touch = match *routing {
        Routing::Paused { until } | Routing::Relayed { until, .. } if until <= now => Some(now),
        Routing::Relayed { back_in_touch, .. } => back_in_touch,
        Routing::Local | Routing::Paused { .. } => None,
    };
    Routing::Relayed {
        to: master.into(),
        until: now + RELAY_LEASE,
        back_in_touch,
    }
}
