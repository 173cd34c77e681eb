//! A serde reader for the dialect. The wanted type decides how a value is read, as it does in
//! fastjson.

use serde::de::{self, DeserializeOwned, DeserializeSeed, Error, IntoDeserializer, Visitor};

use super::error::JsonError;
use super::lexer::Lexer;
use super::object::{self, FoundField};

/// A few bytes of input can stand for a large structure, so the number of items is bounded too.
const MAX_ITEMS: usize = 2_000_000;
/// Following a `$ref` reads the document again, so this bounds the time and memory that they take.
const MAX_REREAD_BYTES: usize = 8 << 20;

pub fn from_slice<T: DeserializeOwned>(input: &[u8]) -> Result<T, JsonError> {
    read(input, MAX_ITEMS)
}

/// Reads one of the server's own files, which may be as large as Java has let it grow.
pub fn from_file_content<T: DeserializeOwned>(input: &[u8]) -> Result<T, JsonError> {
    read(input, usize::MAX)
}

fn read<T: DeserializeOwned>(input: &[u8], max_items: usize) -> Result<T, JsonError> {
    let mut reader = Reader {
        lexer: Lexer::new(input),
        items_left: max_items,
        reread_bytes: 0,
    };
    let value = T::deserialize(&mut reader)?;
    reader.lexer.finish()?;
    Ok(value)
}

struct Reader<'a> {
    lexer: Lexer<'a>,
    items_left: usize,
    reread_bytes: usize,
}

impl<'a> Reader<'a> {
    fn float(&mut self) -> Result<f64, JsonError> {
        let Some(text) = self.lexer.value()? else {
            return Ok(0.0);
        };
        text.to_str()
            .parse()
            .map_err(|_| self.lexer.error("expected a number"))
    }

    fn integer(&mut self) -> Result<i64, JsonError> {
        let Some(text) = self.lexer.value()? else {
            return Ok(0);
        };
        text.to_truncated()
            .ok_or_else(|| self.lexer.error("expected an integer"))
    }

    /// Of bare numbers only 1 is true.
    fn boolean(&mut self) -> Result<bool, JsonError> {
        let is_number = matches!(self.lexer.peek(), Some(b'0'..=b'9' | b'-'));
        if is_number {
            return Ok(self.integer()? == 1);
        }
        let text = self.lexer.value()?.unwrap_or_default();
        match &text.to_bytes().to_ascii_lowercase()[..] {
            b"true" | b"1" => Ok(true),
            b"false" | b"0" => Ok(false),
            _ => Err(self.lexer.error("expected true or false")),
        }
    }

    /// Steps over an object, and returns where the values of these fields are.
    fn find_fields(&mut self, names: &'static [&str]) -> Result<Vec<FoundField>, JsonError> {
        let scanned = object::scan(&mut self.lexer, names)?;
        let Some(path) = scanned.reference else {
            return Ok(scanned.fields);
        };
        let mut target = self.lexer.rewound();
        object::follow(&mut target, &path.to_str())?;
        let copied = object::scan(&mut target, names)?;
        self.reread_bytes += target.position();
        if copied.reference.is_some() || self.reread_bytes > MAX_REREAD_BYTES {
            return Err(self.lexer.error("too many `$ref`s"));
        }
        Ok(copied.fields)
    }

    /// Null reads as an empty collection.
    fn items(&mut self, opening: u8, closing: u8) -> Result<Items<'_, 'a>, JsonError> {
        let done = self.lexer.eat_null();
        if !done {
            self.lexer.open(opening)?;
        }
        Ok(Items {
            reader: self,
            closing,
            done,
        })
    }
}

macro_rules! read_as {
    ($target:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, JsonError> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Reader<'de> {
    type Error = JsonError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, JsonError> {
        visitor.visit_str(&self.lexer.value()?.unwrap_or_default().to_str())
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, JsonError> {
        visitor.visit_bool(self.boolean()?)
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, JsonError> {
        visitor.visit_i64(self.integer()?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, JsonError> {
        visitor.visit_f64(self.float()?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, JsonError> {
        if self.lexer.eat_null() {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, JsonError> {
        visitor.visit_seq(self.items(b'[', b']')?)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, JsonError> {
        visitor.visit_map(self.items(b'{', b'}')?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &str,
        names: &'static [&str],
        visitor: V,
    ) -> Result<V::Value, JsonError> {
        let found = self.find_fields(names)?;
        let end = self.lexer.position();
        let value = visitor.visit_map(Fields {
            reader: self,
            found: found.into_iter(),
        })?;
        self.lexer.seek(end);
        Ok(value)
    }

    /// A number is the variant's position, so variants must be declared in Java's order.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &str,
        variants: &[&str],
        visitor: V,
    ) -> Result<V::Value, JsonError> {
        let text = self.lexer.value()?.unwrap_or_default().to_str();
        if let Ok(ordinal) = text.parse::<u32>() {
            return visitor.visit_enum(ordinal.into_deserializer());
        }
        let name = object::position_of(text.as_bytes(), variants).map_or(&*text, |at| variants[at]);
        visitor.visit_enum(name.into_deserializer())
    }

    read_as!(deserialize_i64: deserialize_i8 deserialize_i16 deserialize_i32);
    read_as!(deserialize_i64: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    read_as!(deserialize_f64: deserialize_f32);

    serde::forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct newtype_struct tuple tuple_struct
        identifier ignored_any
    }
}

/// A struct's fields, each once and under its declared name.
struct Fields<'r, 'a> {
    reader: &'r mut Reader<'a>,
    found: std::vec::IntoIter<FoundField>,
}

impl<'de> de::MapAccess<'de> for Fields<'_, 'de> {
    type Error = JsonError;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, JsonError> {
        let Some(field) = self.found.next() else {
            return Ok(None);
        };
        self.reader.lexer.seek(field.value_at);
        seed.deserialize(field.name.into_deserializer()).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, JsonError> {
        seed.deserialize(&mut *self.reader)
    }
}

struct Items<'r, 'a> {
    reader: &'r mut Reader<'a>,
    closing: u8,
    done: bool,
}

impl<'de> de::SeqAccess<'de> for Items<'_, 'de> {
    type Error = JsonError;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, JsonError> {
        self.done = self.done || !self.reader.lexer.has_next(self.closing);
        if self.done {
            return Ok(None);
        }
        if self.reader.items_left == 0 {
            return Err(JsonError::custom(format_args!(
                "more than {MAX_ITEMS} items"
            )));
        }
        self.reader.items_left -= 1;
        seed.deserialize(&mut *self.reader).map(Some)
    }
}

impl<'de> de::MapAccess<'de> for Items<'_, 'de> {
    type Error = JsonError;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, JsonError> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, JsonError> {
        self.reader.lexer.expect(b':')?;
        seed.deserialize(&mut *self.reader)
    }
}
