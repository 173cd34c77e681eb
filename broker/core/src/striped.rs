//! A value in several parts, each under a lock of its own, so that threads seldom meet.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

const STRIPES_PER_CORE: usize = 4;

/// The alignment keeps two stripes out of one pair of cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Stripe<T>(Mutex<T>);

pub(crate) struct Striped<T> {
    /// Their number is a power of two.
    stripes: Box<[Stripe<T>]>,
    hasher: foldhash::fast::RandomState,
}

impl<T: Default> Default for Striped<T> {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let count = (cores * STRIPES_PER_CORE).next_power_of_two();
        Self {
            stripes: (0..count).map(|_| Stripe::default()).collect(),
            hasher: Default::default(),
        }
    }
}

impl<T> Striped<T> {
    /// The same thread always gets the same part.
    #[inline]
    pub(crate) fn of_thread(&self) -> MutexGuard<'_, T> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Relaxed));
        self.lock(NUMBER.with(|number| *number))
    }

    /// The same key always gets the same part.
    #[inline]
    pub(crate) fn of_key(&self, key: impl Hash) -> MutexGuard<'_, T> {
        self.lock(self.hasher.hash_one(key) as usize)
    }

    #[inline]
    fn lock(&self, number: usize) -> MutexGuard<'_, T> {
        self.stripes[number & (self.stripes.len() - 1)].0.lock()
    }

    /// Locks one part after another.
    pub(crate) fn each(&self) -> impl Iterator<Item = MutexGuard<'_, T>> {
        self.stripes.iter().map(|stripe| stripe.0.lock())
    }
}
