//! What consumers say about themselves, and how far they have come.
//!
//! An enum's variants are in Java's order, since the C++ client sends their positions. A later
//! version's value is written as one that 3.2.6 can parse, since the broker passes these values on
//! to its tools. An unknown value is refused if the broker would have to act on it.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use crate::ids::QueueOffset;
use crate::tags;
use crate::time::UnixMillis;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE", from = "String")]
pub enum Language {
    #[default]
    Java,
    Cpp,
    Dotnet,
    Python,
    Delphi,
    Erlang,
    Ruby,
    Other,
    Http,
}

impl Language {
    const BY_ORDINAL: [(Self, &str); 9] = [
        (Self::Java, "JAVA"),
        (Self::Cpp, "CPP"),
        (Self::Dotnet, "DOTNET"),
        (Self::Python, "PYTHON"),
        (Self::Delphi, "DELPHI"),
        (Self::Erlang, "ERLANG"),
        (Self::Ruby, "RUBY"),
        (Self::Other, "OTHER"),
        (Self::Http, "HTTP"),
    ];

    pub fn from_ordinal(ordinal: u8) -> Self {
        let known = Self::BY_ORDINAL.get(usize::from(ordinal));
        known.map_or(Self::Other, |(language, _)| *language)
    }

    /// Reads a name or an ordinal.
    pub fn from_text(text: &str) -> Self {
        if let Ok(ordinal) = text.parse() {
            return Self::from_ordinal(ordinal);
        }
        let known = Self::BY_ORDINAL.iter().find(|(_, name)| *name == text);
        known.map_or(Self::Other, |(language, _)| *language)
    }
}

impl From<String> for Language {
    fn from(text: String) -> Self {
        Self::from_text(&text)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConsumeType {
    #[serde(rename = "CONSUME_ACTIVELY")]
    Pull,
    #[default]
    #[serde(rename = "CONSUME_PASSIVELY", alias = "CONSUME_POP")]
    Push,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum MessageModel {
    Broadcasting,
    #[default]
    Clustering,
}

/// Where a group starts in a queue that it has no offset in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StartPolicy {
    #[default]
    #[serde(rename = "CONSUME_FROM_LAST_OFFSET")]
    Last,
    #[serde(rename = "CONSUME_FROM_LAST_OFFSET_AND_FROM_MIN_WHEN_BOOT_FIRST")]
    DeprecatedLastOrMin,
    #[serde(rename = "CONSUME_FROM_MIN_OFFSET")]
    DeprecatedMin,
    #[serde(rename = "CONSUME_FROM_MAX_OFFSET")]
    DeprecatedMax,
    #[serde(rename = "CONSUME_FROM_FIRST_OFFSET")]
    First,
    #[serde(rename = "CONSUME_FROM_TIMESTAMP")]
    Time,
    /// The Go client sends `UNKNOWN`. The client applies its policy itself.
    #[serde(rename(serialize = "CONSUME_FROM_LAST_OFFSET"), other)]
    Unknown,
}

impl StartPolicy {
    /// Java's clients take the deprecated policies for the last offset too.
    pub fn may_start_at_end(self) -> bool {
        !matches!(self, Self::First | Self::Time)
    }
}

/// The type of an expression over a message's properties.
pub const SQL92: &str = "SQL92";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Subscription {
    /// The expression is the name of a filter class.
    pub class_filter_mode: bool,
    pub code_set: Vec<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expression_type: Option<String>,
    /// The expression.
    pub sub_string: String,
    /// The client's time when it subscribed. The later version wins.
    #[serde(default = "version_of_now")]
    pub sub_version: i64,
    pub tags_set: Vec<String>,
    pub topic: String,
}

/// An earlier default would make every pull's version too new for the subscription.
fn version_of_now() -> i64 {
    UnixMillis::now().get()
}

impl Subscription {
    pub fn new(topic: &str, expression: &str, version: i64) -> Self {
        let tags_set: Vec<String> = tags::split(expression)
            .into_iter()
            .flatten()
            .map(String::from)
            .collect();
        Self {
            code_set: tags_set
                .iter()
                .map(|tag| tags::hash(tag.as_bytes()).into())
                .collect(),
            sub_string: if expression.is_empty() {
                "*"
            } else {
                expression
            }
            .into(),
            sub_version: version,
            tags_set,
            topic: topic.into(),
            ..Self::default()
        }
    }

    pub fn by_sql(topic: &str, expression: &str, version: i64) -> Self {
        Self {
            expression_type: Some(SQL92.into()),
            sub_string: expression.into(),
            sub_version: version,
            topic: topic.into(),
            ..Self::default()
        }
    }

    pub fn is_sql(&self) -> bool {
        self.expression_type.as_deref() == Some(SQL92)
    }
}

/// A heartbeat's word on one consumer group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumerData {
    pub consume_from_where: StartPolicy,
    pub consume_type: ConsumeType,
    pub group_name: String,
    pub message_model: MessageModel,
    pub subscription_data_set: Vec<Subscription>,
    pub unit_mode: bool,
}

/// Who is at the other end of a connection.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Connection {
    pub client_addr: String,
    pub client_id: String,
    pub language: Language,
    /// The ordinal of the client's release.
    pub version: i32,
}

type OffsetsByKey = BTreeMap<String, BTreeMap<i32, i64>>;

/// Consumer offsets as Java saves and sends them: by `topic@group`, then by queue id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OffsetTable {
    #[serde(deserialize_with = "resolve_references")]
    pub offset_table: OffsetsByKey,
}

/// For each delay level, the next message to deliver.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DelayOffsets {
    pub offset_table: BTreeMap<u32, QueueOffset>,
}

/// After an offset clone, Java writes `{"$ref":"$.offsetTable.T@G"}` in place of the copy.
fn resolve_references<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<OffsetsByKey, D::Error> {
    let raw = BTreeMap::<String, BTreeMap<String, String>>::deserialize(deserializer)?;
    let resolve = |entry: &BTreeMap<String, String>| -> Option<BTreeMap<i32, i64>> {
        let entry = match entry.get("$ref") {
            Some(path) => raw.get(path.strip_prefix("$.offsetTable.")?)?,
            None => entry,
        };
        let mut offsets = BTreeMap::new();
        for (queue_id, offset) in entry {
            offsets.insert(queue_id.parse().ok()?, offset.parse().ok()?);
        }
        Some(offsets)
    };
    let mut table = OffsetsByKey::new();
    for (key, entry) in &raw {
        let Some(offsets) = resolve(entry) else {
            return Err(D::Error::custom(format_args!(
                "the offsets of {key} are not numbers"
            )));
        };
        table.insert(key.clone(), offsets);
    }
    Ok(table)
}
