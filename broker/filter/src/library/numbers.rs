//! The boxes, `Math` and `Objects`.

use std::cmp::Ordering;

use super::text::trimmed;
use crate::Fault;
use crate::value::{Value, thrown};

/// The zero of each script whose digits Java 8 parses.
const ZEROS: [u16; 35] = [
    0x30, 0x660, 0x6F0, 0x7C0, 0x966, 0x9E6, 0xA66, 0xAE6, 0xB66, 0xBE6, 0xC66, 0xCE6, 0xD66,
    0xE50, 0xED0, 0xF20, 0x1040, 0x1090, 0x17E0, 0x1810, 0x1946, 0x19D0, 0x1A80, 0x1A90, 0x1B50,
    0x1BB0, 0x1C40, 0x1C50, 0xA620, 0xA8D0, 0xA900, 0xA9D0, 0xAA50, 0xABF0, 0xFF10,
];

methods! { |machine, it|
    "int Integer.parseInt String" => parse_integer::<i32>(&it[0], 10)?,
    "int Integer.parseInt String int" => parse_integer::<i32>(&it[0], it[1].int())?,
    "Integer Integer.valueOf|new String" => parse_integer::<i32>(&it[0], 10)?,
    "Integer Integer.valueOf|new int" => it[0].clone(),
    "long Long.parseLong String" => parse_integer::<i64>(&it[0], 10)?,
    "long Long.parseLong String int" => parse_integer::<i64>(&it[0], it[1].int())?,
    "Long Long.valueOf|new String" => parse_integer::<i64>(&it[0], 10)?,
    "Long Long.valueOf|new long" => it[0].clone(),
    "double Double.parseDouble String" => parse_double(&it[0])?,
    "Double Double.valueOf|new String" => parse_double(&it[0])?,
    "Double Double.valueOf|new double" => it[0].clone(),
    "boolean Boolean.parseBoolean String" => parse_boolean(&it[0]),
    "Boolean Boolean.valueOf|new String" => parse_boolean(&it[0]),
    "Boolean Boolean.valueOf|new boolean" => it[0].clone(),
    "String Integer.toString int" => Value::Text(it[0].to_text()),
    "String Long.toString long" => Value::Text(it[0].to_text()),
    "int Integer.compare int int" => it[0].long().cmp(&it[1].long()),
    "int Long.compare long long" => it[0].long().cmp(&it[1].long()),
    "int Double.compare double double" => order(it[0].double(), it[1].double()),
    "int Integer#compareTo int" => it[0].long().cmp(&it[1].long()),
    "int Double#compareTo double" => order(it[0].double(), it[1].double()),
    "int Long#compareTo long" => it[0].long().cmp(&it[1].long()),
    "int Integer|Long|Double#intValue" => it[0].int(),
    "long Integer|Long|Double#longValue" => it[0].long(),
    "double Integer|Long|Double#doubleValue" => it[0].double(),
    "boolean Boolean#booleanValue" => it[0].is_true(),
    "int Integer#hashCode" => it[0].int(),
    "int Long#hashCode" => (it[0].long() ^ it[0].long() >> 32) as i32,
    "boolean Double.isNaN double" => it[0].double().is_nan(),
    "boolean Character.isDigit char" => digit(it[0].int() as u16).is_some(),
    "boolean String|Integer|Long|Double|Boolean|Character#equals Object" => it[0].equals(&it[1]),
    "String String|Integer|Long|Double|Boolean|Character|SocketAddress#toString" => Value::Text(it[0].to_text()),

    "boolean Objects.equals Object Object" => it[0].equals(&it[1]),
    "boolean Objects.isNull Object" => it[0].is_null(),
    "boolean Objects.isNull MessageExt" => it[0].is_null(),
    "boolean Objects.isNull byte[]" => it[0].is_null(),
    "boolean Objects.isNull Map<String,String>" => it[0].is_null(),
    "boolean Objects.nonNull Map<String,String>" => !it[0].is_null(),
    "String String.valueOf SocketAddress" => Value::Text(it[0].to_text()),
    "boolean Objects.nonNull Object" => !it[0].is_null(),
    "boolean Objects.nonNull MessageExt" => !it[0].is_null(),
    "boolean Objects.nonNull byte[]" => !it[0].is_null(),
    "String Objects|String.toString|valueOf Object" => Value::Text(it[0].to_text()),
    "String Objects.toString Object String" => if it[0].is_null() { it[1].clone() } else { Value::Text(it[0].to_text()) },

    "int Math.abs int" => it[0].int().wrapping_abs(),
    "long Math.abs long" => it[0].long().wrapping_abs(),
    "double Math.abs double" => it[0].double().abs(),
    "int Math|Integer.min int int" => it[0].int().min(it[1].int()),
    "long Math|Long.min long long" => it[0].long().min(it[1].long()),
    "double Math.min double double" => extreme(it, Ordering::Less),
    "int Math|Integer.max int int" => it[0].int().max(it[1].int()),
    "long Math|Long.max long long" => it[0].long().max(it[1].long()),
    "double Math.max double double" => extreme(it, Ordering::Greater),
    "int Math.floorMod int int" => floor_mod(it)? as i32,
    "long Math.floorMod long long" => floor_mod(it)?,
    "double Math.floor double" => it[0].double().floor(),
    "double Math.ceil double" => it[0].double().ceil(),
    "double Math.sqrt double" => it[0].double().sqrt(),
    "double Math.pow double double" => match (it[0].double(), it[1].double()) {
        (base, exponent) if base.abs() == 1.0 && !exponent.is_finite() => f64::NAN,
        (base, exponent) => base.powf(exponent),
    },
    "long Math.round double" => {
        let floor = it[0].double().floor();
        (floor + f64::from(it[0].double() - floor >= 0.5)) as i64
    },
    // Java takes the overload for a float.
    "int Math.round long" => it[0].long() as f32 as i32,
}

pub(super) fn digit(unit: u16) -> Option<u8> {
    ZEROS
        .iter()
        .find_map(|zero| unit.checked_sub(*zero).filter(|digit| *digit < 10))
        .map(|digit| digit as u8)
}

fn bad_number(text: &Value) -> Fault {
    let text = text.to_text();
    thrown(
        "NumberFormatException",
        format!(
            "For input string: \"{}\"",
            String::from_utf16_lossy(&text[..text.len().min(100)])
        ),
    )
}

pub(super) fn parse_integer<T: TryFrom<i64>>(text: &Value, radix: i32) -> Result<T, Fault> {
    let to_ascii = |unit: &u16| match *unit {
        ..0x80 => *unit as u8 as char,
        0xFF21..=0xFF3A | 0xFF41..=0xFF5A => (*unit - 0xFEE0) as u8 as char,
        _ => digit(*unit).map_or('?', |digit| (b'0' + digit).into()),
    };
    let ascii: String = text.text_or_empty().iter().map(to_ascii).collect();
    let number = (2..=36)
        .contains(&radix)
        .then(|| i64::from_str_radix(&ascii, radix as u32).ok())
        .flatten();
    number
        .and_then(|number| number.try_into().ok())
        .ok_or_else(|| bad_number(text))
}

fn parse_double(text: &Value) -> Result<f64, Fault> {
    let whole = String::from_utf16_lossy(trimmed(text.text()?));
    let unsigned = whole.strip_prefix(['+', '-']).unwrap_or(&whole);
    if unsigned.to_ascii_lowercase().starts_with("0x") && unsigned.contains(['p', 'P']) {
        return Err(Fault::Impossible(
            "a hexadecimal floating-point number cannot be parsed".into(),
        ));
    }
    let number = match unsigned {
        "NaN" | "Infinity" => whole.parse().ok(),
        _ if unsigned.starts_with(char::is_alphabetic) => None,
        _ => whole
            .strip_suffix(['d', 'D', 'f', 'F'])
            .unwrap_or(&whole)
            .parse()
            .ok(),
    };
    number.ok_or_else(|| bad_number(text))
}

pub(super) fn parse_boolean(text: &Value) -> bool {
    String::from_utf16_lossy(text.text_or_empty()).eq_ignore_ascii_case("true")
}

/// Every NaN is the same, and the largest.
fn order(left: f64, right: f64) -> Ordering {
    let canonical = |number: f64| {
        if number.is_nan() {
            f64::NAN.abs()
        } else {
            number
        }
    };
    canonical(left).total_cmp(&canonical(right))
}

fn extreme(sides: &[Value], wanted: Ordering) -> f64 {
    let (left, right) = (sides[0].double(), sides[1].double());
    if left.is_nan() || (!right.is_nan() && order(left, right) == wanted) {
        left
    } else {
        right
    }
}

fn floor_mod(sides: &[Value]) -> Result<i64, Fault> {
    let divisor = Some(sides[1].long())
        .filter(|it| *it != 0)
        .ok_or_else(|| thrown("ArithmeticException", "/ by zero"))?;
    let rest = sides[0].long().wrapping_rem(divisor);
    Ok(if rest != 0 && (rest < 0) != (divisor < 0) {
        rest + divisor
    } else {
        rest
    })
}
