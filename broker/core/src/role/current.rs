//! The role that the broker has now, where requests for the master go, and whether it is stopping.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use arc_swap::ArcSwap;
use event_listener::Event;
use parking_lot::{Mutex, RwLock};
use retrorocket_service::clock::Clock;
use retrorocket_service::wake::notify_all;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::value::{Follower, Role};
use crate::events::RouteEvents;

/// What happens to a client's requests for the master. It is always local without failover.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Routing {
    /// They are served or refused here, by the role.
    Local,
    /// They wait, since the master is changing.
    Paused { until: Instant },
    /// They are passed to the master, for clients that hold an old route.
    Relayed {
        to: Arc<str>,
        until: Instant,
        /// When this broker last heard of a master after a time without one.
        back_in_touch: Option<Instant>,
    },
}

/// A handover waits until every admission has been dropped.
pub struct Admission {
    _token: TaskTrackerToken,
}

pub struct CurrentRole {
    role: ArcSwap<Role>,
    routing: RwLock<Routing>,
    stepped_down: Mutex<Option<Instant>>,
    admissions: TaskTracker,
    is_stopping: AtomicBool,
    on_change: Event,
    events: Arc<RouteEvents>,
    clock: Clock,
}

impl CurrentRole {
    pub(crate) fn new(follower: Follower, events: Arc<RouteEvents>, clock: Clock) -> Self {
        Self {
            role: ArcSwap::from_pointee(Role::Follower(follower)),
            routing: RwLock::new(Routing::Local),
            stepped_down: Mutex::default(),
            admissions: TaskTracker::new(),
            is_stopping: AtomicBool::new(false),
            on_change: Event::new(),
            events,
            clock,
        }
    }

    #[inline]
    pub fn get(&self) -> Arc<Role> {
        self.role.load_full()
    }

    pub(crate) fn set(&self, role: Role) {
        if role.is_leader() {
            *self.stepped_down.lock() = None;
        } else if self.get().is_leader() {
            *self.stepped_down.lock() = Some(self.clock.now());
        }
        self.role.store(role.into());
        self.events.broker_changed();
    }

    /// When this follower ceased to be the master, if it has been one.
    pub fn stepped_down(&self) -> Option<Instant> {
        *self.stepped_down.lock()
    }

    /// This is notified when the routing changes, and when the broker begins to stop.
    pub fn on_change(&self) -> &Event {
        &self.on_change
    }

    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    /// From now on sends and pulls are refused.
    pub fn begin_stop(&self) {
        self.is_stopping.store(true, SeqCst);
        notify_all(&self.on_change);
    }

    /// A pause or a relay ends by itself when its time is up.
    #[inline]
    pub fn routing(&self) -> Routing {
        match &*self.routing.read() {
            Routing::Paused { until } | Routing::Relayed { until, .. }
                if *until <= self.clock.now() =>
            {
                Routing::Local
            }
            routing => routing.clone(),
        }
    }

    /// `change` is given the routing that was last set, even if its time is up.
    pub fn change_routing(&self, change: impl FnOnce(&Routing) -> Routing) {
        let mut routing = self.routing.write();
        *routing = change(&routing);
        drop(routing);
        notify_all(&self.on_change);
    }

    /// Lets a relay go on until `new_end`. Returns false if none is going on any more.
    pub fn extend_relay(&self, new_end: Instant) -> bool {
        match &mut *self.routing.write() {
            Routing::Relayed { until, .. } if self.clock.now() < *until => {
                *until = new_end;
                true
            }
            _ => false,
        }
    }

    /// Take an admission before looking at the routing, and keep it until the request's changes are
    /// made.
    #[inline]
    pub fn admit(&self) -> Admission {
        Admission {
            _token: self.admissions.token(),
        }
    }

    pub fn has_admissions(&self) -> bool {
        !self.admissions.is_empty()
    }
}
