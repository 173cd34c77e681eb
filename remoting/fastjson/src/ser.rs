//! Writing the dialect: compact standard JSON in pure ASCII, plus maps whose keys are objects.
//!
//! ASCII, because Java takes a metadata file with one multi-byte character for a missing file.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::{Serialize, Serializer};

pub fn to_vec<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut out = Vec::new();
    write(value, &mut out);
    out
}

pub fn write<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) {
    value
        .serialize(&mut serde_json::Serializer::with_formatter(out, Dialect))
        .expect("our types have only string, integer and `object_keys` map keys");
}

/// For `serialize_with`. No body has a byte array, so bytes stand for text that is already
/// rendered.
pub fn object_keys<K: Serialize, V: Serialize, S: Serializer>(
    map: &BTreeMap<K, V>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut text = vec![b'{'];
    for (key, value) in map {
        if text.len() > 1 {
            text.push(b',');
        }
        write(key, &mut text);
        text.push(b':');
        write(value, &mut text);
    }
    text.push(b'}');
    serializer.serialize_bytes(&text)
}

struct Dialect;

impl serde_json::ser::Formatter for Dialect {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        fragment: &str,
    ) -> io::Result<()> {
        if fragment.is_ascii() {
            return out.write_all(fragment.as_bytes());
        }
        fragment.encode_utf16().try_for_each(|unit| match unit {
            0..0x80 => out.write_all(&[unit as u8]),
            _ => write!(out, "\\u{unit:04x}"),
        })
    }

    fn write_byte_array<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        rendered: &[u8],
    ) -> io::Result<()> {
        out.write_all(rendered)
    }
}
