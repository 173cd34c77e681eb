//! What one account may do.

use foldhash::HashMap;
use retrorocket_message::names::{DEAD_LETTER_PREFIX, RETRY_PREFIX, holds_waiting_messages};

use super::address_pattern::AddressPattern;
use super::definition::Definition;
use crate::credentials::{Credentials, Secret};
use crate::settings::SettingValue;

/// Keys and secrets have at least this many characters, as in Apache.
const MIN_CHARACTERS: usize = 7;
const MAX_BYTES: usize = 255;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug)]
    struct Permission: u8 {
        const PUB = 1;
        const SUB = 2;
    }
}

/// What a request needs of its account. A retry topic always stands for its group.
#[derive(Clone, Copy, Debug)]
pub enum Demand<'a> {
    Publish(&'a str),
    Subscribe(&'a str),
    /// Any permission on a topic.
    Use(&'a str),
    /// Taking part in a consumer group.
    Join(&'a str),
    Administer,
}

/// Why a request is refused. Applications search their logs for these texts, which are Apache's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("No accessKey is configured")]
    NoKey,
    #[error("No acl config for {0}")]
    UnknownKey(String),
    #[error("Check signature failed for accessKey={0}")]
    WrongSignature(String),
    #[error("Need admin permission for this request, but accessKey={0} is not")]
    NotAdmin(String),
    #[error("No permission for {kind}:{name}")]
    ByEntry { kind: &'static str, name: String },
    #[error("No default permission for {kind}:{name}")]
    ByDefault { kind: &'static str, name: String },
    #[error("this is for the cluster's servers; see clusterSecretFile and replicationAllowList")]
    NotAServer,
    #[error(
        "a name server takes no change on a signature alone; use Retrorocket's mqadmin, or a host \
         in globalWhiteRemoteAddresses"
    )]
    NotProved,
    #[error("this host is on a white list, so the rights of accessKey={0} would not limit it")]
    WhiteHost(String),
}

/// An entry replaces the default.
struct Permissions {
    kind: &'static str,
    default: Permission,
    by_name: HashMap<String, Permission>,
}

impl Permissions {
    #[inline]
    fn require(&self, name: &str, any_of: Permission) -> Result<(), Denial> {
        let entry = self.by_name.get(name);
        if entry.unwrap_or(&self.default).intersects(any_of) {
            return Ok(());
        }
        let kind = self.kind;
        let name = shortened(name);
        Err(match entry {
            Some(_) => Denial::ByEntry { kind, name },
            None => Denial::ByDefault { kind, name },
        })
    }
}

/// A peer's text is repeated and kept only up to the length of a real name.
pub(super) fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_BYTES)].into()
}

pub struct Account {
    pub credentials: Credentials,
    pub definition: Definition,
    pub is_admin: bool,
    pub(super) white_address: AddressPattern,
    topics: Permissions,
    groups: Permissions,
}

impl Account {
    /// The error and the warnings name the account, and never its secret.
    pub fn new(definition: Definition, warnings: &mut Vec<String>) -> Result<Self, String> {
        let key = checked("accessKey", &definition.access_key)?.to_owned();
        // YAML joins a line that is indented too far to the one above, and that may be the secret's.
        if key.contains(char::is_whitespace) {
            return Err(
                "an accessKey holds a blank, or the line after it is indented too far".into(),
            );
        }
        let mut own_warnings = Vec::new();
        let named = |text: String| format!("account {key}: {text}");
        let account = Self::read(&key, definition, &mut own_warnings).map_err(named)?;
        warnings.extend(own_warnings.into_iter().map(named));
        Ok(account)
    }

    fn read(key: &str, definition: Definition, warnings: &mut Vec<String>) -> Result<Self, String> {
        let secret = Secret::new(checked("secretKey", &definition.secret_key)?);
        let admin = definition.admin.as_deref().unwrap_or("false");
        let is_admin =
            bool::parse(admin).map_err(|expected| format!("admin must be {expected}"))?;
        let white_address = definition.white_remote_address.as_deref();
        let white_address = white_address.unwrap_or_default().trim();
        if !white_address.is_empty() {
            warnings.push(format!(
                "whoever names this key from {white_address} may do anything, with no signature, \
                 since whiteRemoteAddress is a bypass and not a restriction"
            ));
        }
        if definition.unknown_keys.contains_key("<<") {
            return Err("YAML's merge key << is not read; write the keys out".into());
        }
        warnings.extend(definition.unknown_keys.keys().map(|key| unknown_key(key)));

        let mut topics = Permissions {
            kind: "topic",
            default: read_default(&definition.default_topic_perm, warnings),
            by_name: read_entries(&definition.topic_perms, warnings)?,
        };
        let mut groups = Permissions {
            kind: "group",
            default: read_default(&definition.default_group_perm, warnings),
            by_name: read_entries(&definition.group_perms, warnings)?,
        };
        let retry_topics = topics
            .by_name
            .extract_if(|topic, _| topic.starts_with(RETRY_PREFIX));
        for (topic, permission) in retry_topics {
            let group = topic[RETRY_PREFIX.len()..].into();
            groups.by_name.entry(group).or_insert(permission);
        }
        Ok(Self {
            credentials: Credentials::new(key, secret),
            is_admin,
            white_address: AddressPattern::parse(white_address)?,
            topics,
            groups,
            definition,
        })
    }

    pub fn key(&self) -> &str {
        &self.credentials.access_key
    }

    /// An admin may do everything.
    #[inline]
    pub fn require(&self, demand: Demand<'_>) -> Result<(), Denial> {
        match demand {
            _ if self.is_admin => Ok(()),
            Demand::Publish(topic) => self.require_on_topic(topic, Permission::PUB),
            Demand::Subscribe(topic) => self.require_on_topic(topic, Permission::SUB),
            Demand::Use(topic) => self.require_on_topic(topic, Permission::all()),
            Demand::Join(group) => self.groups.require(group, Permission::SUB),
            Demand::Administer => Err(Denial::NotAdmin(self.key().into())),
        }
    }

    #[inline]
    fn require_on_topic(&self, topic: &str, any_of: Permission) -> Result<(), Denial> {
        if let Some(group) = topic.strip_prefix(RETRY_PREFIX) {
            return self.groups.require(group, Permission::SUB);
        }
        // The delayed and timed messages of every topic wait there.
        if holds_waiting_messages(topic) {
            return Err(Denial::NotAdmin(self.key().into()));
        }
        self.topics.require(topic, any_of)?;
        // Dead letters come from any topic, so a default alone does not open them.
        match topic.strip_prefix(DEAD_LETTER_PREFIX) {
            Some(group) if !self.topics.by_name.contains_key(topic) => {
                self.groups.require(group, Permission::SUB)
            }
            _ => Ok(()),
        }
    }
}

/// A key with other characters than letters may be a mistyped line that holds a secret.
pub(super) fn unknown_key(key: &str) -> String {
    let is_word = key.chars().all(char::is_alphabetic);
    let shown = if is_word { key } else { Secret::HIDDEN };
    format!("the key {shown} is unknown, and ignored")
}

fn checked<'a>(name: &str, value: &'a Option<String>) -> Result<&'a str, String> {
    let text = value.as_deref().unwrap_or_default();
    if text.chars().count() < MIN_CHARACTERS || text.len() > MAX_BYTES {
        return Err(format!(
            "{name} must have {MIN_CHARACTERS} to {MAX_BYTES} characters"
        ));
    }
    Ok(text)
}

fn read_permission(word: &str, warnings: &mut Vec<String>) -> Permission {
    match word.trim() {
        "PUB" => Permission::PUB,
        "SUB" => Permission::SUB,
        "PUB|SUB" | "SUB|PUB" => Permission::all(),
        "DENY" | "" => Permission::empty(),
        other => {
            warnings.push(format!(
                "{other:?} is none of PUB, SUB, PUB|SUB and DENY, so it means DENY"
            ));
            Permission::empty()
        }
    }
}

fn read_default(word: &Option<String>, warnings: &mut Vec<String>) -> Permission {
    read_permission(word.as_deref().unwrap_or_default(), warnings)
}

fn read_entries(
    entries: &Option<Vec<String>>,
    warnings: &mut Vec<String>,
) -> Result<HashMap<String, Permission>, String> {
    let mut by_name = HashMap::default();
    for entry in entries.iter().flatten() {
        let (name, word) = entry
            .split_once('=')
            .ok_or_else(|| format!("{entry:?} is not written like Orders=PUB|SUB"))?;
        if name.contains('*') {
            warnings.push(format!("{name:?} matches nothing, since names are exact"));
        }
        let permission = read_permission(word, warnings);
        if by_name.insert(name.trim().into(), permission).is_some() {
            warnings.push(format!("{name} has two entries, and the last one wins"));
        }
    }
    Ok(by_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn account(lines: &str) -> Account {
        let text = format!("accessKey: orders-app\nsecretKey: 01234567012\n{lines}");
        Account::new(serde_norway::from_str(&text).unwrap(), &mut Vec::new()).unwrap()
    }

    #[test]
    fn a_secret_of_digits_stays_text() {
        assert_eq!(account("").credentials.secret().reveal(), "01234567012");
    }

    #[test]
    fn an_entry_replaces_the_default() {
        let account = account("defaultTopicPerm: PUB|SUB\ntopicPerms: [Wages=DENY, News=SUB]");
        assert!(account.require(Demand::Publish("Other")).is_ok());
        assert!(account.require(Demand::Use("News")).is_ok());
        assert!(account.require(Demand::Publish("News")).is_err());
        assert!(account.require(Demand::Use("Wages")).is_err());
    }

    #[test]
    fn a_retry_topic_stands_for_its_group() {
        let account = account("defaultTopicPerm: PUB|SUB\ngroupPerms: [billing=SUB]");
        assert!(account.require(Demand::Publish("%RETRY%billing")).is_ok());
        let denial = account.require(Demand::Subscribe("%RETRY%wages"));
        assert_eq!(
            denial.unwrap_err().to_string(),
            "No default permission for group:wages"
        );
    }

    #[test]
    fn no_default_opens_the_delayed_messages_of_all_topics() {
        let account = account("defaultTopicPerm: PUB|SUB");
        for waiting in ["SCHEDULE_TOPIC_XXXX", "retrorocket.timers"] {
            assert!(account.require(Demand::Subscribe(waiting)).is_err());
        }
    }

    #[test]
    fn a_default_opens_only_the_dead_letters_of_the_accounts_own_groups() {
        let account = account(
            "defaultTopicPerm: SUB\ngroupPerms: [billing=SUB]\ntopicPerms: ['%DLQ%audit=SUB']",
        );
        assert!(account.require(Demand::Subscribe("%DLQ%billing")).is_ok());
        assert!(account.require(Demand::Subscribe("%DLQ%audit")).is_ok());
        assert!(account.require(Demand::Subscribe("%DLQ%wages")).is_err());
    }
}
