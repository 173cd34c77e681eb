//! Topic and group names: the reserved ones, and the rule for the rest.

pub const TEMPLATE_TOPIC: &str = "TBW102";
pub const SCHEDULE_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
pub const OFFSET_MOVED_TOPIC: &str = "OFFSET_MOVED_EVENT";
pub const RETRY_PREFIX: &str = "%RETRY%";
pub const DEAD_LETTER_PREFIX: &str = "%DLQ%";
pub const TOOLS_GROUP: &str = "TOOLS_CONSUMER";
pub const ORDER_NAMESPACE: &str = "ORDER_TOPIC_CONFIG";
pub const MAX_TOPIC_BYTES: usize = 127;
pub const MAX_GROUP_BYTES: usize = 255;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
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

pub fn check_topic(name: &str) -> Result<(), NameError> {
    check("topic", name, MAX_TOPIC_BYTES)
}

pub fn check_group(name: &str) -> Result<(), NameError> {
    check("group", name, MAX_GROUP_BYTES)
}

fn check(kind: &'static str, name: &str, limit: usize) -> Result<(), NameError> {
    if !(1..=limit).contains(&name.len()) {
        return Err(NameError::Length {
            kind,
            length: name.len(),
            limit,
        });
    }
    if !name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"%|_-".contains(&byte))
    {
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
