//! The bytes that all connections of a server have buffered.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(super) struct Budget {
    used: AtomicUsize,
    limit: usize,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            used: AtomicUsize::new(0),
            limit,
        })
    }
}

/// One connection's part of a budget. Dropping it gives that part back.
pub(super) struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Charge {
    pub(super) fn new(budget: Arc<Budget>) -> Self {
        Self { budget, bytes: 0 }
    }

    pub(super) fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            // A smaller charge wraps around, which subtracts.
            self.budget
                .used
                .fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
            self.bytes = bytes;
        }
    }

    pub(super) fn is_over_budget(&self) -> bool {
        self.budget.used.load(Relaxed) > self.budget.limit
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
