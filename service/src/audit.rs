//! The log lines about operators' changes and about refusals. They are written whatever `logLevel`
//! is.

use std::fmt::Display;
use std::net::SocketAddr;

use serde::Serialize;
use serde_json::Value;

use crate::accounts::Account;

/// The target of these events.
pub const TARGET: &str = "audit";

/// Who has made a change.
#[derive(Clone, Copy)]
pub enum Author<'a> {
    Caller {
        address: SocketAddr,
        account: Option<&'a str>,
    },
    /// Somebody has edited a file.
    File,
}

/// Logs who has changed what, with both values as JSON. What does not exist is `null`. Nothing is
/// logged if the values are equal.
pub fn log_change(by: Author<'_>, what: impl Display, old: impl Serialize, new: impl Serialize) {
    let old = serde_json::to_value(old).unwrap_or(Value::Null);
    let new = serde_json::to_value(new).unwrap_or(Value::Null);
    if old == new {
        return;
    }
    let what = what.to_string();
    match by {
        Author::Caller { address, account } => {
            tracing::info!(target: TARGET, by = %address, account, what, %old, %new, "audit");
        }
        Author::File => tracing::info!(target: TARGET, by = %"file", what, %old, %new, "audit"),
    }
}

/// Of a secret, the log says only that it has changed.
pub fn log_account_change(by: Author<'_>, key: &str, old: Option<&Account>, new: Option<&Account>) {
    let shown = |account: &Account| account.definition.without_secret();
    let what = format_args!("account {key}");
    log_change(by, what, old.map(shown), new.map(shown));
    if let (Some(old), Some(new)) = (old, new)
        && old.credentials.secret() != new.credentials.secret()
    {
        log_change(by, format_args!("secret of account {key}"), "old", "new");
    }
}
