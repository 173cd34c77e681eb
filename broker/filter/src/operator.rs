//! Java's binary operators on primitive values.

use crate::error::Fault;
use crate::value::Value;

#[derive(Clone, Copy)]
pub(crate) enum Operator {
    Arithmetic(Arithmetic),
    Bitwise(Bitwise),
    Shift(Shift),
    Comparison(Comparison),
}

#[derive(Clone, Copy)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy)]
pub(crate) enum Bitwise {
    And,
    Or,
    Xor,
}

#[derive(Clone, Copy)]
pub(crate) enum Shift {
    Left,
    Right,
    UnsignedRight,
}

#[derive(Clone, Copy)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Operator {
    pub(crate) fn named(symbol: &str) -> Option<Self> {
        Some(match symbol {
            "+" => Self::Arithmetic(Arithmetic::Add),
            "-" => Self::Arithmetic(Arithmetic::Subtract),
            "*" => Self::Arithmetic(Arithmetic::Multiply),
            "/" => Self::Arithmetic(Arithmetic::Divide),
            "%" => Self::Arithmetic(Arithmetic::Remainder),
            "&" => Self::Bitwise(Bitwise::And),
            "|" => Self::Bitwise(Bitwise::Or),
            "^" => Self::Bitwise(Bitwise::Xor),
            "<<" => Self::Shift(Shift::Left),
            ">>" => Self::Shift(Shift::Right),
            ">>>" => Self::Shift(Shift::UnsignedRight),
            "==" => Self::Comparison(Comparison::Equal),
            "!=" => Self::Comparison(Comparison::NotEqual),
            "<" => Self::Comparison(Comparison::Less),
            "<=" => Self::Comparison(Comparison::LessOrEqual),
            ">" => Self::Comparison(Comparison::Greater),
            ">=" => Self::Comparison(Comparison::GreaterOrEqual),
            _ => return None,
        })
    }

    /// The compiler has cast both operands to the type that the operator works in, so the left one
    /// tells which type that is.
    pub(crate) fn apply(self, left: &Value, right: &Value) -> Result<Value, Fault> {
        Ok(match (self, left) {
            (Self::Comparison(comparison), Value::Double(left)) => {
                Value::Boolean(comparison.holds(*left, right.double()))
            }
            (Self::Comparison(comparison), _) => {
                Value::Boolean(comparison.holds(left.long(), right.long()))
            }
            (Self::Arithmetic(arithmetic), Value::Double(left)) => {
                Value::Double(arithmetic.on_doubles(*left, right.double()))
            }
            (Self::Arithmetic(arithmetic), _) => {
                narrow_like(left, arithmetic.on_longs(left.long(), right.long())?)
            }
            (Self::Bitwise(bitwise), _) => {
                narrow_like(left, bitwise.on_longs(left.long(), right.long()))
            }
            (Self::Shift(shift), _) => narrow_like(left, shift.apply(left, right)),
        })
    }
}

/// Operators on ints and booleans are worked out in longs. This gives a result the operand's type.
fn narrow_like(operand: &Value, result: i64) -> Value {
    match operand {
        Value::Long(_) => Value::Long(result),
        Value::Boolean(_) => Value::Boolean(result != 0),
        _ => Value::Int(result as i32),
    }
}

impl Arithmetic {
    fn on_longs(self, left: i64, right: i64) -> Result<i64, Fault> {
        match self {
            Self::Add => Ok(left.wrapping_add(right)),
            Self::Subtract => Ok(left.wrapping_sub(right)),
            Self::Multiply => Ok(left.wrapping_mul(right)),
            Self::Divide | Self::Remainder if right == 0 => Err(Fault::division_by_zero()),
            Self::Divide => Ok(left.wrapping_div(right)),
            Self::Remainder => Ok(left.wrapping_rem(right)),
        }
    }

    fn on_doubles(self, left: f64, right: f64) -> f64 {
        match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder => left % right,
        }
    }
}

impl Bitwise {
    fn on_longs(self, left: i64, right: i64) -> i64 {
        match self {
            Self::And => left & right,
            Self::Or => left | right,
            Self::Xor => left ^ right,
        }
    }
}

impl Shift {
    fn apply(self, number: &Value, distance: &Value) -> i64 {
        let width_bits = match number {
            Value::Long(_) => i64::BITS,
            _ => i32::BITS,
        };
        let distance = distance.int() as u32 % width_bits;
        match self {
            Self::Left => number.long() << distance,
            Self::Right => number.long() >> distance,
            Self::UnsignedRight => {
                // A negative int was widened with ones, which must not be shifted in.
                let mask = u64::MAX >> (u64::BITS - width_bits);
                ((number.long() as u64 & mask) >> distance) as i64
            }
        }
    }
}

impl Comparison {
    fn holds<T: PartialOrd>(self, left: T, right: T) -> bool {
        match self {
            Self::Equal => left == right,
            Self::NotEqual => left != right,
            Self::Less => left < right,
            Self::LessOrEqual => left <= right,
            Self::Greater => left > right,
            Self::GreaterOrEqual => left >= right,
        }
    }
}
