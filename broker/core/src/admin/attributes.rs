//! A topic's attributes, which tools from 5.0 on set and show. Only `message.type` has an effect, on gRPC.

use std::collections::BTreeMap;

/// These promise another way of storing messages, so they are refused.
const NOT_OFFERED: [(&str, &str); 2] =
    [("cleanup.policy", "COMPACTION"), ("queue.type", "BatchCQ")];
/// For the names and values of one topic together.
const MAX_BYTES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum AttributeError {
    #[error("{0:?} is neither +name=value nor -name")]
    Syntax(String),
    #[error("a topic's attributes may be {MAX_BYTES} bytes long")]
    TooLong,
    #[error("Retrorocket does not offer topics with {0}")]
    NotOffered(String),
}

/// Each name with its new value, or with none if it is to go.
#[derive(Default)]
pub struct AttributeChanges(BTreeMap<String, Option<String>>);

impl AttributeChanges {
    /// Reads a list such as `+message.type=FIFO,-reserve.time`.
    pub fn parse(text: &str) -> Result<Self, AttributeError> {
        let mut changes = Self::default();
        for item in text.split_terminator(',').map(str::trim) {
            match item.split_once('=') {
                Some((signed_name, value)) => changes.add(signed_name, value)?,
                None if item.starts_with('-') => changes.add(item, "")?,
                None => return Err(AttributeError::Syntax(item.into())),
            }
        }
        Ok(changes)
    }

    /// Reads a map in which each name comes after its sign.
    pub fn from_map(map: &BTreeMap<String, String>) -> Result<Self, AttributeError> {
        let mut changes = Self::default();
        for (signed_name, value) in map {
            changes.add(signed_name, value)?;
        }
        Ok(changes)
    }

    fn add(&mut self, signed_name: &str, value: &str) -> Result<(), AttributeError> {
        let (name, new_value) = match signed_name.split_at_checked(1) {
            Some(("+", name)) if !name.is_empty() => (name, Some(value.into())),
            Some(("-", name)) if !name.is_empty() => (name, None),
            _ => return Err(AttributeError::Syntax(signed_name.into())),
        };
        let is_this = |(refused_name, refused_value): &(&str, &str)| {
            name == *refused_name && value.eq_ignore_ascii_case(refused_value)
        };
        if NOT_OFFERED.iter().any(is_this) {
            return Err(AttributeError::NotOffered(format!("{name}={value}")));
        }
        // Each change takes at least a byte, so this ends a huge list early.
        if self.0.len() >= MAX_BYTES {
            return Err(AttributeError::TooLong);
        }
        self.0.insert(name.into(), new_value);
        Ok(())
    }

    pub(crate) fn apply(
        self,
        mut attributes: BTreeMap<String, String>,
    ) -> Result<BTreeMap<String, String>, AttributeError> {
        for (name, value) in self.0 {
            match value {
                Some(value) => attributes.insert(name, value),
                None => attributes.remove(&name),
            };
        }
        let lengths = attributes
            .iter()
            .map(|(name, value)| name.len() + value.len());
        if lengths.sum::<usize>() > MAX_BYTES {
            return Err(AttributeError::TooLong);
        }
        Ok(attributes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(
        text: &str,
        to: BTreeMap<String, String>,
    ) -> Result<BTreeMap<String, String>, AttributeError> {
        AttributeChanges::parse(text)?.apply(to)
    }

    #[test]
    fn the_limit_is_on_all_attributes_of_a_topic_together() {
        let half = "x".repeat(MAX_BYTES / 2);
        let first = apply(&format!("+a={half}"), BTreeMap::new()).unwrap();
        let second = apply(&format!("+b={half}"), first);
        assert!(matches!(second, Err(AttributeError::TooLong)));
    }

    #[test]
    fn a_nameless_attribute_and_compaction_in_any_case_are_refused() {
        for text in ["+=x", "-", "+a", "a=1", "+cleanup.policy=compaction"] {
            assert!(AttributeChanges::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_value_in_a_map_is_only_a_value() {
        let map = BTreeMap::from([("+a".into(), "1,+b=2".into())]);
        let changes = AttributeChanges::from_map(&map).unwrap();
        assert_eq!(changes.apply(BTreeMap::new()).unwrap()["a"], "1,+b=2");
    }
}
