//! Typed requests and replies: the traits, and the macros that declare each once for both ends.

use std::borrow::Cow;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::code::Refusal;
use crate::frame::{FieldWriter, Frame};
use retrorocket_fastjson::{self as json, Text};

pub trait Encode {
    fn write_fields(&self, _fields: &mut FieldWriter<'_>) {}
    fn write_body(&self, _out: &mut Vec<u8>) {}

    /// The remark of a successful reply.
    fn remark(&self) -> &str {
        ""
    }
}

pub trait Decode<'a>: Sized {
    fn decode(frame: &Frame<'a>) -> Result<Self, Refusal>;
}

pub trait Request: Encode {
    /// The code that we send.
    const CODE: i32;
    /// That code, and the others under which peers send the same request.
    const CODES: &'static [i32];
    /// Response codes other than success that still carry the reply.
    const OUTCOMES: &'static [i32];
    type Reply: Encode + for<'a> Decode<'a> + Send + 'static;
}

impl Encode for () {}

impl Decode<'_> for () {
    fn decode(_: &Frame<'_>) -> Result<Self, Refusal> {
        Ok(())
    }
}

/// A success that may come with a warning for the operator.
#[derive(Debug, Default)]
pub struct Caveat(pub Option<String>);

impl Encode for Caveat {
    fn remark(&self) -> &str {
        self.0.as_deref().unwrap_or_default()
    }
}

impl Decode<'_> for Caveat {
    fn decode(frame: &Frame<'_>) -> Result<Self, Refusal> {
        let remark = frame.remark.to_str();
        Ok(Self((!remark.is_empty()).then(|| remark.into())))
    }
}

impl Encode for Vec<u8> {
    fn write_body(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }
}

impl Decode<'_> for Vec<u8> {
    fn decode(frame: &Frame<'_>) -> Result<Self, Refusal> {
        Ok(frame.body.to_vec())
    }
}

impl Encode for &[u8] {
    #[inline]
    fn write_body(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }
}

impl<'a> Decode<'a> for &'a [u8] {
    #[inline]
    fn decode(frame: &Frame<'a>) -> Result<Self, Refusal> {
        Ok(frame.body)
    }
}

/// A body that may be absent.
impl<T: Encode> Encode for Option<T> {
    fn write_body(&self, out: &mut Vec<u8>) {
        if let Some(body) = self {
            body.write_body(out);
        }
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Option<T> {
    fn decode(frame: &Frame<'a>) -> Result<Self, Refusal> {
        (!frame.body.is_empty())
            .then(|| T::decode(frame))
            .transpose()
    }
}

/// Marks a type that travels as a JSON body.
pub trait JsonBody: Serialize + DeserializeOwned {}

impl<T: JsonBody> Encode for T {
    fn write_body(&self, out: &mut Vec<u8>) {
        json::write(self, out);
    }
}

impl<T: JsonBody> Decode<'_> for T {
    fn decode(frame: &Frame<'_>) -> Result<Self, Refusal> {
        json::from_slice(frame.body)
            .map_err(|error| Refusal::system(format!("the body is malformed: {error}")))
    }
}

/// The type of a header's field.
pub trait Field<'a>: Sized {
    fn parse(text: Text<'a>) -> Option<Self>;
    fn write(&self, name: &str, fields: &mut FieldWriter<'_>);

    /// The value of an absent field. A type without one makes its fields required.
    fn absent() -> Option<Self> {
        None
    }

    #[inline(always)]
    fn read(name: &str, text: Option<&Text<'a>>) -> Result<Self, Refusal> {
        let value = match text {
            Some(text) => Self::parse(*text),
            None => Self::absent(),
        };
        value.ok_or_else(|| bad_field(name, text))
    }
}

#[cold]
fn bad_field(name: &str, text: Option<&Text<'_>>) -> Refusal {
    Refusal::system(match text {
        None => format!("the field {name} is missing"),
        Some(text) => format!("the field {name} cannot be {:?}", text.to_str()),
    })
}

macro_rules! fields {
    ($($type:ty: |$text:ident| $parse:expr, $writer:ident |$value:ident| $bytes:expr;)*) => {$(
        impl<'a> Field<'a> for $type {
            #[inline]
            fn parse($text: Text<'a>) -> Option<Self> {
                $parse
            }

            #[inline(always)]
            fn write(&self, name: &str, fields: &mut FieldWriter<'_>) {
                let $value = self;
                fields.$writer(name, $bytes);
            }
        }
    )*};
}

/// A boolean that the C++ client writes as `1`. Other booleans are true only as `true`, as in Java.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NumericBool(pub bool);

/// An optional number that counts as absent if it cannot be read, as in 3.2.6. Clients in scripting
/// languages write `None` or `undefined` for one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LooseNumber<T>(pub Option<T>);

impl<T> From<T> for LooseNumber<T> {
    fn from(number: T) -> Self {
        Self(Some(number))
    }
}

// Each row says how a type is parsed, and which method of `FieldWriter` writes which bytes.
fields! {
    i32: |text| text.to_i64()?.try_into().ok(),
        plain |value| itoa::Buffer::new().format(*value).as_bytes();
    i64: |text| text.to_i64(),
        plain |value| itoa::Buffer::new().format(*value).as_bytes();
    bool: |text| Some(text.to_bytes().eq_ignore_ascii_case(b"true")),
        plain |value| if *value { b"true" } else { b"false" };
    NumericBool: |text| Some(NumericBool(text.raw() == b"1" || bool::parse(text)?)),
        plain |value| if value.0 { b"true" } else { b"false" };
    String: |text| Some(text.to_str().into_owned()), text |value| value.as_bytes();
    Cow<'a, str>: |text| Some(text.to_str()), text |value| value.as_bytes();
    Text<'a>: |text| Some(text), text |value| &value.to_bytes();
}

impl<'a, T: Field<'a>> Field<'a> for Option<T> {
    #[inline]
    fn parse(text: Text<'a>) -> Option<Self> {
        T::parse(text).map(Some)
    }

    #[inline]
    fn write(&self, name: &str, fields: &mut FieldWriter<'_>) {
        if let Some(value) = self {
            value.write(name, fields);
        }
    }

    fn absent() -> Option<Self> {
        Some(None)
    }
}

impl<'a, T: Field<'a>> Field<'a> for LooseNumber<T> {
    #[inline]
    fn parse(text: Text<'a>) -> Option<Self> {
        Some(Self(T::parse(text)))
    }

    #[inline]
    fn write(&self, name: &str, fields: &mut FieldWriter<'_>) {
        self.0.write(name, fields);
    }

    fn absent() -> Option<Self> {
        Some(Self(None))
    }
}

/// Declares requests and replies. Each is written
///
/// ```text
/// Name { field: Type = "wireName" | "olderName", } + Body => code | alias [outcomes] -> Reply;
/// ```
///
/// A reply ends before the `=>`. The first wire name is the one that is written, and the last is
/// the one that errors show.
macro_rules! messages {
    ($(
        $(#[$meta:meta])*
        $name:ident $(<$life:lifetime>)? {
            $(
                $(#[$field_meta:meta])*
                $field:ident: $type:ty = $wire:literal $(| $alias:literal)?
            ),* $(,)?
        } $(+ $body:ty)?
        $(=> $($code:literal)|+ $([$($outcome:expr),*])? -> $reply:ty)?;
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, Default)]
        pub struct $name $(<$life>)? {
            $($(#[$field_meta])* pub $field: $type,)*
            $(pub body: $body,)?
        }

        impl $(<$life>)? $crate::typed::Encode for $name $(<$life>)? {
            #[inline]
            fn write_fields(&self, _fields: &mut $crate::frame::FieldWriter<'_>) {
                $($crate::typed::Field::write(&self.$field, $wire, _fields);)*
            }

            $(#[inline]
            fn write_body(&self, out: &mut Vec<u8>) {
                <$body as $crate::typed::Encode>::write_body(&self.body, out);
            })?
        }

        impl<'a> $crate::typed::Decode<'a> for $name $(<$life>)? {
            #[inline]
            fn decode(frame: &$crate::frame::Frame<'a>) -> Result<Self, $crate::code::Refusal> {
                $(let mut $field = None;)*
                for (_key, _value) in &frame.fields {
                    $(if *_key == $wire.as_bytes() $(|| *_key == $alias.as_bytes())? {
                        $field = Some(_value);
                        continue;
                    })*
                }
                Ok(Self {
                    $($field: $crate::typed::Field::read([$($alias,)? $wire][0], $field)?,)*
                    $(body: <$body as $crate::typed::Decode>::decode(frame)?,)?
                })
            }
        }

        messages!(
            @request [$name $(<$life>)?] [$(<$life>)?]
            $([$($code),+] [$($($outcome),*)?] $reply)?
        );
    )*};
    (@request [$($name:tt)*] [$($generics:tt)*]) => {};
    (
        @request [$($name:tt)*] [$($generics:tt)*]
        [$($code:literal),+] [$($outcome:expr),*] $reply:ty
    ) => {
        impl $($generics)* $crate::typed::Request for $($name)* {
            const CODE: i32 = Self::CODES[0];
            const CODES: &'static [i32] = &[$($code),+];
            const OUTCOMES: &'static [i32] = &[$($outcome),*];
            type Reply = $reply;
        }
    };
}
pub(crate) use messages;

/// The name under which a request is declared, for reports.
pub fn name_of<R: Request>() -> &'static str {
    let path = std::any::type_name::<R>();
    let without_lifetime = path.split('<').next().unwrap_or(path);
    without_lifetime.rsplit("::").next().unwrap_or(path)
}
