//! Numbers, which compare by value whatever their kind.

use std::cmp::Ordering;

use crate::library::numbers::parse_java_double;

#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    /// This is wider than Java's `long`, whose least value is the negation of a literal beyond it.
    Integer(i128),
    Real(f64),
}

impl Number {
    /// Reads a property that is compared with `other`.
    pub(super) fn read_beside(other: Self, property: &[u8]) -> Option<Self> {
        let text = str::from_utf8(property).ok()?;
        if let Ok(integer) = text.parse::<i64>() {
            return Some(Self::Integer(integer.into()));
        }
        let real = match other {
            // Apache takes Java's loose forms, such as `5d` and `NaN`, only beside a real.
            Self::Integer(_) => text.parse().ok().filter(|real: &f64| real.is_finite()),
            Self::Real(_) => parse_java_double(text),
        };
        real.map(Self::Real)
    }

    pub(super) fn negated(self) -> Self {
        match self {
            Self::Integer(integer) => Self::Integer(-integer),
            Self::Real(real) => Self::Real(-real),
        }
    }

    /// As in Java, NaN equals itself and is above every number.
    pub(super) fn compare(self, other: Self) -> Ordering {
        if let (Self::Integer(left), Self::Integer(right)) = (self, other) {
            return left.cmp(&right);
        }
        let left = self.real();
        let right = other.real();
        left.partial_cmp(&right)
            .unwrap_or_else(|| left.is_nan().cmp(&right.is_nan()))
    }

    fn real(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Real(real) => real,
        }
    }
}
