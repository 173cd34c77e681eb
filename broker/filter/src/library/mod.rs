//! All that a filter can call. Nothing here reaches beyond the message.

/// `"Result Class.name Parameter..." => body`. With `#` for the dot it is an instance method, whose first argument
/// is the receiver. A name may be several joined by `|`, and a last parameter that ends in `*` may repeat.
macro_rules! methods {
    (|$machine:ident, $arguments:ident| $($signature:literal => $body:expr,)*) => {
        pub(super) const METHODS: &[(&str, super::Native)] = &[$(($signature, |$machine, $arguments| {
            _ = (&$machine, &$arguments);
            Ok(Value::from($body))
        }),)*];
    };
}

mod message;
mod numbers;
mod text;

pub(crate) use message::{body_byte, body_length, charset};
pub(crate) use text::concatenate;

use crate::Fault;
use crate::interpreter::Machine;
use crate::types::Type;
use crate::value::Value;

pub(crate) type Native = fn(&mut Machine<'_>, &[Value]) -> Result<Value, Fault>;

/// The overloads of `Class.name` or `Class#name`, as they take `count` arguments besides a receiver.
pub(crate) fn overloads(
    class: &str,
    separator: char,
    name: &str,
    count: usize,
) -> Vec<(Vec<Type>, (Type, Native))> {
    let read = |(signature, native): &(&str, Native)| {
        let mut words = signature.split(' ');
        let (result, (classes, names)) = (words.next()?, words.next()?.split_once(separator)?);
        if classes.split('|').all(|known| known != class)
            || names.split('|').all(|known| known != name)
        {
            return None;
        }
        let mut parameters: Vec<Type> = words
            .filter_map(|word| Type::named(word.trim_end_matches('*')))
            .collect();
        if signature.ends_with('*') {
            parameters.resize(count.max(parameters.len()), *parameters.last()?);
        }
        Some((parameters, (Type::named(result)?, *native)))
    };
    [message::METHODS, numbers::METHODS, text::METHODS]
        .into_iter()
        .flatten()
        .filter_map(read)
        .collect()
}

pub(crate) fn constant(class: &str, name: &str) -> Option<(Value, Type)> {
    Some(match (class, name) {
        ("Integer", "MAX_VALUE") => (i32::MAX.into(), Type::INT),
        ("Integer", "MIN_VALUE") => (i32::MIN.into(), Type::INT),
        ("Long", "MAX_VALUE") => (i64::MAX.into(), Type::LONG),
        ("Long", "MIN_VALUE") => (i64::MIN.into(), Type::LONG),
        ("Double", "MAX_VALUE") => (f64::MAX.into(), Type::DOUBLE),
        ("Math", "PI") => (std::f64::consts::PI.into(), Type::DOUBLE),
        ("Boolean", "TRUE" | "FALSE") => ((name == "TRUE").into(), Type::named(class)?),
        ("Locale", "ROOT" | "ENGLISH" | "US" | "CHINA" | "CHINESE") => {
            (Value::Opaque, Type::Locale)
        }
        ("MessageConst", "PROPERTY_TAGS" | "PROPERTY_KEYS") => {
            (name.trim_start_matches("PROPERTY_").into(), Type::String)
        }
        ("StringUtils", "EMPTY") => ("".into(), Type::String),
        _ => return None,
    })
}
