//! Waiting in turn for what requests have to share: threads, and the memory of large replies.
//!
//! A request waits before it is taken from its connection's buffer. So no queue of requests builds
//! up, however many peers there are.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::future::BoxFuture;
use retrorocket_core::produce::LongWork;
use retrorocket_remoting::net::PutOff;
use retrorocket_service::budget::{Budget, Reservation, Share, Turn};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::front::slots::Slots;

/// What a reply may grow with.
#[derive(Clone, Copy)]
pub(super) enum Bulk {
    /// It lists a table, or the messages that a lookup has found.
    Listing,
    /// It is a table that a slave copies.
    Table,
}

#[derive(Clone, Copy)]
pub(super) enum Work {
    Send(LongWork),
    ForClient(Option<Bulk>),
    ForAdmin(Option<Bulk>),
}

/// What a request holds while it runs.
#[derive(Default)]
pub(super) struct Grant {
    _permits: Vec<OwnedSemaphorePermit>,
    pub(super) reply: Option<Reservation>,
}

/// One connection's waiting.
pub(super) struct Turns {
    slots: Arc<Slots>,
    /// A connection builds one large reply at a time.
    own_bulk: Arc<Semaphore>,
    turn: Turn<Grant>,
    granted: Option<Grant>,
}

impl Turns {
    pub(super) fn new(slots: Arc<Slots>) -> Self {
        Self {
            slots,
            own_bulk: Semaphore::new(1).into(),
            turn: Turn::default(),
            granted: None,
        }
    }

    #[inline]
    pub(super) fn put_off(&self) -> Option<PutOff> {
        if self.turn.is_waiting() {
            return Some(PutOff::Waiting);
        }
        self.granted.as_ref().map(|_| PutOff::Ready)
    }

    /// What the request that was put off has been given meanwhile.
    #[inline]
    pub(super) fn take_granted(&mut self) -> Option<Grant> {
        self.granted.take()
    }

    /// Returns none if the request has to be put off.
    pub(super) fn ask(&mut self, work: Work, budget: &Budget) -> Option<Grant> {
        self.turn.begin(self.wait_for(work, budget));
        // The connection polls again with its own waker before it sleeps.
        self.poll(&mut Context::from_waker(Waker::noop()));
        self.granted.take()
    }

    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) {
        if let Poll::Ready(Some(grant)) = self.turn.poll(cx) {
            self.granted = Some(grant);
        }
    }

    fn wait_for(&self, work: Work, budget: &Budget) -> BoxFuture<'static, Grant> {
        let slots = &self.slots;
        let (slot, bulk) = match work {
            Work::Send(work) => (slots.for_send(work), None),
            Work::ForClient(bulk) => (slots.clients.clone(), bulk),
            Work::ForAdmin(bulk) => (slots.admins.clone(), bulk),
        };
        let memory = bulk.map(|bulk| reserve(bulk, budget));
        let own_bulk = self.own_bulk.clone();
        Box::pin(async move {
            let mut permits = Vec::new();
            let mut reply = None;
            if let Some(memory) = memory {
                permits.extend(own_bulk.acquire_owned().await);
                reply = Some(memory.await);
            }
            permits.extend(slot.acquire_owned().await);
            Grant {
                _permits: permits,
                reply,
            }
        })
    }
}

/// How long a listing will be is not known beforehand, so two are built at a time.
fn reserve(bulk: Bulk, budget: &Budget) -> BoxFuture<'static, Reservation> {
    let half_of = |share| budget.reserve(share, budget.size_of(share) / 2);
    match bulk {
        Bulk::Listing => half_of(Share::Listings),
        Bulk::Table => half_of(Share::Replication),
    }
}
