//! Frames: a length, a header in JSON or binary form, and an opaque body.

mod read;
mod signature;
mod version;
mod write;

pub use read::{FrameError, Front, front, head_length, take_frame};
use smallvec::SmallVec;
pub use version::{FIRST_WITH_SQL, LAST_3_X, VERSION, version_name};
pub use write::{FieldWriter, ReplyTo, write_request, write_signed_request};

use retrorocket_fastjson::Text;
use retrorocket_message::consumer::Language;

/// The longest frame that clients from 3.5.8 on may send.
pub const MAX_FRAME_BYTES: usize = 16 << 20;

const RESPONSE: i32 = 1;
const ONE_WAY: i32 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Json,
    Binary,
}

/// A frame whose text and body are borrowed from the buffer it was read into.
#[derive(Debug, Default)]
pub struct Frame<'a> {
    pub code: i32,
    pub opaque: i32,
    pub version: i32,
    pub language: Language,
    pub encoding: Encoding,
    pub remark: Text<'a>,
    pub fields: SmallVec<[(&'a [u8], Text<'a>); 14]>,
    pub body: &'a [u8],
    /// The whole frame.
    pub bytes: &'a [u8],
    flag: i32,
}

impl<'a> Frame<'a> {
    pub fn is_response(&self) -> bool {
        self.flag & RESPONSE != 0
    }

    pub fn is_one_way(&self) -> bool {
        self.flag & ONE_WAY != 0
    }

    pub fn field(&self, name: &str) -> Option<Text<'a>> {
        self.fields
            .iter()
            .rev()
            .find(|(key, _)| *key == name.as_bytes())
            .map(|(_, value)| *value)
    }
}
