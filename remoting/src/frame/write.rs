//! Writing frames straight into a connection's output buffer.

use std::ops::Range;

use retrorocket_service::credentials::Credentials;

use super::signature::ToBeSigned;
use super::version::VERSION;
use super::{Encoding, Frame, ONE_WAY, RESPONSE};
use crate::code::{self, Refusal};
use crate::typed::{Encode, Request};

/// All that is needed to answer a request, now or later.
#[derive(Clone, Copy, Debug)]
pub struct ReplyTo {
    opaque: i32,
    encoding: Encoding,
    one_way: bool,
    version: u16,
}

impl Frame<'_> {
    pub fn reply_to(&self) -> ReplyTo {
        ReplyTo {
            opaque: self.opaque,
            encoding: self.encoding,
            one_way: self.is_one_way(),
            version: self.version_for_reply() as u16,
        }
    }
}

impl ReplyTo {
    /// For a request that arrived at another server. Every client reads JSON.
    pub fn of_opaque(opaque: i32) -> Self {
        Self {
            opaque,
            encoding: Encoding::Json,
            one_way: false,
            version: VERSION as u16,
        }
    }

    pub fn opaque(self) -> i32 {
        self.opaque
    }

    pub fn is_one_way(self) -> bool {
        self.one_way
    }

    #[inline]
    pub fn send(self, out: &mut Vec<u8>, code: i32, remark: &str, reply: &impl Encode) {
        if !self.one_way {
            write(
                out,
                Head {
                    code,
                    flag: RESPONSE,
                    opaque: self.opaque,
                    encoding: self.encoding,
                    version: self.version,
                    remark,
                },
                reply,
            );
        }
    }

    /// Like [`send`](Self::send), for a reply whose body ends `out` already. The rest of the frame
    /// takes the place of `gap`, which lies before that body and saves moving it if it has the right
    /// length. `head` is a buffer, which is left with that length.
    #[inline]
    pub fn send_before_body(
        self,
        out: &mut Vec<u8>,
        gap: Range<usize>,
        head: &mut Vec<u8>,
        code: i32,
        remark: &str,
        reply: &impl Encode,
    ) {
        head.clear();
        self.send(head, code, remark, reply);
        let length = head.len() + out.len() - gap.end;
        let Some(prefix) = head.first_chunk_mut::<4>() else {
            return out.truncate(gap.start);
        };
        *prefix = ((length - prefix.len()) as u32).to_be_bytes();
        out.splice(gap, head.iter().copied());
    }

    pub fn refuse(self, out: &mut Vec<u8>, refusal: &Refusal) {
        tracing::debug!(
            code = refusal.code,
            remark = refusal.remark,
            "refused a request"
        );
        self.send(out, refusal.code, &refusal.remark, &());
    }

    pub fn answer(self, out: &mut Vec<u8>, result: Result<impl Encode, Refusal>) {
        match result {
            Ok(reply) => self.send(out, code::SUCCESS, reply.remark(), &reply),
            Err(refusal) => self.refuse(out, &refusal),
        }
    }
}

pub fn write_request<R: Request>(out: &mut Vec<u8>, opaque: i32, one_way: bool, request: &R) {
    write_any(out, Head::of_request(R::CODE, opaque, one_way), request);
}

pub fn write_signed_request<R: Request>(
    out: &mut Vec<u8>,
    opaque: i32,
    one_way: bool,
    request: &R,
    credentials: &Credentials,
) {
    let start = out.len();
    let unsigned = ToBeSigned {
        request,
        credentials,
    };
    write_any(out, Head::of_request(R::CODE, opaque, one_way), &unsigned);
    unsigned.sign(&mut out[start..]);
}

/// One copy of [`write`] for all requests. A copy for each would only lengthen the build.
fn write_any(out: &mut Vec<u8>, head: Head<'_>, message: &dyn Encode) {
    write(out, head, message);
}

struct Head<'a> {
    code: i32,
    flag: i32,
    opaque: i32,
    encoding: Encoding,
    version: u16,
    remark: &'a str,
}

impl Head<'_> {
    /// Requests are always JSON, which every version reads.
    fn of_request(code: i32, opaque: i32, one_way: bool) -> Self {
        Self {
            code,
            flag: if one_way { ONE_WAY } else { 0 },
            opaque,
            encoding: Encoding::Json,
            version: VERSION as u16,
            remark: "",
        }
    }
}

#[inline]
fn write(out: &mut Vec<u8>, head: Head<'_>, message: &(impl Encode + ?Sized)) {
    length_prefixed(out, |out| {
        let start = out.len();
        length_prefixed(out, |out| match head.encoding {
            Encoding::Json => write_json(out, &head, message),
            Encoding::Binary => write_binary(out, &head, message),
        });
        out[start] = head.encoding as u8;
        message.write_body(out);
    });
}

/// `extFields` is always present and the language is `JAVA`: a 3.2.6 peer fails on anything else.
#[inline]
fn write_json(out: &mut Vec<u8>, head: &Head<'_>, message: &(impl Encode + ?Sized)) {
    out.extend_from_slice(b"{\"code\":");
    write_integer(out, head.code);
    out.extend_from_slice(b",\"extFields\":{");
    message.write_fields(&mut FieldWriter {
        out,
        encoding: Encoding::Json,
    });
    out.pop_if(|last| *last == b',');
    out.extend_from_slice(b"},\"flag\":");
    out.push(b'0' + head.flag as u8);
    out.extend_from_slice(b",\"language\":\"JAVA\",\"opaque\":");
    write_integer(out, head.opaque);
    if !head.remark.is_empty() {
        out.extend_from_slice(b",\"remark\":\"");
        write_escaped(out, head.remark.as_bytes());
        out.push(b'"');
    }
    out.extend_from_slice(b",\"version\":");
    write_integer(out, head.version.into());
    out.push(b'}');
}

fn write_binary(out: &mut Vec<u8>, head: &Head<'_>, message: &(impl Encode + ?Sized)) {
    out.extend_from_slice(&(head.code as u16).to_be_bytes());
    out.push(0);
    out.extend_from_slice(&head.version.to_be_bytes());
    out.extend_from_slice(&head.opaque.to_be_bytes());
    out.extend_from_slice(&head.flag.to_be_bytes());
    length_prefixed(out, |out| out.extend_from_slice(head.remark.as_bytes()));
    length_prefixed(out, |out| {
        message.write_fields(&mut FieldWriter {
            out,
            encoding: Encoding::Binary,
        })
    });
}

#[inline]
fn length_prefixed(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    content(out);
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

#[inline]
fn write_integer(out: &mut Vec<u8>, value: i32) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

fn write_escaped(out: &mut Vec<u8>, mut text: &[u8]) {
    let needs_escape = |byte: &u8| *byte < 0x20 || *byte == b'"' || *byte == b'\\';
    // Unlike a search, a pass that does not stop early is done many bytes at a time.
    let has_any = text
        .iter()
        .fold(false, |any, byte| any | needs_escape(byte));
    while has_any && let Some(at) = text.iter().position(needs_escape) {
        out.extend_from_slice(&text[..at]);
        let byte = text[at];
        if byte < 0x20 {
            let low = b"0123456789ABCDEF"[usize::from(byte & 15)];
            out.extend_from_slice(&[b'\\', b'u', b'0', b'0', b'0' + (byte >> 4), low]);
        } else {
            out.extend_from_slice(&[b'\\', byte]);
        }
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}

pub struct FieldWriter<'a> {
    out: &'a mut Vec<u8>,
    encoding: Encoding,
}

impl FieldWriter<'_> {
    #[inline(always)]
    pub fn text(&mut self, name: &str, value: &[u8]) {
        self.put(name, value, write_escaped);
    }

    /// For a value that cannot hold a character that JSON escapes.
    #[inline(always)]
    pub fn plain(&mut self, name: &str, value: &[u8]) {
        self.put(name, value, Vec::extend_from_slice);
    }

    #[inline(always)]
    fn put(
        &mut self,
        name: &str,
        value: &[u8],
        write_json_value: impl FnOnce(&mut Vec<u8>, &[u8]),
    ) {
        if self.encoding == Encoding::Binary {
            self.out
                .extend_from_slice(&(name.len() as u16).to_be_bytes());
            self.out.extend_from_slice(name.as_bytes());
            return length_prefixed(self.out, |out| out.extend_from_slice(value));
        }
        self.out.push(b'"');
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b"\":\"");
        write_json_value(self.out, value);
        self.out.extend_from_slice(b"\",");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_before_its_body_makes_the_same_frame_whatever_the_gap() {
        let reply_to = ReplyTo::of_opaque(7);
        let mut expected = b"earlier".to_vec();
        reply_to.send(&mut expected, code::SUCCESS, "FOUND", &&b"body"[..]);
        for gap_bytes in 0..200 {
            let mut out = [b"earlier", &vec![0; gap_bytes][..], b"body"].concat();
            let gap = 7..7 + gap_bytes;
            reply_to.send_before_body(&mut out, gap, &mut Vec::new(), code::SUCCESS, "FOUND", &());
            assert_eq!(out, expected);
        }
    }
}
