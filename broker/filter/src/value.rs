//! The values that a filter computes with. A box is its primitive or null, and text is UTF-16.

use std::cmp::Ordering;
use std::mem::discriminant;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::Fault;
use crate::library::patterns::Matcher;
use crate::types::{Scalar, Type};

/// Java writes a double without an exponent if its magnitude is in this range.
const PLAIN_NOTATION: Range<f64> = 1e-3..1e7;

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Null,
    Boolean(bool),
    Char(u16),
    Int(i32),
    Long(i64),
    Double(f64),
    Text(Arc<[u16]>),
    Texts(Arc<[Value]>),
    Matcher(Arc<Mutex<Matcher>>),
    /// The message, its body, its properties, the context, a locale or a caught exception. The
    /// static type says which.
    Opaque,
}

/// A value that is known at compile time, with its static type.
pub(crate) struct Constant {
    pub(crate) value: Value,
    pub(crate) static_type: Type,
}

impl Constant {
    pub(crate) fn new(value: impl Into<Value>, static_type: Type) -> Self {
        Self {
            value: value.into(),
            static_type,
        }
    }
}

impl Value {
    pub(crate) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub(crate) fn is_true(&self) -> bool {
        matches!(self, Self::Boolean(true))
    }

    /// The value as Java's `(long)` gives it. True is 1, and whatever is no number is 0.
    pub(crate) fn long(&self) -> i64 {
        match *self {
            Self::Boolean(value) => value.into(),
            Self::Char(value) => value.into(),
            Self::Int(value) => value.into(),
            Self::Long(value) => value,
            Self::Double(value) => value as i64,
            _ => 0,
        }
    }

    /// The value as Java's `(int)` gives it: a double saturates, and a long wraps.
    pub(crate) fn int(&self) -> i32 {
        match *self {
            Self::Double(value) => value as i32,
            _ => self.long() as i32,
        }
    }

    pub(crate) fn double(&self) -> f64 {
        match *self {
            Self::Double(value) => value,
            _ => self.long() as f64,
        }
    }

    /// The code units of a `String`. Null throws.
    pub(crate) fn text(&self) -> Result<&[u16], Fault> {
        match self {
            Self::Text(text) => Ok(text),
            _ => Err(Fault::null_pointer()),
        }
    }

    pub(crate) fn text_or_empty(&self) -> &[u16] {
        match self {
            Self::Text(text) => text,
            _ => &[],
        }
    }

    /// What reading the value takes from the budget.
    pub(crate) fn text_bytes(&self) -> usize {
        size_of_val(self.text_or_empty())
    }

    /// Unboxes the value, and converts it to a primitive type.
    pub(crate) fn cast(&self, target: Scalar) -> Result<Self, Fault> {
        if self.is_null() {
            return Err(Fault::null_pointer());
        }
        Ok(match target {
            Scalar::Boolean => Self::Boolean(self.is_true()),
            Scalar::Char => Self::Char(self.int() as u16),
            Scalar::Int => Self::Int(self.int()),
            Scalar::Long => Self::Long(self.long()),
            Scalar::Double => Self::Double(self.double()),
        })
    }

    /// Java's `Objects.equals`, by which an Integer never equals a Long and NaN equals itself.
    pub(crate) fn equals(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Text(left), Self::Text(right)) => left == right,
            (Self::Double(left), Self::Double(right)) => {
                left.to_bits() == right.to_bits() || (left.is_nan() && right.is_nan())
            }
            _ => discriminant(self) == discriminant(other) && self.long() == other.long(),
        }
    }

    /// Java's `String.valueOf`.
    pub(crate) fn to_text(&self) -> Arc<[u16]> {
        let text = match self {
            Self::Text(text) => return text.clone(),
            Self::Char(unit) => return [*unit].into(),
            Self::Null => "null".into(),
            Self::Opaque | Self::Texts(_) | Self::Matcher(_) => "...".into(),
            Self::Boolean(value) => value.to_string(),
            Self::Int(value) => value.to_string(),
            Self::Long(value) => value.to_string(),
            Self::Double(value) => format_double(*value),
        };
        text.encode_utf16().collect()
    }

    /// The start of [`to_text`](Self::to_text), for an exception to quote.
    pub(crate) fn excerpt(&self, max_units: usize) -> String {
        let text = self.to_text();
        String::from_utf16_lossy(&text[..text.len().min(max_units)])
    }
}

/// Java's `Double.toString`.
fn format_double(value: f64) -> String {
    if !value.is_finite() {
        return value.to_string().replace("inf", "Infinity");
    }
    if value == 0.0 || PLAIN_NOTATION.contains(&value.abs()) {
        return format!("{value:?}");
    }
    let text = format!("{value:E}");
    if text.contains('.') {
        text
    } else {
        text.replace('E', ".0E")
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Boolean(value)
    }
}

impl From<i32> for Value {
    fn from(value: i32) -> Self {
        Self::Int(value)
    }
}

impl From<i64> for Value {
    fn from(value: i64) -> Self {
        Self::Long(value)
    }
}

impl From<f64> for Value {
    fn from(value: f64) -> Self {
        Self::Double(value)
    }
}

/// The result of a `compareTo`: -1, 0 or 1.
impl From<Ordering> for Value {
    fn from(order: Ordering) -> Self {
        Self::Int(order as i32)
    }
}

impl From<&[u16]> for Value {
    fn from(text: &[u16]) -> Self {
        Self::Text(text.into())
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        if text.is_ascii() {
            // The length of ASCII text is known beforehand, which saves an allocation.
            Self::Text(text.bytes().map(u16::from).collect())
        } else {
            Self::Text(text.encode_utf16().collect())
        }
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}
