//! All that a filter can call. Nothing here reaches beyond the message.

pub(crate) mod body;
mod characters;
pub(crate) mod intrinsics;
mod message;
mod method;
pub(crate) mod numbers;
pub(crate) mod patterns;
mod text;

pub(crate) use method::{Call, CallKind, LibraryMethod};

use crate::overload::Overload;
use crate::types::{Scalar, Type};
use crate::value::{Constant, Value};

const TABLES: [&[method::Row]; 4] = [
    message::METHODS,
    numbers::METHODS,
    patterns::METHODS,
    text::METHODS,
];

/// The library methods that a call could mean.
pub(crate) fn overloads(call: &Call<'_>) -> Vec<Overload<LibraryMethod>> {
    TABLES
        .into_iter()
        .flatten()
        .filter_map(|row| row.overload_for(call))
        .collect()
}

/// The value of a library class's static field.
pub(crate) fn constant(class: &str, name: &str) -> Option<Constant> {
    Some(match (class, name) {
        ("Integer", "MAX_VALUE") => Constant::new(i32::MAX, Type::INT),
        ("Integer", "MIN_VALUE") => Constant::new(i32::MIN, Type::INT),
        ("Long", "MAX_VALUE") => Constant::new(i64::MAX, Type::LONG),
        ("Long", "MIN_VALUE") => Constant::new(i64::MIN, Type::LONG),
        ("Double", "MAX_VALUE") => Constant::new(f64::MAX, Type::DOUBLE),
        ("Math", "PI") => Constant::new(std::f64::consts::PI, Type::DOUBLE),
        ("Boolean", "TRUE") => Constant::new(true, Type::Boxed(Scalar::Boolean)),
        ("Boolean", "FALSE") => Constant::new(false, Type::Boxed(Scalar::Boolean)),
        ("Locale", "ROOT" | "ENGLISH" | "US" | "CHINA" | "CHINESE") => {
            Constant::new(Value::Opaque, Type::Locale)
        }
        ("MessageConst", "PROPERTY_TAGS") => Constant::new("TAGS", Type::String),
        ("MessageConst", "PROPERTY_KEYS") => Constant::new("KEYS", Type::String),
        ("Pattern", "CASE_INSENSITIVE") => Constant::new(patterns::CASE_INSENSITIVE, Type::INT),
        ("Pattern", "DOTALL") => Constant::new(patterns::DOTALL, Type::INT),
        ("StringUtils", "EMPTY") => Constant::new("", Type::String),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use retrorocket_message::record::{Draft, Record};

    use super::*;
    use crate::budget::Budget;
    use crate::environment::Environment;

    #[test]
    fn every_method_takes_as_many_arguments_as_its_signature_lists() {
        let mut bytes = Vec::new();
        let draft = Draft::new(
            "T",
            "127.0.0.1:1".parse().unwrap(),
            Default::default(),
            b"body",
        );
        draft.write(b"", &mut bytes).unwrap();
        let record = Record::parse(&bytes).unwrap();
        let mut budget = Budget::FULL;
        let mut environment = Environment::new(&record, "group", &mut budget);

        for row in TABLES.into_iter().flatten() {
            let parameters = row.signature.split(' ').skip(2).count();
            let receivers = usize::from(row.signature.contains('#'));
            let arguments = vec![Value::Null; receivers + parameters];
            // Null may well throw, but only a wrong number of arguments panics.
            _ = (row.native)(&mut environment, &arguments);
        }
    }
}
