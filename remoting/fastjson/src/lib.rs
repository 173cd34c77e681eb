//! The JSON dialect of fastjson 1.2.3: map keys may be numbers or objects, and types are loose.

mod de;
pub mod lexer;
mod ser;

pub use de::from_slice;
pub use lexer::Text;
pub use ser::write;
pub use ser::{object_keys, to_vec};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct JsonError(Box<str>);

impl serde::de::Error for JsonError {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self(message.to_string().into())
    }
}
