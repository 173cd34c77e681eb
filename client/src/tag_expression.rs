//! What a subscription wants from its topic: `*` for everything, or tags joined by `||`.

use retrorocket_message::tags;

use crate::error::Error;
use crate::received::Received;

pub(crate) const EVERYTHING: &str = "*";

/// Checks an application's expression, and returns it as it is sent to brokers.
pub(crate) fn check(expression: &str) -> Result<String, Error> {
    let expression = match expression.trim() {
        "" => EVERYTHING,
        trimmed => trimmed,
    };
    if let Some(tags) = tags::split(expression) {
        let tags: Vec<&str> = tags.collect();
        if tags.is_empty() || tags.contains(&EVERYTHING) {
            return Err(Error::invalid(format!(
                "{expression:?} is neither * nor tags joined by ||"
            )));
        }
    }
    Ok(expression.into())
}

pub(crate) fn matches(expression: &str, message: &Received) -> bool {
    match tags::split(expression) {
        Some(mut tags) => tags.any(|tag| message.tag() == Some(tag)),
        None => true,
    }
}
