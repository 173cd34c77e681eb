//! Frames: a length, a header in JSON or binary form, and an opaque body.

mod read;
mod write;

pub use read::{FrameError, length};
use smallvec::SmallVec;
pub use write::{FieldWriter, ReplyTo, write_request};

use crate::bodies::Language;
use retrorocket_fastjson::Text;

/// What clients from 3.5.8 on may send. A 3.2.6 peer reads half as much.
pub const MAX_FRAME_BYTES: usize = 16 << 20;
pub const MAX_FRAME_BYTES_FOR_3_2_6: usize = 8 << 20;
/// The release ordinal that we state: V3_2_6. A 3.2.6 name server fails on one above 139.
pub const VERSION: i32 = 79;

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

/// The name of a release ordinal, as 3.2.6 tools print it.
pub fn version_name(ordinal: i32) -> String {
    match ordinal {
        // From 3.0.1 on each release follows its snapshot.
        16..=139 => {
            let series = [1..=15, 0..=9, 0..=9, 1..=9, 1..=9, 1..=9]
                .into_iter()
                .enumerate();
            let mut releases =
                series.flat_map(|(minor, patches)| patches.map(move |patch| (minor, patch)));
            let (minor, patch) = releases
                .nth((ordinal as usize - 16) / 2)
                .unwrap_or_default();
            format!(
                "V3_{minor}_{patch}{}",
                if ordinal % 2 == 0 { "_SNAPSHOT" } else { "" }
            )
        }
        140.. => "HigherVersion".into(),
        _ => "V3_0_0_SNAPSHOT".into(),
    }
}

#[test]
fn version_names() {
    let names = [28, 37, 62, 78, 79, 115, 137, 409]
        .map(version_name)
        .join(" ");
    assert_eq!(
        names,
        "V3_0_7_SNAPSHOT V3_0_11 V3_1_8_SNAPSHOT V3_2_6_SNAPSHOT V3_2_6 V3_4_6 V3_5_8 HigherVersion"
    );
}
