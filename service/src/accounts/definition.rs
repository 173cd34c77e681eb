//! An account as an operator writes it, in a file or in a command.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::credentials::Secret;

/// Every value is text, so that a secret of digits is not read as a number.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Definition {
    pub access_key: Option<String>,
    pub secret_key: Option<String>,
    pub white_remote_address: Option<String>,
    pub admin: Option<String>,
    pub default_topic_perm: Option<String>,
    pub default_group_perm: Option<String>,
    /// Each is written like `Orders=PUB|SUB`.
    pub topic_perms: Option<Vec<String>>,
    pub group_perms: Option<Vec<String>>,
    #[serde(flatten, skip_serializing)]
    pub unknown_keys: BTreeMap<String, IgnoredAny>,
}

impl Definition {
    /// What `change` leaves out stays as it is.
    pub fn changed_by(self, change: Self) -> Self {
        // A console shows the hidden secret, and sends it back with the other fields.
        let secret_key = change.secret_key.filter(|secret| secret != Secret::HIDDEN);
        Self {
            access_key: change.access_key.or(self.access_key),
            secret_key: secret_key.or(self.secret_key),
            white_remote_address: change.white_remote_address.or(self.white_remote_address),
            admin: change.admin.or(self.admin),
            default_topic_perm: change.default_topic_perm.or(self.default_topic_perm),
            default_group_perm: change.default_group_perm.or(self.default_group_perm),
            topic_perms: change.topic_perms.or(self.topic_perms),
            group_perms: change.group_perms.or(self.group_perms),
            unknown_keys: BTreeMap::new(),
        }
    }

    /// A copy that may be shown.
    pub fn without_secret(&self) -> Self {
        Self {
            secret_key: Some(Secret::HIDDEN.into()),
            ..self.clone()
        }
    }
}

impl fmt::Debug for Definition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.access_key.fmt(out)
    }
}
