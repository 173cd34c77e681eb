//! The memory that a server holds for its peers.
//!
//! It is divided into shares, so that peers who are slow in one way starve nobody who needs another
//! share. Whoever needs memory waits for it in turn, and holds no memory of that share meanwhile.
//! So whatever has been admitted can finish.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    /// Read buffers, and the frames that fit one.
    SmallFrames,
    /// Frames of up to a megabyte, which must not wait behind those of many.
    MediumFrames,
    LargeFrames,
    /// What has arrived of large frames that have given their turn back.
    PausedFrames,
    /// Large frames that have proved to be slow.
    SlowFrames,
    SmallReplies,
    LargeReplies,
    /// Replies to tools: lookups, and listings that grow with a server's tables.
    Listings,
    /// Tables on their way to a slave.
    Replication,
    /// Bodies that are inflated for consumers on gRPC, who wait for this with a reply's memory in hand.
    InflatedBodies,
}

/// Each share's part of the budget in sixteenths, in the order of [`Share`]. The last comes on top, since
/// most servers never use it.
const SIXTEENTHS: [usize; 10] = [1, 2, 3, 1, 1, 2, 4, 1, 1, 1];

struct Pool {
    size: usize,
    free: Semaphore,
    /// Memory that is in use although it could not be reserved first.
    overdraft: AtomicUsize,
}

impl Pool {
    #[inline]
    fn has_more_free_than(&self, bytes: usize) -> bool {
        self.free.available_permits() > bytes + self.overdraft.load(Relaxed)
    }
}

/// Clones share it.
#[derive(Clone)]
pub struct Budget {
    pools: Arc<[Pool; SIXTEENTHS.len()]>,
}

impl Share {
    #[inline]
    pub fn for_reply(bytes: usize) -> Self {
        const MAX_SMALL_REPLY_BYTES: usize = 512 << 10;
        if bytes <= MAX_SMALL_REPLY_BYTES {
            Self::SmallReplies
        } else {
            Self::LargeReplies
        }
    }
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        let pool = |sixteenths: usize| Pool {
            size: bytes / 16 * sixteenths,
            free: Semaphore::new(bytes / 16 * sixteenths),
            overdraft: AtomicUsize::new(0),
        };
        Self {
            pools: SIXTEENTHS.map(pool).into(),
        }
    }

    pub fn unlimited() -> Self {
        Self::new(Semaphore::MAX_PERMITS)
    }

    #[inline]
    fn pool(&self, share: Share) -> &Pool {
        &self.pools[share as usize]
    }

    pub fn size_of(&self, share: Share) -> usize {
        self.pool(share).size
    }

    /// Whether more is in use without a reservation than the whole share has.
    pub fn is_overdrawn(&self, share: Share) -> bool {
        self.pool(share).overdraft.load(Relaxed) > self.size_of(share)
    }

    /// A reservation of no bytes, which can grow.
    pub fn nothing_of(&self, share: Share) -> Reservation {
        Reservation {
            budget: self.clone(),
            share,
            taken: 0,
            overdraft: 0,
        }
    }

    /// Waits in turn for the memory of a reply to a client.
    pub fn reserve_reply(&self, bytes: usize) -> BoxFuture<'static, Reservation> {
        self.reserve(Share::for_reply(bytes), bytes)
    }

    /// Waits in turn. More than the whole share is given once all of the share is free.
    pub fn reserve(&self, share: Share, bytes: usize) -> BoxFuture<'static, Reservation> {
        let mut reservation = self.nothing_of(share);
        Box::pin(async move {
            let pool = reservation.pool();
            let taken = bytes.min(pool.size).min(u32::MAX as usize);
            let permits = pool.free.acquire_many(taken as u32).await;
            permits.expect("a pool is never closed").forget();
            reservation.taken = taken;
            reservation.overdraw(bytes - taken);
            reservation
        })
    }
}

/// Dropping it gives the memory back.
pub struct Reservation {
    budget: Budget,
    share: Share,
    taken: usize,
    overdraft: usize,
}

impl Reservation {
    #[inline]
    fn pool(&self) -> &Pool {
        self.budget.pool(self.share)
    }

    #[inline]
    pub fn share(&self) -> Share {
        self.share
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.taken + self.overdraft
    }

    /// Whether this holds memory of a share that is half used. Spare buffers must then be freed.
    #[inline]
    pub fn is_scarce(&self) -> bool {
        self.bytes() > 0 && !self.pool().has_more_free_than(self.pool().size / 2)
    }

    /// Whether this holds memory of a share that others wait for, or soon will.
    pub fn is_contested(&self) -> bool {
        self.bytes() > 0 && !self.has_plenty()
    }

    /// The last eighth of a share is only for those who wait in turn.
    fn has_plenty(&self) -> bool {
        self.pool().has_more_free_than(self.pool().size / 8)
    }

    /// Returns whether there was memory to spare.
    pub fn try_add(&mut self, bytes: usize) -> bool {
        let is_added = self.has_plenty()
            && u32::try_from(bytes).is_ok_and(|count| {
                let permits = self.pool().free.try_acquire_many(count);
                permits.map(|permits| permits.forget()).is_ok()
            });
        if is_added {
            self.taken += bytes;
        }
        is_added
    }

    fn overdraw(&mut self, bytes: usize) {
        self.pool().overdraft.fetch_add(bytes, Relaxed);
        self.overdraft += bytes;
    }

    /// Makes this match memory that is in use already, even if the share has none to spare.
    #[inline]
    pub fn resize(&mut self, bytes: usize) {
        let held = self.bytes();
        if bytes < held {
            self.give_back(held - bytes);
        } else if bytes > held && !self.try_add(bytes - held) {
            self.overdraw(bytes - held);
        }
    }

    fn give_back(&mut self, bytes: usize) {
        let repaid = bytes.min(self.overdraft);
        self.pool().overdraft.fetch_sub(repaid, Relaxed);
        self.pool().free.add_permits(bytes - repaid);
        self.overdraft -= repaid;
        self.taken -= bytes - repaid;
    }

    /// `other` must be of the same share.
    pub fn merge(&mut self, mut other: Self) {
        assert_eq!(self.share, other.share);
        self.taken += std::mem::take(&mut other.taken);
        self.overdraft += std::mem::take(&mut other.overdraft);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// A hand-written future's place in a queue. Once it has a place, it must be polled whenever its
/// task is woken, or it would sit on what it has been given.
pub struct Turn<T>(Option<BoxFuture<'static, T>>);

impl<T> Default for Turn<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Turn<T> {
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.0.is_some()
    }

    pub fn begin(&mut self, wait: BoxFuture<'static, T>) {
        self.0 = Some(wait);
    }

    /// Gives none if nothing is waited for.
    #[inline]
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let Some(wait) = &mut self.0 else {
            return Poll::Ready(None);
        };
        let given = ready!(wait.poll_unpin(cx));
        self.0 = None;
        Poll::Ready(Some(given))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHARE: Share = Share::SmallFrames;
    const SHARE_BYTES: usize = 800;

    fn budget() -> Budget {
        Budget::new(16 * SHARE_BYTES)
    }

    #[test]
    fn a_small_request_does_not_overtake_a_large_one() {
        let budget = budget();
        let first = budget.reserve(SHARE, 500).now_or_never().unwrap();
        let mut large = budget.reserve(SHARE, 700);
        assert!((&mut large).now_or_never().is_none());
        assert!(first.is_contested());
        assert!(budget.reserve(SHARE, 1).now_or_never().is_none());
        assert!(!budget.nothing_of(SHARE).try_add(1));
        assert!(budget.nothing_of(Share::SmallReplies).try_add(1));

        drop(first);
        assert_eq!(large.now_or_never().unwrap().bytes(), 700);
    }

    #[test]
    fn more_than_the_share_is_given_alone_and_all_of_it_comes_back() {
        let budget = budget();
        let huge = budget
            .reserve(SHARE, 3 * SHARE_BYTES)
            .now_or_never()
            .unwrap();
        assert!(budget.is_overdrawn(SHARE));
        drop(huge);
        assert!(!budget.is_overdrawn(SHARE));
        assert!(budget.nothing_of(SHARE).try_add(SHARE_BYTES));
    }
}
