//! Topic and group names: the reserved ones, and the rule for the rest.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A send to an unknown topic names this one as the template for creating it.
pub const TEMPLATE_TOPIC: &str = "TBW102";
/// Holds delayed messages until they are due, in one queue for each level.
pub const SCHEDULE_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
/// Holds timed messages until they are due. No client can create a topic with a dot in its name.
pub const TIMER_TOPIC: &str = "retrorocket.timers";
pub const OFFSET_MOVED_TOPIC: &str = "OFFSET_MOVED_EVENT";
pub const RETRY_PREFIX: &str = "%RETRY%";
pub const DEAD_LETTER_PREFIX: &str = "%DLQ%";
pub const SELF_TEST_TOPIC: &str = "SELF_TEST_TOPIC";
/// The group under which mqadmin reads messages.
pub const TOOLS_GROUP: &str = "TOOLS_CONSUMER";
pub const BUILT_IN_GROUPS: [&str; 3] = [TOOLS_GROUP, "FILTERSRV_CONSUMER", "SELF_TEST_C_GROUP"];
/// The part of a name server's key-value table that lists order topics.
pub const ORDER_NAMESPACE: &str = "ORDER_TOPIC_CONFIG";
pub const MAX_TOPIC_BYTES: usize = 127;
pub const MAX_GROUP_BYTES: usize = 255;
pub const MAX_CLIENT_ID_BYTES: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("the {kind} name is {length} bytes long; the range is 1 to {limit}")]
    Length {
        kind: &'static str,
        length: usize,
        limit: usize,
    },
    #[error("the {kind} name {name:?} may hold only letters, digits and % | _ -")]
    Characters { kind: &'static str, name: String },
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $check:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            /// Checks a name that a peer wants to bring into being.
            pub fn new(name: &str) -> Result<Self, NameError> {
                $check(name)?;
                Ok(Self(name.into()))
            }

            /// Takes a name that already exists. Java checked none, so it may break the rule.
            pub fn existing(name: &str) -> Self {
                Self(name.into())
            }
        }

        impl Deref for $name {
            type Target = str;

            #[inline]
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            #[inline]
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }
    };
}

name! {
    /// A topic's name as tables keep it. Clones share the text, and lookups take a `&str`.
    TopicName, check_topic
}

name! {
    /// A consumer group's name as tables keep it. Clones share the text, and lookups take a `&str`.
    GroupName, check_group
}

pub fn check_topic(name: &str) -> Result<(), NameError> {
    check("topic", name, MAX_TOPIC_BYTES)
}

pub fn check_group(name: &str) -> Result<(), NameError> {
    check("group", name, MAX_GROUP_BYTES)
}

/// No file or table is named after a producer group, so only its length is limited.
#[inline]
pub fn check_producer_group(name: &[u8]) -> Result<(), NameError> {
    if name.len() > MAX_GROUP_BYTES {
        return Err(NameError::Length {
            kind: "producer group",
            length: name.len(),
            limit: MAX_GROUP_BYTES,
        });
    }
    Ok(())
}

fn check(kind: &'static str, name: &str, limit: usize) -> Result<(), NameError> {
    if !(1..=limit).contains(&name.len()) {
        return Err(NameError::Length {
            kind,
            length: name.len(),
            limit,
        });
    }
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"%|_-".contains(&byte);
    if !name.bytes().all(is_allowed) {
        return Err(NameError::Characters {
            kind,
            name: name.into(),
        });
    }
    Ok(())
}

pub fn retry_topic(group: &str) -> String {
    format!("{RETRY_PREFIX}{group}")
}

pub fn dead_letter_topic(group: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{group}")
}

/// Where the replies to requests are sent.
pub fn reply_topic(cluster: &str) -> String {
    format!("{cluster}_REPLY_TOPIC")
}

/// Whether the messages of every topic wait in this one. No table lists such a topic.
#[inline]
pub fn holds_waiting_messages(topic: &str) -> bool {
    topic == SCHEDULE_TOPIC || topic == TIMER_TOPIC
}
