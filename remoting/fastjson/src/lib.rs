//! The JSON dialect of fastjson 1.2.3, in which map keys may be numbers or objects and types are
//! loose. It is for what Java reads or writes. Our own files and streams use `serde_json`.
//!
//! This crate is internal: its API may change in any release.
#![doc(hidden)]

mod de;
mod error;
pub mod lexer;
mod object;
mod ser;

pub use de::{from_file_content, from_slice};
pub use error::JsonError;
pub use lexer::Text;
pub use ser::{object_keys, to_vec, write};
