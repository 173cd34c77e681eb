//! A topic's attributes, which tools from 5.0 on set and show. The broker only keeps them.

use std::collections::BTreeMap;

/// These promise another way of storing messages, so they are refused.
const NOT_OFFERED: [(&str, &str); 2] =
    [("cleanup.policy", "COMPACTION"), ("queue.type", "BatchCQ")];
const MAX_CHANGES_BYTES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum AttributeError {
    #[error("{0:?} is neither +name=value nor -name")]
    Syntax(String),
    #[error("the attributes may be {MAX_CHANGES_BYTES} bytes long")]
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
        if text.len() > MAX_CHANGES_BYTES {
            return Err(AttributeError::TooLong);
        }
        let mut changes = BTreeMap::new();
        for item in text.split_terminator(',').map(str::trim) {
            if let Some(name) = item.strip_prefix('-') {
                changes.insert(name.into(), None);
                continue;
            }
            let Some(setting) = item.strip_prefix('+').and_then(|rest| rest.split_once('=')) else {
                return Err(AttributeError::Syntax(item.into()));
            };
            if NOT_OFFERED.contains(&setting) {
                return Err(AttributeError::NotOffered(item[1..].into()));
            }
            let (name, value) = setting;
            changes.insert(name.into(), Some(value.into()));
        }
        Ok(Self(changes))
    }

    pub(crate) fn apply(self, attributes: &mut BTreeMap<String, String>) {
        for (name, value) in self.0 {
            match value {
                Some(value) => attributes.insert(name, value),
                None => attributes.remove(&name),
            };
        }
    }
}
