//! Reading frames from bytes, without copying or allocating.

use super::{Encoding, Frame, MAX_FRAME_BYTES};
use retrorocket_fastjson::lexer::{Lexer, take_string};
use retrorocket_fastjson::{JsonError, Text};
use retrorocket_message::consumer::Language;

const MAX_FIELDS: usize = 128;
/// A frame starts with its own length and its header's.
const LENGTHS_BYTES: usize = 8;
/// What declares more than these is taken for another protocol, and not for a frame.
const MAX_SKIPPED_BYTES: usize = 256 << 20;
const MAX_SKIPPED_HEAD_BYTES: usize = 128 << 10;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error(
        "the peer speaks {0}, which this port does not offer; it serves the RocketMQ remoting \
         protocol"
    )]
    OtherProtocol(&'static str),
    #[error("the peer speaks the PROXY protocol, but is not in a broker's proxyAllowList")]
    UnlistedProxy,
    #[error("a frame declares {0} bytes; the range is 4 to {MAX_FRAME_BYTES}")]
    Length(u32),
    #[error("bad frame header: {0}")]
    Header(&'static str),
    #[error("bad frame header: {0}")]
    Json(#[from] JsonError),
}

/// What a buffer starts with.
pub enum Front<'a> {
    Whole(&'a [u8]),
    /// The buffer must be at least this long before more can be said.
    Partial {
        needed: usize,
    },
    /// A frame beyond the limit. `head` is all of it but its body, which is enough to refuse it.
    TooLong {
        head: &'a [u8],
        length: usize,
    },
}

#[inline]
pub fn front(buffer: &[u8]) -> Result<Front<'_>, FrameError> {
    match length(buffer) {
        Ok(Some(needed)) => Ok(buffer
            .get(..needed)
            .map_or(Front::Partial { needed }, Front::Whole)),
        Ok(None) => Ok(Front::Partial {
            needed: LENGTHS_BYTES,
        }),
        Err(FrameError::Length(declared)) => head_of_long_frame(buffer, declared),
        Err(error) => Err(error),
    }
}

#[cold]
fn head_of_long_frame(buffer: &[u8], declared: u32) -> Result<Front<'_>, FrameError> {
    let length = (declared as usize).saturating_add(4);
    if !(MAX_FRAME_BYTES..=MAX_SKIPPED_BYTES).contains(&length) {
        return Err(FrameError::Length(declared));
    }
    let needed = head_length(buffer);
    if needed > MAX_SKIPPED_HEAD_BYTES {
        return Err(FrameError::Length(declared));
    }
    Ok(match buffer.get(..needed) {
        Some(head) => Front::TooLong { head, length },
        None => Front::Partial { needed },
    })
}

/// How many bytes come before the body of the frame that `buffer` starts with, as far as is known.
pub fn head_length(buffer: &[u8]) -> usize {
    match buffer.first_chunk::<LENGTHS_BYTES>() {
        Some(&[.., high, middle, low]) => {
            LENGTHS_BYTES + u32::from_be_bytes([0, high, middle, low]) as usize
        }
        None => LENGTHS_BYTES,
    }
}

/// Takes the bytes of the frame that `input` starts with, if all of them are there.
#[inline]
pub fn take_frame<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, FrameError> {
    Ok(length(input)?.and_then(|length| input.split_off(..length)))
}

/// The whole length of the frame that `buffer` starts with, once that is known.
#[inline]
fn length(buffer: &[u8]) -> Result<Option<usize>, FrameError> {
    let Some(prefix) = buffer.first_chunk::<4>() else {
        return Ok(None);
    };
    let declared = u32::from_be_bytes(*prefix);
    if (4..=MAX_FRAME_BYTES - 4).contains(&(declared as usize)) {
        return Ok(Some(declared as usize + 4));
    }
    Err(match prefix {
        [0x16, 3, ..] => FrameError::OtherProtocol("TLS"),
        b"PRI " => FrameError::OtherProtocol("gRPC or HTTP/2"),
        b"GET " | b"POST" | b"HEAD" | b"PUT " | b"OPTI" => FrameError::OtherProtocol("HTTP"),
        b"PROX" | b"\r\n\r\n" => FrameError::UnlistedProxy,
        _ => FrameError::Length(declared),
    })
}

impl<'a> Frame<'a> {
    /// Reads exactly one frame, length prefix included.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, FrameError> {
        let Some((&[_, _, _, _, encoding, high, middle, low], rest)) = bytes.split_first_chunk()
        else {
            return Err(FrameError::Header("its length is missing"));
        };
        let (header, body) = rest
            .split_at_checked(u32::from_be_bytes([0, high, middle, low]) as usize)
            .ok_or(FrameError::Header("it is longer than the frame"))?;
        let mut frame = Frame {
            body,
            bytes,
            ..Frame::default()
        };
        match encoding {
            0 if frame.read_javas_json(header).is_some() => {}
            0 => {
                frame = Frame {
                    body,
                    bytes,
                    ..Frame::default()
                };
                frame.read_json(header)?;
            }
            1 => frame
                .read_binary(header)
                .ok_or(FrameError::Header("a binary field overruns it"))?,
            _ => {
                return Err(FrameError::Header(
                    "its encoding is neither JSON nor binary",
                ));
            }
        }
        Ok(frame)
    }

    /// Reads the exact layout that Java peers write, which is nearly all traffic. Returns none for
    /// any other, which is left to the general reader.
    #[inline]
    fn read_javas_json(&mut self, mut header: &'a [u8]) -> Option<()> {
        let rest = &mut header;
        skip(rest, b"{\"code\":")?;
        self.code = take_digits(rest)?;
        if skip(rest, b",\"extFields\":{").is_some() && skip(rest, b"}").is_none() {
            loop {
                let name = take_name(rest)?;
                self.fields.push((name, take_string(rest)?));
                match rest.split_off_first()? {
                    b',' if self.fields.len() < MAX_FIELDS => {}
                    b'}' => break,
                    _ => return None,
                }
            }
        }
        skip(rest, b",\"flag\":")?;
        self.flag = take_digits(rest)?;
        skip(rest, b",\"language\":\"JAVA\",\"opaque\":")?;
        self.opaque = take_digits(rest)?;
        if skip(rest, b",\"remark\":\"").is_some() {
            self.remark = take_string(rest)?;
        }
        skip(rest, b",\"serializeTypeCurrentRPC\":\"JSON\"");
        skip(rest, b",\"version\":")?;
        self.version = take_digits(rest)?;
        (*rest == b"}").then_some(())
    }

    /// As in fastjson, the case of a name does not matter, and an empty value counts as absent.
    fn read_json(&mut self, header: &'a [u8]) -> Result<(), JsonError> {
        let mut lexer = Lexer::new(header);
        lexer.open(b'{')?;
        while lexer.has_next(b'}') {
            let key = lexer.scalar()?.to_bytes();
            let is = |name: &str| key.eq_ignore_ascii_case(name.as_bytes());
            lexer.expect(b':')?;
            if is("extFields") && lexer.peek() == Some(b'{') {
                self.read_json_fields(&mut lexer)?;
                continue;
            }
            let Some(value) = lexer.value()?.filter(|value| !value.raw().is_empty()) else {
                continue;
            };
            let number = || {
                let parsed = value.to_truncated().and_then(|wide| wide.try_into().ok());
                parsed.ok_or_else(|| lexer.error("expected a 32-bit integer"))
            };
            if is("code") {
                self.code = number()?;
            } else if is("flag") {
                self.flag = number()?;
            } else if is("opaque") {
                self.opaque = number()?;
            } else if is("version") {
                self.version = number()?;
            } else if is("language") {
                self.language = Language::from_text(&value.to_str());
            } else if is("remark") {
                self.remark = value;
            } else if is("extFields") {
                return Err(lexer.error("extFields is not an object"));
            }
        }
        lexer.finish()
    }

    fn read_json_fields(&mut self, lexer: &mut Lexer<'a>) -> Result<(), JsonError> {
        self.fields.clear();
        lexer.open(b'{')?;
        while lexer.has_next(b'}') {
            let key = lexer.scalar()?;
            // Names are compared as they lie in the frame, so such a field would be lost silently.
            if key.has_escapes() && key.to_bytes().iter().all(u8::is_ascii_alphanumeric) {
                return Err(lexer.error("a field's name has an escaped letter"));
            }
            lexer.expect(b':')?;
            match lexer.value()? {
                Some(value) => self.fields.push((key.raw(), value)),
                None => self.fields.retain(|(earlier, _)| *earlier != key.raw()),
            }
            if self.fields.len() > MAX_FIELDS {
                return Err(lexer.error("more than 128 fields"));
            }
        }
        Ok(())
    }

    fn read_binary(&mut self, mut header: &'a [u8]) -> Option<()> {
        let input = &mut header;
        self.encoding = Encoding::Binary;
        self.code = u16::from_be_bytes(take(input)?).into();
        self.language = Language::from_ordinal(u8::from_be_bytes(take(input)?));
        self.version = i16::from_be_bytes(take(input)?).into();
        self.opaque = i32::from_be_bytes(take(input)?);
        self.flag = i32::from_be_bytes(take(input)?);
        self.remark = Text::plain(take_sized(input)?);
        let fields = &mut take_sized(input)?;
        while !fields.is_empty() && self.fields.len() < MAX_FIELDS {
            let key_length = u16::from_be_bytes(take(fields)?);
            let key = fields.split_off(..usize::from(key_length))?;
            self.fields.push((key, Text::plain(take_sized(fields)?)));
        }
        fields.is_empty().then_some(())
    }
}

/// Takes `literal` from the input, if the input starts with it.
#[inline(always)]
fn skip<const N: usize>(input: &mut &[u8], literal: &[u8; N]) -> Option<()> {
    let (start, rest) = input.split_first_chunk()?;
    if start != literal {
        return None;
    }
    *input = rest;
    Some(())
}

/// Takes a field's name, and what follows it up to the value's first character.
#[inline(always)]
fn take_name<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    // Each field of a send is named by one letter.
    if let [b'"', letter @ b'a'..=b'z', b'"', b':', b'"', rest @ ..] = *input {
        *input = rest;
        return Some(std::slice::from_ref(letter));
    }
    skip(input, b"\"")?;
    let name = take_string(input).filter(|name| !name.has_escapes())?;
    skip(input, b":\"")?;
    Some(name.raw())
}

#[inline(always)]
fn take_digits(input: &mut &[u8]) -> Option<i32> {
    let before = input.len();
    let mut value = 0i32;
    while let [digit @ b'0'..=b'9', rest @ ..] = *input {
        value = value.checked_mul(10)?.checked_add((digit - b'0').into())?;
        *input = rest;
    }
    (input.len() < before).then_some(value)
}

fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

fn take_sized<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_be_bytes(take(input)?);
    input.split_off(..length as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_cut_agrees_with_the_general_reader() {
        let header = br#"{"code":310,"extFields":{"a":"","long name":"a\"b\\","i":"K\u0001v\u0002"},"flag":2,"language":"JAVA","opaque":2147483647,"remark":"r","version":79}"#;
        let mut compared = 0;
        for at in 0..header.len() {
            for &byte in br#""\,:{}9- x"# {
                let mut changed = header.to_vec();
                changed[at] = byte;
                let mut quick = Frame::default();
                if quick.read_javas_json(&changed).is_none() {
                    continue;
                }
                let mut general = Frame::default();
                general.read_json(&changed).unwrap();
                assert_eq!(format!("{quick:?}"), format!("{general:?}"));
                compared += 1;
            }
        }
        assert!(compared > 200, "{compared}");
    }
}
