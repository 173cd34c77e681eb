//! Reading Java's literals.

use crate::types::Type;
use crate::value::{Constant, Value};

const TEXT_BLOCK_QUOTES: &str = "\"\"\"";

/// The value of a parse node of this kind. There is none if the node is no literal of the subset,
/// or if Java would refuse it too. A decimal integer's text may start with a minus.
pub(crate) fn parse(kind: &str, text: &str) -> Option<Constant> {
    match kind {
        "true" => Some(Constant::new(true, Type::BOOLEAN)),
        "false" => Some(Constant::new(false, Type::BOOLEAN)),
        "null_literal" => Some(Constant::new(Value::Null, Type::Null)),
        "string_literal" if !text.starts_with(TEXT_BLOCK_QUOTES) => {
            Some(Constant::new(unquote(text)?.as_slice(), Type::String))
        }
        "character_literal" => match unquote(text)?[..] {
            [unit] => Some(Constant::new(Value::Char(unit), Type::CHAR)),
            _ => None,
        },
        "decimal_floating_point_literal" => double(text),
        _ if kind.ends_with("_integer_literal") => integer(text),
        _ => None,
    }
}

fn double(text: &str) -> Option<Constant> {
    let text = text.replace('_', "");
    let number: f64 = text.trim_end_matches(['d', 'D']).parse().ok()?;
    Some(Constant::new(number, Type::DOUBLE))
}

fn integer(text: &str) -> Option<Constant> {
    let text = text.replace('_', "").to_ascii_lowercase();
    let is_long = text.ends_with('l');
    let number = text.trim_end_matches('l');
    // A literal that is not decimal gives the bits of the number, its sign bit included.
    match split_radix(number) {
        Some((digits, radix)) if is_long => {
            let bits = u64::from_str_radix(digits, radix).ok()?;
            Some(Constant::new(bits as i64, Type::LONG))
        }
        Some((digits, radix)) => {
            let bits = u32::from_str_radix(digits, radix).ok()?;
            Some(Constant::new(bits as i32, Type::INT))
        }
        None if is_long => Some(Constant::new(number.parse::<i64>().ok()?, Type::LONG)),
        None => Some(Constant::new(number.parse::<i32>().ok()?, Type::INT)),
    }
}

/// The digits and the radix of a number that is not decimal.
fn split_radix(number: &str) -> Option<(&str, u32)> {
    for (prefix, radix) in [("0x", 16), ("0b", 2), ("0", 8)] {
        if let Some(digits) = number.strip_prefix(prefix)
            && !digits.is_empty()
        {
            return Some((digits, radix));
        }
    }
    None
}

/// The code units that a string or character literal stands for.
fn unquote(quoted: &str) -> Option<Vec<u16>> {
    let mut rest = quoted.get(1..quoted.len() - 1)?;
    let mut units = Vec::new();
    while let Some((plain, after_backslash)) = rest.split_once('\\') {
        let escape = read_escape(after_backslash)?;
        units.extend(plain.encode_utf16());
        units.push(escape.unit);
        rest = &after_backslash[escape.length..];
    }
    units.extend(rest.encode_utf16());
    Some(units)
}

struct Escape {
    unit: u16,
    /// How many bytes of source it takes after its backslash.
    length: usize,
}

fn read_escape(after_backslash: &str) -> Option<Escape> {
    let character = match after_backslash.bytes().next()? {
        b'u' => return read_unicode_escape(after_backslash),
        b'0'..=b'3' => return read_octal_escape(after_backslash, 3),
        b'4'..=b'7' => return read_octal_escape(after_backslash, 2),
        b'b' => b'\x08',
        b't' => b'\t',
        b'n' => b'\n',
        b'f' => b'\x0C',
        b'r' => b'\r',
        itself @ (b'"' | b'\'' | b'\\') => itself,
        _ => return None,
    };
    Some(Escape {
        unit: character.into(),
        length: 1,
    })
}

fn read_unicode_escape(after_backslash: &str) -> Option<Escape> {
    let length = "uXXXX".len();
    let unit = u16::from_str_radix(after_backslash.get(1..length)?, 16).ok()?;
    Some(Escape { unit, length })
}

/// An octal escape is at most `\377`, so its first digit decides how many it may have.
fn read_octal_escape(after_backslash: &str, max_digits: usize) -> Option<Escape> {
    let length = after_backslash
        .bytes()
        .take(max_digits)
        .take_while(|digit| matches!(digit, b'0'..=b'7'))
        .count();
    let unit = u16::from_str_radix(&after_backslash[..length], 8).ok()?;
    Some(Escape { unit, length })
}
