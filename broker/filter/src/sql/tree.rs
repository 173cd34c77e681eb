//! A parsed expression.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::number::Number;

#[derive(Debug)]
pub(super) struct Node {
    /// The byte of the text at which the node starts.
    pub(super) at: usize,
    pub(super) kind: Kind,
}

#[derive(Debug)]
pub(super) enum Kind {
    Null,
    Boolean(bool),
    Number(Number),
    Text(Box<str>),
    /// The property that has this slot among the [`Names`].
    Property(usize),
    Negate(Box<Node>),
    Not(Box<Node>),
    All(Box<[Node]>),
    Any(Box<[Node]>),
    /// The left operand is the first.
    Test(Test, Box<[Node]>),
}

#[derive(Debug)]
pub(super) enum Test {
    Compare(Comparison),
    IsNull,
    /// The lower bound is the second operand, and the upper one the third.
    Between {
        is_negated: bool,
    },
    /// The texts are sorted.
    In(Box<[Box<str>]>),
    /// Unlike `NOT` around the test, `is_negated` leaves it false of a missing property.
    Search {
        place: Place,
        text: Box<str>,
        is_negated: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Comparison {
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    pub(super) fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        }
    }
}

/// Where in a property a text is looked for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Place {
    Anywhere,
    Start,
    End,
}

/// The properties that an expression names. Each has a slot, so that one pass over a message's
/// properties finds them all.
#[derive(Debug, Default)]
pub(super) struct Names {
    slots: BTreeMap<Box<[u8]>, usize>,
    use_count: usize,
}

impl Names {
    /// Counts a use of the name, and returns its slot.
    pub(super) fn add(&mut self, name: &str) -> usize {
        self.use_count += 1;
        let next = self.slots.len();
        *self.slots.entry(name.as_bytes().into()).or_insert(next)
    }

    #[inline]
    pub(super) fn slot_of(&self, name: &[u8]) -> Option<usize> {
        self.slots.get(name).copied()
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn use_count(&self) -> usize {
        self.use_count
    }
}
