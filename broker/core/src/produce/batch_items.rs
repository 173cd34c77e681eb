//! The messages in the body of a batch send.

use bytes::Buf;
use retrorocket_message::properties;

/// An item starts with its length, a magic number and a checksum, which the original ignores too.
const IGNORED_HEAD_BYTES: usize = 12;

pub(super) struct BatchItem<'a> {
    pub(super) flag: i32,
    pub(super) body: &'a [u8],
    properties: &'a [u8],
}

impl<'a> BatchItem<'a> {
    /// Takes the item that `input` starts with. Returns none if that is cut short.
    pub(super) fn take(input: &mut &'a [u8]) -> Option<Self> {
        input.split_off(..IGNORED_HEAD_BYTES)?;
        let flag = input.try_get_i32().ok()?;
        let body_length = input.try_get_u32().ok()?;
        let body = input.split_off(..body_length as usize)?;
        let properties_length = input.try_get_u16().ok()?;
        let properties = input.split_off(..usize::from(properties_length))?;
        Some(Self {
            flag,
            body,
            properties,
        })
    }

    /// Writes the item's own properties, and those of the whole batch that it does not override.
    /// The batch's unique key is left out, since it would not be unique.
    pub(super) fn merge_properties(&self, of_batch: &[u8], out: &mut Vec<u8>) {
        for (name, value) in properties::pairs(self.properties) {
            properties::push(out, name, value);
        }
        for (name, value) in properties::pairs(of_batch) {
            if name != properties::UNIQUE_KEY && properties::get(self.properties, name).is_none() {
                properties::push(out, name, value);
            }
        }
    }
}
