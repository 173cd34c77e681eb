//! A message's properties string: `name 01 value 02`, repeated. It stays bytes, since Java wrote it
//! in any charset.

use crate::record::MAX_PROPERTIES_BYTES;

pub const TAGS: &[u8] = b"TAGS";
pub const KEYS: &[u8] = b"KEYS";
pub const WAIT: &[u8] = b"WAIT";
pub const DELAY: &[u8] = b"DELAY";
pub const UNIQUE_KEY: &[u8] = b"UNIQ_KEY";
pub const REAL_TOPIC: &[u8] = b"REAL_TOPIC";
pub const REAL_QUEUE_ID: &[u8] = b"REAL_QID";
pub const RETRY_TOPIC: &[u8] = b"RETRY_TOPIC";
pub const ORIGIN_MESSAGE_ID: &[u8] = b"ORIGIN_MESSAGE_ID";
pub const TRANSACTIONAL: &[u8] = b"TRAN_MSG";
pub const PRODUCER_GROUP: &[u8] = b"PGROUP";
pub const REGION: &[u8] = b"MSG_REGION";
pub const CHECK_IMMUNITY_SECONDS: &[u8] = b"CHECK_IMMUNITY_TIME_IN_SECONDS";
pub const TIMER_DELAY_SECONDS: &[u8] = b"TIMER_DELAY_SEC";
pub const TIMER_DELAY_MILLIS: &[u8] = b"TIMER_DELAY_MS";
pub const TIMER_DELIVER_MILLIS: &[u8] = b"TIMER_DELIVER_MS";
/// The ONS client's name for [`TIMER_DELIVER_MILLIS`].
pub const START_DELIVER_TIME: &[u8] = b"__STARTDELIVERTIME";
/// The broker sets this and the next two: when a timed message is due, was stored and was delivered.
pub const TIMER_DUE: &[u8] = b"TIMER_OUT_MS";
pub const TIMER_STORED: &[u8] = b"TIMER_ENQUEUE_MS";
pub const TIMER_DELIVERED: &[u8] = b"TIMER_DEQUEUE_MS";
pub const CORRELATION_ID: &[u8] = b"CORRELATION_ID";
pub const REPLY_TO_CLIENT: &[u8] = b"REPLY_TO_CLIENT";
/// How many milliseconds a requester waits.
pub const REQUEST_TIMEOUT: &[u8] = b"TTL";
pub const CLUSTER: &[u8] = b"CLUSTER";
pub const MESSAGE_TYPE: &[u8] = b"MSG_TYPE";
/// Apache's proxy keeps these four fields of a gRPC message as properties.
pub const MESSAGE_GROUP: &[u8] = b"__SHARDINGKEY";
pub const BORN_HOST: &[u8] = b"__BORNHOST";
pub const BORN_TIME: &[u8] = b"BORN_TIMESTAMP";
pub const TRACE_CONTEXT: &[u8] = b"TRACE_CONTEXT";
pub const REPLY_PUSHED: &[u8] = b"PUSH_REPLY_TIME";

const NAME_END: u8 = 1;
const VALUE_END: u8 = 2;

/// The names and values that Java would keep. It loses a property whose value is empty or holds a
/// separator.
#[inline]
pub fn pairs(properties: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut rest = properties;
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            if let Some(pair) = take_pair(&mut rest) {
                return Some(pair);
            }
        }
        None
    })
}

/// Takes one property, which is none if Java would lose it.
#[inline]
fn take_pair<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let name_end = next_separator(rest);
    if let (name, [NAME_END, after_name @ ..]) = rest.split_at(name_end)
        && let (value @ [_, ..], [VALUE_END, after @ ..]) =
            after_name.split_at(next_separator(after_name))
    {
        *rest = after;
        return Some((name, value));
    }
    let length = rest.iter().take_while(|&&byte| byte != VALUE_END).count();
    let item = &rest[..length];
    *rest = rest.get(length + 1..).unwrap_or_default();
    split_unusual_pair(item)
}

/// The index of the first separator of either kind, or else the length.
#[inline]
fn next_separator(bytes: &[u8]) -> usize {
    let is_separator = |byte: &u8| matches!(*byte, NAME_END | VALUE_END);
    bytes.iter().position(is_separator).unwrap_or(bytes.len())
}

fn split_unusual_pair(mut item: &[u8]) -> Option<(&[u8], &[u8])> {
    while let [rest @ .., NAME_END] = item {
        item = rest;
    }
    let separator = item.iter().position(|&byte| byte == NAME_END)?;
    let name = &item[..separator];
    let value = &item[separator + 1..];
    (!value.contains(&NAME_END)).then_some((name, value))
}

/// The last duplicate wins.
pub fn get<'a>(properties: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let (_, value) = pairs(properties)
        .filter(|(found, _)| *found == name)
        .last()?;
    Some(value)
}

pub fn get_str<'a>(properties: &'a [u8], name: &[u8]) -> Option<&'a str> {
    std::str::from_utf8(get(properties, name)?).ok()
}

pub fn push(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    out.extend_from_slice(name);
    out.push(NAME_END);
    out.extend_from_slice(value);
    out.push(VALUE_END);
}

/// Adds a property that is not there yet, unless they would be longer than `max_bytes` with it.
pub fn add_if_absent(properties: &mut Vec<u8>, name: &[u8], value: &[u8], max_bytes: usize) {
    const SEPARATORS: usize = 3;
    let length = properties.len() + name.len() + value.len() + SEPARATORS;
    if length > max_bytes.min(MAX_PROPERTIES_BYTES) || get(properties, name).is_some() {
        return;
    }
    if properties.last().is_some_and(|last| *last != VALUE_END) {
        properties.push(VALUE_END);
    }
    push(properties, name, value);
}

/// A copy of `properties` in which each of `changes`, a name and a value, replaces its namesake.
pub fn with(properties: &[u8], changes: &[(&[u8], &[u8])]) -> Vec<u8> {
    let mut changed = Vec::with_capacity(properties.len());
    for (name, value) in pairs(properties) {
        if changes.iter().all(|(replaced, _)| *replaced != name) {
            push(&mut changed, name, value);
        }
    }
    for (name, value) in changes {
        push(&mut changed, name, value);
    }
    changed
}

/// A copy of `properties` that lacks some names.
pub fn without(properties: &[u8], removed: &[&[u8]]) -> Vec<u8> {
    let mut changed = Vec::with_capacity(properties.len());
    for (name, value) in pairs(properties) {
        if !removed.contains(&name) {
            push(&mut changed, name, value);
        }
    }
    changed
}

/// The properties by which the store finds a message: its tag, its keys and its time.
#[derive(Default)]
pub struct Labels<'a> {
    pub tag: &'a [u8],
    keys: &'a [u8],
    pub unique_key: &'a [u8],
    pub due_time: &'a [u8],
}

impl<'a> Labels<'a> {
    #[inline]
    pub fn of(properties: &'a [u8]) -> Self {
        let mut labels = Self::default();
        for (name, value) in pairs(properties) {
            labels.take(name, value);
        }
        labels
    }

    /// Keeps the value if the name is a label's, and returns whether it is.
    #[inline]
    pub fn take(&mut self, name: &[u8], value: &'a [u8]) -> bool {
        match name {
            TAGS => self.tag = value,
            KEYS => self.keys = value,
            UNIQUE_KEY => self.unique_key = value,
            TIMER_DUE => self.due_time = value,
            _ => return false,
        }
        true
    }

    #[inline]
    pub fn keys(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let keys = self.keys.split(|&byte| byte == b' ');
        keys.chain([self.unique_key]).filter(|key| !key.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ODD: &[u8] = b"a\x01\x02b\x01x\x01y\x02\x01v\x02c\x011\x02c\x012\x01";

    #[test]
    fn pairs_that_java_loses_are_left_out() {
        let expected: [(&[u8], &[u8]); 3] = [(b"", b"v"), (b"c", b"1"), (b"c", b"2")];
        assert_eq!(Vec::from_iter(pairs(ODD)), expected);
    }

    #[test]
    fn the_last_duplicate_wins() {
        assert_eq!(get_str(ODD, b"c"), Some("2"));
    }

    #[test]
    fn a_change_replaces_or_removes_only_its_name() {
        let properties = b"a\x011\x02b\x012";
        assert_eq!(without(properties, &[b"a"]), b"b\x012\x02");
        assert_eq!(with(properties, &[(b"a", b"3")]), b"b\x012\x02a\x013\x02");
    }

    #[test]
    fn the_short_cut_agrees_with_the_general_rule_on_every_short_string() {
        const ALPHABET: [u8; 3] = [b'x', NAME_END, VALUE_END];
        for number in 0..3_usize.pow(8) {
            let digits = (0..8).map(|place| ALPHABET[number / 3_usize.pow(place) % 3]);
            let properties = Vec::from_iter(digits);
            let items = properties.split(|&byte| byte == VALUE_END);
            let expected = Vec::from_iter(items.filter_map(split_unusual_pair));
            assert_eq!(Vec::from_iter(pairs(&properties)), expected);
        }
    }
}
