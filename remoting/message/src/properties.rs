//! A message's properties string: `name 01 value 02`, repeated. It stays bytes, since Java wrote it in any charset.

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

const NAME_END: u8 = 1;
const VALUE_END: u8 = 2;

/// The pairs that Java would keep: one with an empty value, or a separator inside its value, is lost.
#[inline]
pub fn pairs(properties: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    properties
        .split(|&byte| byte == VALUE_END)
        .filter_map(|mut item| {
            while let [rest @ .., NAME_END] = item {
                item = rest;
            }
            let (name, rest) = item.split_at(item.iter().position(|&byte| byte == NAME_END)?);
            rest[1..]
                .iter()
                .all(|&byte| byte != NAME_END)
                .then_some((name, &rest[1..]))
        })
}

/// The last duplicate wins.
pub fn get<'a>(properties: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    pairs(properties)
        .filter(|pair| pair.0 == name)
        .last()
        .map(|pair| pair.1)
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

/// Writes `properties` with each change applied; a change without a value removes the name.
pub fn write_changed(out: &mut Vec<u8>, properties: &[u8], changes: &[(&[u8], Option<&[u8]>)]) {
    let kept = pairs(properties).filter(|(name, _)| changes.iter().all(|change| change.0 != *name));
    let added = changes
        .iter()
        .filter_map(|&(name, value)| Some((name, value?)));
    kept.chain(added)
        .for_each(|(name, value)| push(out, name, value));
}

/// The properties that the store files a message under.
#[derive(Default)]
pub struct Labels<'a> {
    pub tag: &'a [u8],
    keys: &'a [u8],
    unique_key: &'a [u8],
}

impl<'a> Labels<'a> {
    #[inline]
    pub fn of(properties: &'a [u8]) -> Self {
        let mut labels = Self::default();
        pairs(properties).for_each(|(name, value)| _ = labels.note(name, value));
        labels
    }

    /// Takes the pair if it is a label.
    #[inline]
    pub fn note(&mut self, name: &[u8], value: &'a [u8]) -> bool {
        match name {
            TAGS => self.tag = value,
            KEYS => self.keys = value,
            UNIQUE_KEY => self.unique_key = value,
            _ => return false,
        }
        true
    }

    #[inline]
    pub fn keys(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.keys
            .split(|&byte| byte == b' ')
            .chain([self.unique_key])
            .filter(|key| !key.is_empty())
    }
}

#[test]
fn parsing_follows_java() {
    let text = b"a\x01\x02b\x01x\x01y\x02\x01v\x02c\x011\x02c\x012\x01";
    assert_eq!(
        Vec::from_iter(pairs(text)),
        [(&b""[..], &b"v"[..]), (b"c", b"1"), (b"c", b"2")]
    );
    assert_eq!(get(text, b"c"), Some(&b"2"[..]));
    let mut changed = Vec::new();
    write_changed(
        &mut changed,
        b"a\x011\x02b\x012",
        &[(b"a", None), (b"c", Some(b"3"))],
    );
    assert_eq!(changed, b"b\x012\x02c\x013\x02");
}
