//! What one thread has counted in the present second, and has not yet added to the meters.

use indexmap::{Equivalent, IndexMap};

use super::meter::Counts;
use super::traffic::{Event, Latencies};

/// This bounds the memory of a tally, and the time that it takes to empty one.
const MAX_SUBJECTS: usize = 256;

/// What a meter counts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Subject<Name> {
    pub(super) event: Event,
    pub(super) topic: Name,
    pub(super) group: Name,
}

impl<'a> Subject<&'a str> {
    pub(super) const MISS: Self = Self {
        event: Event::Miss,
        topic: "",
        group: "",
    };

    #[inline]
    pub(super) fn put(topic: &'a str) -> Self {
        Self {
            event: Event::Put,
            topic,
            group: "",
        }
    }
}

impl Subject<Box<str>> {
    #[inline]
    fn borrowed(&self) -> Subject<&str> {
        Subject {
            event: self.event,
            topic: &self.topic,
            group: &self.group,
        }
    }
}

impl Equivalent<Subject<Box<str>>> for Subject<&str> {
    #[inline]
    fn equivalent(&self, owned: &Subject<Box<str>>) -> bool {
        *self == owned.borrowed()
    }
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) second: u32,
    pub(super) latencies: Latencies,
    counts: IndexMap<Subject<Box<str>>, Counts, foldhash::fast::RandomState>,
}

impl Tally {
    /// Returns false if there is no room for another subject.
    #[inline]
    pub(super) fn add(&mut self, subject: Subject<&str>, counts: Counts) -> bool {
        if let Some(sum) = self.counts.get_mut(&subject) {
            *sum += counts;
            return true;
        }
        if self.counts.len() >= MAX_SUBJECTS {
            return false;
        }
        let owned = Subject {
            event: subject.event,
            topic: subject.topic.into(),
            group: subject.group.into(),
        };
        self.counts.insert(owned, counts);
        true
    }

    pub(super) fn take_counts(&mut self, mut take: impl FnMut(Subject<&str>, Counts)) {
        for (subject, counts) in self.counts.drain(..) {
            take(subject.borrowed(), counts);
        }
    }
}
