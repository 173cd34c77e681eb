//! A serde reader for the dialect. The wanted type decides how a value is read, as it does in
//! fastjson.

use serde::de::{self, DeserializeOwned, DeserializeSeed, Error, IntoDeserializer, Visitor};

use super::error::JsonError;
use super::lexer::Lexer;

/// A few bytes of input can stand for a large structure, so the number of items is bounded too.
const MAX_ITEMS: usize = 2_000_000;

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
    };
    let value = T::deserialize(&mut reader)?;
    reader.lexer.finish()?;
    Ok(value)
}

struct Reader<'a> {
    lexer: Lexer<'a>,
    items_left: usize,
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
        let truncated = || {
            text.to_str()
                .parse::<f64>()
                .ok()
                .filter(|float| float.abs() < 9e18)
                .map(|float| float as i64)
        };
        text.to_i64()
            .or_else(truncated)
            .ok_or_else(|| self.lexer.error("expected an integer"))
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
        visitor.visit_bool(matches!(
            self.lexer.value()?.unwrap_or_default().raw(),
            b"true" | b"1"
        ))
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
        _fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, JsonError> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &str,
        _variants: &[&str],
        visitor: V,
    ) -> Result<V::Value, JsonError> {
        visitor.visit_enum(
            self.lexer
                .value()?
                .unwrap_or_default()
                .to_str()
                .into_deserializer(),
        )
    }

    read_as!(deserialize_i64: deserialize_i8 deserialize_i16 deserialize_i32);
    read_as!(deserialize_i64: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    read_as!(deserialize_f64: deserialize_f32);

    serde::forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct newtype_struct tuple tuple_struct
        identifier ignored_any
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
