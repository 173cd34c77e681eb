//! The methods of the boxes, of `Math` and of `Objects`.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use super::characters;
use super::method::methods;
use crate::error::Fault;
use crate::value::Value;

pub(super) const DECIMAL: i32 = 10;
const RADIXES: RangeInclusive<i32> = 2..=36;
/// How much of a bad number its exception quotes.
const MAX_QUOTED_UNITS: usize = 100;

methods! {
    environment;

    "int Integer.parseInt String" [text] => parse_integer::<i32>(text, DECIMAL)?,
    "int Integer.parseInt String int" [text, radix] => parse_integer::<i32>(text, radix.int())?,
    "Integer Integer.valueOf|new String" [text] => parse_integer::<i32>(text, DECIMAL)?,
    "Integer Integer.valueOf|new int" [number] => number.clone(),
    "long Long.parseLong String" [text] => parse_integer::<i64>(text, DECIMAL)?,
    "long Long.parseLong String int" [text, radix] => parse_integer::<i64>(text, radix.int())?,
    "Long Long.valueOf|new String" [text] => parse_integer::<i64>(text, DECIMAL)?,
    "Long Long.valueOf|new long" [number] => number.clone(),
    "double Double.parseDouble String" [text] => parse_double(text)?,
    "Double Double.valueOf|new String" [text] => parse_double(text)?,
    "Double Double.valueOf|new double" [number] => number.clone(),
    "boolean Boolean.parseBoolean String" [text] => parse_boolean(text),
    "Boolean Boolean.valueOf|new String" [text] => parse_boolean(text),
    "Boolean Boolean.valueOf|new boolean" [value] => value.clone(),
    "String Integer.toString int" [number] => Value::Text(number.to_text()),
    "String Long.toString long" [number] => Value::Text(number.to_text()),

    "int Integer.compare int int" [left, right] => left.long().cmp(&right.long()),
    "int Long.compare long long" [left, right] => left.long().cmp(&right.long()),
    "int Double.compare double double" [left, right] => compare(left.double(), right.double()),
    "int Integer#compareTo int" [left, right] => left.long().cmp(&right.long()),
    "int Double#compareTo double" [left, right] => compare(left.double(), right.double()),
    "int Long#compareTo long" [left, right] => left.long().cmp(&right.long()),

    "int Integer|Long|Double#intValue" [number] => number.int(),
    "long Integer|Long|Double#longValue" [number] => number.long(),
    "double Integer|Long|Double#doubleValue" [number] => number.double(),
    "boolean Boolean#booleanValue" [value] => value.is_true(),
    "int Integer#hashCode" [number] => number.int(),
    "int Long#hashCode" [number] => (number.long() ^ (number.long() >> 32)) as i32,
    "boolean Double.isNaN double" [number] => number.double().is_nan(),
    "boolean Character.isDigit char" [character] => characters::is_digit(character.int() as u16),
    "boolean String|Integer|Long|Double|Boolean|Character#equals Object" [left, right] =>
        left.equals(right),
    "String String|Integer|Long|Double|Boolean|Character|SocketAddress#toString" [value] =>
        Value::Text(value.to_text()),

    // Only plain values convert to `Object`, so other types need overloads of their own.
    "boolean Objects.equals Object Object" [left, right] => left.equals(right),
    "boolean Objects.isNull Object" [value] => value.is_null(),
    "boolean Objects.isNull MessageExt" [value] => value.is_null(),
    "boolean Objects.isNull byte[]" [value] => value.is_null(),
    "boolean Objects.isNull Map<String,String>" [value] => value.is_null(),
    "boolean Objects.nonNull Map<String,String>" [value] => !value.is_null(),
    "boolean Objects.nonNull Object" [value] => !value.is_null(),
    "boolean Objects.nonNull MessageExt" [value] => !value.is_null(),
    "boolean Objects.nonNull byte[]" [value] => !value.is_null(),
    "String String.valueOf SocketAddress" [value] => Value::Text(value.to_text()),
    "String Objects|String.toString|valueOf Object" [value] => Value::Text(value.to_text()),
    "String Objects.toString Object String" [value, default] => match value {
        Value::Null => default.clone(),
        _ => Value::Text(value.to_text()),
    },

    "int Math.abs int" [number] => number.int().wrapping_abs(),
    "long Math.abs long" [number] => number.long().wrapping_abs(),
    "double Math.abs double" [number] => number.double().abs(),
    "int Math|Integer.min int int" [left, right] => left.int().min(right.int()),
    "long Math|Long.min long long" [left, right] => left.long().min(right.long()),
    "double Math.min double double" [left, right] =>
        min_or_max(left.double(), right.double(), Ordering::Less),
    "int Math|Integer.max int int" [left, right] => left.int().max(right.int()),
    "long Math|Long.max long long" [left, right] => left.long().max(right.long()),
    "double Math.max double double" [left, right] =>
        min_or_max(left.double(), right.double(), Ordering::Greater),
    "int Math.floorMod int int" [dividend, divisor] =>
        floor_mod(dividend.long(), divisor.long())? as i32,
    "long Math.floorMod long long" [dividend, divisor] =>
        floor_mod(dividend.long(), divisor.long())?,
    "double Math.floor double" [number] => number.double().floor(),
    "double Math.ceil double" [number] => number.double().ceil(),
    "double Math.sqrt double" [number] => number.double().sqrt(),
    "double Math.pow double double" [base, exponent] => pow(base.double(), exponent.double()),
    "long Math.round double" [number] => round(number.double()),
    // Given an int or a long, Java calls the overload that takes a float.
    "int Math.round long" [number] => number.long() as f32 as i32,
}

fn number_format_exception(text: &Value) -> Fault {
    let quoted = text.excerpt(MAX_QUOTED_UNITS);
    Fault::thrown(
        "NumberFormatException",
        format!("For input string: \"{quoted}\""),
    )
}

/// `Integer.parseInt` and `Long.parseLong`
pub(super) fn parse_integer<T: TryFrom<i64>>(text: &Value, radix: i32) -> Result<T, Fault> {
    if !RADIXES.contains(&radix) {
        return Err(number_format_exception(text));
    }
    let units = text.text_or_empty().iter().copied();
    let ascii: String = units.map(characters::to_ascii_in_number).collect();
    let Ok(number) = i64::from_str_radix(&ascii, radix as u32) else {
        return Err(number_format_exception(text));
    };
    T::try_from(number).map_err(|_| number_format_exception(text))
}

/// `Double.parseDouble`
fn parse_double(text: &Value) -> Result<f64, Fault> {
    let signed = String::from_utf16_lossy(characters::trim(text.text()?));
    let unsigned = signed.strip_prefix(['+', '-']).unwrap_or(&signed);
    if unsigned.to_ascii_lowercase().starts_with("0x") && unsigned.contains(['p', 'P']) {
        return Err(Fault::Impossible(
            "a hexadecimal floating-point number cannot be parsed".into(),
        ));
    }
    parse_java_double(&signed).ok_or_else(|| number_format_exception(text))
}

/// The decimal forms that `Double.parseDouble` takes.
pub(crate) fn parse_java_double(text: &str) -> Option<f64> {
    let signed = text.trim_matches(|character| character <= ' ');
    let number = match signed.strip_prefix(['+', '-']).unwrap_or(signed) {
        "NaN" | "Infinity" => signed,
        // Rust would accept other spellings too, such as "inf".
        unsigned if unsigned.starts_with(char::is_alphabetic) => return None,
        _ => signed.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(signed),
    };
    number.parse().ok()
}

/// `Boolean.parseBoolean`
pub(super) fn parse_boolean(text: &Value) -> bool {
    String::from_utf16_lossy(text.text_or_empty()).eq_ignore_ascii_case("true")
}

/// `Double.compare`, by which all NaNs are equal, and greater than any number.
fn compare(left: f64, right: f64) -> Ordering {
    let canonical = |number: f64| {
        if number.is_nan() {
            f64::NAN.abs()
        } else {
            number
        }
    };
    canonical(left).total_cmp(&canonical(right))
}

/// `Math.min` for `Less` and `Math.max` for `Greater`. Unlike Rust's, they prefer NaN to a number.
fn min_or_max(left: f64, right: f64, wanted: Ordering) -> f64 {
    if left.is_nan() || (!right.is_nan() && compare(left, right) == wanted) {
        left
    } else {
        right
    }
}

/// `Math.floorMod`, whose result has the sign of the divisor.
fn floor_mod(dividend: i64, divisor: i64) -> Result<i64, Fault> {
    if divisor == 0 {
        return Err(Fault::division_by_zero());
    }
    let remainder = dividend.wrapping_rem(divisor);
    if remainder != 0 && (remainder < 0) != (divisor < 0) {
        Ok(remainder + divisor)
    } else {
        Ok(remainder)
    }
}

/// `Math.pow`, which gives NaN for 1 or -1 to a power that is not finite.
fn pow(base: f64, exponent: f64) -> f64 {
    if base.abs() == 1.0 && !exponent.is_finite() {
        return f64::NAN;
    }
    base.powf(exponent)
}

/// `Math.round`, which rounds a half up, whereas Rust rounds it away from zero.
fn round(number: f64) -> i64 {
    let floor = number.floor();
    if number - floor >= 0.5 {
        (floor + 1.0) as i64
    } else {
        floor as i64
    }
}
