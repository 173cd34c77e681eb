//! Values, and Java's operators on them. A box is its primitive or null, and text is UTF-16.

use std::cmp::Ordering;
use std::sync::Arc;

use crate::Fault;
use crate::types::Scalar;

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Null,
    Boolean(bool),
    Char(u16),
    Int(i32),
    Long(i64),
    Double(f64),
    Text(Arc<[u16]>),
    /// The message, its body, its properties, the context or a caught exception. The static type says which.
    Opaque,
}

#[derive(Clone, Copy)]
pub(crate) enum Operator {
    /// Over longs and over doubles. An int's result is the long's, cut short.
    Arithmetic(fn(i64, i64) -> Option<i64>, fn(f64, f64) -> f64),
    Bitwise(fn(i64, i64) -> i64),
    /// Is given the number, the distance and the number's width.
    Shift(fn(i64, u32, u32) -> i64),
    /// Is given none where a side is NaN.
    Compare(fn(Option<Ordering>) -> bool),
}

pub(crate) fn thrown(class: &'static str, text: impl ToString) -> Fault {
    Fault::Thrown {
        class,
        text: text.to_string().chars().take(500).collect(),
    }
}

pub(crate) fn null_pointer() -> Fault {
    thrown("NullPointerException", "")
}

impl Operator {
    pub(crate) fn named(symbol: &str) -> Option<Self> {
        Some(match symbol {
            "+" => Self::Arithmetic(|a, b| Some(a.wrapping_add(b)), |a, b| a + b),
            "-" => Self::Arithmetic(|a, b| Some(a.wrapping_sub(b)), |a, b| a - b),
            "*" => Self::Arithmetic(|a, b| Some(a.wrapping_mul(b)), |a, b| a * b),
            "/" => Self::Arithmetic(|a, b| (b != 0).then(|| a.wrapping_div(b)), |a, b| a / b),
            "%" => Self::Arithmetic(|a, b| (b != 0).then(|| a.wrapping_rem(b)), |a, b| a % b),
            "&" => Self::Bitwise(|a, b| a & b),
            "|" => Self::Bitwise(|a, b| a | b),
            "^" => Self::Bitwise(|a, b| a ^ b),
            "<<" => Self::Shift(|number, by, _| number << by),
            ">>" => Self::Shift(|number, by, _| number >> by),
            ">>>" => Self::Shift(|number, by, bits| {
                ((number as u64 & u64::MAX >> (64 - bits)) >> by) as i64
            }),
            "==" => Self::Compare(|order| order.is_some_and(Ordering::is_eq)),
            "!=" => Self::Compare(|order| order.is_none_or(Ordering::is_ne)),
            "<" => Self::Compare(|order| order.is_some_and(Ordering::is_lt)),
            "<=" => Self::Compare(|order| order.is_some_and(Ordering::is_le)),
            ">" => Self::Compare(|order| order.is_some_and(Ordering::is_gt)),
            ">=" => Self::Compare(|order| order.is_some_and(Ordering::is_ge)),
            _ => return None,
        })
    }

    /// Both sides have been cast to the type that it works in.
    pub(crate) fn apply(self, left: &Value, right: &Value) -> Result<Value, Fault> {
        let number = match (self, left) {
            (Self::Compare(test), Value::Double(left)) => {
                return Ok(test(left.partial_cmp(&right.double())).into());
            }
            (Self::Compare(test), _) => {
                return Ok(test(Some(left.long().cmp(&right.long()))).into());
            }
            (Self::Arithmetic(_, apply), Value::Double(left)) => {
                return Ok(apply(*left, right.double()).into());
            }
            (Self::Arithmetic(apply, _), _) => apply(left.long(), right.long())
                .ok_or_else(|| thrown("ArithmeticException", "/ by zero"))?,
            (Self::Bitwise(apply), _) => apply(left.long(), right.long()),
            (Self::Shift(apply), _) => {
                let bits = if matches!(left, Value::Long(_)) {
                    64
                } else {
                    32
                };
                apply(left.long(), right.int() as u32 % bits, bits)
            }
        };
        Ok(match left {
            Value::Long(_) => number.into(),
            Value::Boolean(_) => (number != 0).into(),
            _ => (number as i32).into(),
        })
    }
}

impl Value {
    pub(crate) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub(crate) fn is_true(&self) -> bool {
        matches!(self, Self::Boolean(true))
    }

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

    pub(crate) fn int(&self) -> i32 {
        if let Self::Double(value) = *self {
            value as i32
        } else {
            self.long() as i32
        }
    }

    pub(crate) fn double(&self) -> f64 {
        if let Self::Double(value) = *self {
            value
        } else {
            self.long() as f64
        }
    }

    pub(crate) fn text(&self) -> Result<&[u16], Fault> {
        if let Self::Text(text) = self {
            Ok(text)
        } else {
            Err(null_pointer())
        }
    }

    pub(crate) fn text_or_empty(&self) -> &[u16] {
        if let Self::Text(text) = self {
            text
        } else {
            &[]
        }
    }

    pub(crate) fn cast(&self, to: Scalar) -> Result<Self, Fault> {
        Ok(match to {
            _ if self.is_null() => return Err(null_pointer()),
            Scalar::Boolean => self.is_true().into(),
            Scalar::Char => Self::Char(self.int() as u16),
            Scalar::Int => self.int().into(),
            Scalar::Long => self.long().into(),
            Scalar::Double => self.double().into(),
        })
    }

    /// As `Objects.equals` has it: an Integer never equals a Long.
    pub(crate) fn equals(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::Double(a), Self::Double(b)) => {
                a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
            }
            _ => {
                std::mem::discriminant(self) == std::mem::discriminant(other)
                    && self.long() == other.long()
            }
        }
    }

    /// As `String.valueOf` has it.
    pub(crate) fn to_text(&self) -> Arc<[u16]> {
        let text = match *self {
            Self::Text(ref text) => return text.clone(),
            Self::Char(unit) => return [unit].into(),
            Self::Null => "null".into(),
            Self::Opaque => "...".into(),
            Self::Boolean(value) => value.to_string(),
            Self::Int(_) | Self::Long(_) => self.long().to_string(),
            Self::Double(value) if !value.is_finite() => {
                value.to_string().replace("inf", "Infinity")
            }
            Self::Double(value) if value == 0.0 || (1e-3..1e7).contains(&value.abs()) => {
                format!("{value:?}")
            }
            Self::Double(value) => {
                let text = format!("{value:E}");
                if text.contains('.') {
                    text
                } else {
                    text.replace('E', ".0E")
                }
            }
        };
        text.encode_utf16().collect()
    }
}

macro_rules! values_from {
    ($($type:ty: |$value:ident| $convert:expr;)*) => {$(
        impl From<$type> for Value {
            fn from($value: $type) -> Self {
                $convert
            }
        }
    )*};
}

values_from! {
    bool: |value| Self::Boolean(value);
    i32: |value| Self::Int(value);
    i64: |value| Self::Long(value);
    f64: |value| Self::Double(value);
    Ordering: |order| Self::Int(order as i32);
    &[u16]: |text| Self::Text(text.into());
    &str: |text| Self::Text(match text.is_ascii() {
        // A known length saves an allocation.
        true => text.bytes().map(u16::from).collect(),
        false => text.encode_utf16().collect(),
    });
}
