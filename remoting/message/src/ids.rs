//! Numbers that must not be mixed up. Each is stored and sent as the plain number.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name($inner);

        impl $name {
            pub const ZERO: Self = Self(0);

            #[inline]
            pub const fn new(value: $inner) -> Self {
                Self(value)
            }

            #[inline]
            pub const fn get(self) -> $inner {
                self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }
    };
}

/// An offset moves by a distance, and the wire carries it as a signed number.
macro_rules! offset {
    ($name:ident) => {
        impl $name {
            pub const MAX: Self = Self(u64::MAX);

            /// Returns none for a negative number.
            #[inline]
            pub fn from_wire(value: i64) -> Option<Self> {
                u64::try_from(value).ok().map(Self)
            }

            #[inline]
            pub const fn to_wire(self) -> i64 {
                self.0 as i64
            }

            /// How far this offset lies after `earlier`, or 0 if it does not.
            #[inline]
            pub const fn distance_from(self, earlier: Self) -> u64 {
                self.0.saturating_sub(earlier.0)
            }

            /// The offset before this one, if there is one.
            #[inline]
            pub fn previous(self) -> Option<Self> {
                self.0.checked_sub(1).map(Self)
            }
        }

        /// Saturates, since an offset may come from a peer or from a damaged file.
        impl Add<u64> for $name {
            type Output = Self;

            #[inline]
            fn add(self, distance: u64) -> Self {
                Self(self.0.saturating_add(distance))
            }
        }

        impl AddAssign<u64> for $name {
            #[inline]
            fn add_assign(&mut self, distance: u64) {
                *self = *self + distance;
            }
        }

        /// Stops at zero.
        impl Sub<u64> for $name {
            type Output = Self;

            #[inline]
            fn sub(self, distance: u64) -> Self {
                Self(self.0.saturating_sub(distance))
            }
        }
    };
}

number! {
    /// A byte's position in a broker's log.
    LogOffset(u64)
}
offset!(LogOffset);

number! {
    /// A message's position in its queue.
    QueueOffset(u64)
}
offset!(QueueOffset);

number! {
    /// A queue's number within its topic on one broker.
    QueueId(u32)
}

impl QueueId {
    /// Returns none for a negative number.
    #[inline]
    pub fn from_wire(value: i32) -> Option<Self> {
        u32::try_from(value).ok().map(Self)
    }

    #[inline]
    pub const fn to_wire(self) -> i32 {
        self.0 as i32
    }

    /// The ids of a topic that has `count` queues.
    pub fn up_to(count: i32) -> impl Iterator<Item = Self> {
        (0..count).filter_map(Self::from_wire)
    }
}

number! {
    /// Counts the elections of a broker name. What is written without failover is in epoch zero.
    Epoch(u64)
}

impl Epoch {
    pub const fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

number! {
    /// Identifies one replica's store. It is random, so an emptied store gets another.
    StoreId(u64)
}
