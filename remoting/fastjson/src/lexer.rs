//! Tokens of the dialect, borrowed from the input. Headers and bodies are both read through this.

use std::borrow::Cow;

use super::error::JsonError;

const MAX_DEPTH: u32 = 32;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const BACKSPACE: u8 = 0x08;
const FORM_FEED: u8 = 0x0C;
/// Fastjson stops reading at this character.
const END_OF_INPUT: u8 = 0x1A;

/// A string as it lies in a frame. Escapes are resolved only when, and where, it is used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Text<'a> {
    raw: &'a [u8],
    escaped: bool,
}

impl<'a> Text<'a> {
    pub const fn plain(raw: &'a [u8]) -> Self {
        Self {
            raw,
            escaped: false,
        }
    }

    pub fn raw(self) -> &'a [u8] {
        self.raw
    }

    #[inline]
    pub fn has_escapes(self) -> bool {
        self.escaped
    }

    pub fn to_bytes(self) -> Cow<'a, [u8]> {
        if !self.escaped {
            return Cow::Borrowed(self.raw);
        }
        let mut bytes = Vec::with_capacity(self.raw.len());
        self.append_to(&mut bytes);
        Cow::Owned(bytes)
    }

    #[inline]
    pub fn to_str(self) -> Cow<'a, str> {
        match std::str::from_utf8(self.raw) {
            Ok(text) if !self.escaped => Cow::Borrowed(text),
            _ => Cow::Owned(String::from_utf8_lossy(&self.to_bytes()).into_owned()),
        }
    }

    #[inline]
    pub fn to_i64(self) -> Option<i64> {
        // Eighteen digits cannot overflow.
        if (1..=18).contains(&self.raw.len()) {
            let add_digit = |value: i64, digit: &u8| {
                digit
                    .is_ascii_digit()
                    .then(|| value * 10 + i64::from(digit - b'0'))
            };
            if let Some(value) = self.raw.iter().try_fold(0, add_digit) {
                return Some(value);
            }
        }
        self.parse_unusual_integer()
    }

    #[cold]
    fn parse_unusual_integer(self) -> Option<i64> {
        self.to_str().parse().ok()
    }

    /// Like [`to_i64`](Self::to_i64), but a fraction is dropped.
    pub fn to_truncated(self) -> Option<i64> {
        self.to_i64().or_else(|| {
            let float: f64 = self.to_str().parse().ok()?;
            (float.abs() < 9e18).then_some(float as i64)
        })
    }

    pub fn append_to(self, out: &mut Vec<u8>) {
        let mut rest = self.raw;
        while self.escaped
            && let Some(word) = rest.first_chunk::<8>()
        {
            // Escapes lie a few bytes apart, and a copy of a fixed length needs no call.
            let plain = index_in(*word, b'\\');
            out.extend_from_slice(word);
            out.truncate(out.len() - word.len() + plain);
            rest = &rest[plain..];
            if plain < word.len() {
                rest = unescape(&rest[1..], out);
            }
        }
        while self.escaped
            && let Some(at) = rest.iter().position(|&byte| byte == b'\\')
        {
            out.extend_from_slice(&rest[..at]);
            rest = unescape(&rest[at + 1..], out);
        }
        out.extend_from_slice(rest);
    }
}

/// Resolves the escape that `input` starts with, after its backslash, and returns what follows it.
#[inline(always)]
fn unescape<'a>(input: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
    // The two separators of a properties string are nearly every escape there is.
    if let [b'u', b'0', b'0', b'0', digit @ b'0'..=b'9', rest @ ..] = input {
        out.push(digit - b'0');
        return rest;
    }
    unescape_any(input, out)
}

fn unescape_any<'a>(input: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
    let (point, rest) = match input {
        [] => return input,
        [b'u', rest @ ..] => match hex(rest, 4) {
            Some((high @ 0xD800..0xDC00, rest)) => {
                match rest.strip_prefix(b"\\u").and_then(|rest| hex(rest, 4)) {
                    Some((low @ 0xDC00..0xE000, rest)) => {
                        (0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00), rest)
                    }
                    _ => (high, rest),
                }
            }
            other => other.unwrap_or((b'?'.into(), rest)),
        },
        [b'x', rest @ ..] => hex(rest, 2).unwrap_or((b'?'.into(), rest)),
        [letter, rest @ ..] => {
            out.push(match letter {
                b'b' => 8,
                b't' => 9,
                b'n' => 10,
                b'v' => 11,
                b'f' | b'F' => 12,
                b'r' => 13,
                b'0'..=b'7' => letter - b'0',
                other => *other,
            });
            return rest;
        }
    };
    // Java's encoder also writes `?` for half a surrogate pair.
    out.extend_from_slice(
        char::from_u32(point)
            .unwrap_or('?')
            .encode_utf8(&mut [0; 4])
            .as_bytes(),
    );
    rest
}

fn hex(input: &[u8], digits: usize) -> Option<(u32, &[u8])> {
    let (digits, rest) = input.split_at_checked(digits)?;
    let value = digits.iter().try_fold(0, |value, &digit| {
        Some(value * 16 + char::from(digit).to_digit(16)?)
    })?;
    Some((value, rest))
}

/// The index of the first of eight bytes that equals `byte`, or 8 if none does.
#[inline(always)]
fn index_in(word: [u8; 8], byte: u8) -> usize {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let zeroed = u64::from_le_bytes(word) ^ (ONES * u64::from(byte));
    let marks = zeroed.wrapping_sub(ONES) & !zeroed & (ONES << 7);
    marks.trailing_zeros() as usize / 8
}

/// Takes the rest of a double-quoted string, eight bytes at a time. Returns none if the string ends
/// within the input's last eight bytes.
#[inline(always)]
pub fn take_string<'a>(input: &mut &'a [u8]) -> Option<Text<'a>> {
    // Most values are one digit.
    if let [digit @ b'0'..=b'9', b'"', rest @ ..] = *input {
        *input = rest;
        return Some(Text::plain(std::slice::from_ref(digit)));
    }
    let mut at = 0;
    let mut escaped = false;
    loop {
        let word = *input.get(at..)?.first_chunk()?;
        let quote = index_in(word, b'"');
        escaped |= index_in(word, b'\\') < quote;
        at += quote;
        if quote == word.len() {
            continue;
        }
        let raw = &input[..at];
        let backslashes = raw.iter().rev().take_while(|&&byte| byte == b'\\');
        at += 1;
        if !escaped || backslashes.count() % 2 == 0 {
            *input = &input[at..];
            return Some(Text { raw, escaped });
        }
    }
}

/// Drops the letter by which Java marks a number's type, as in `5L`.
fn without_type_suffix(word: &[u8]) -> &[u8] {
    match word {
        [
            b'0'..=b'9' | b'-',
            ..,
            b'L' | b'S' | b'B' | b'F' | b'D' | b'.',
        ] => &word[..word.len() - 1],
        _ => word,
    }
}

pub struct Lexer<'a> {
    input: &'a [u8],
    at: usize,
    depth: u32,
}

impl<'a> Lexer<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        Self {
            input: input.strip_prefix(BYTE_ORDER_MARK).unwrap_or(input),
            at: 0,
            depth: 0,
        }
    }

    pub(crate) fn position(&self) -> usize {
        self.at
    }

    pub(crate) fn seek(&mut self, position: usize) {
        self.at = position;
    }

    /// Another lexer, at the document's start.
    pub(crate) fn rewound(&self) -> Self {
        Self {
            input: self.input,
            at: 0,
            depth: 0,
        }
    }

    #[cold]
    pub fn error(&self, what: &str) -> JsonError {
        JsonError(format!("{what} at byte {}", self.at).into())
    }

    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match self.input.get(self.at) {
                Some(&(b' ' | b'\t' | b'\n' | b'\r' | FORM_FEED | BACKSPACE)) => self.at += 1,
                other => return other.copied(),
            }
        }
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.input.get(self.at) == Some(&byte) || self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline]
    pub fn expect(&mut self, byte: u8) -> Result<(), JsonError> {
        if self.eat(byte) {
            Ok(())
        } else {
            Err(self.error(&format!("expected `{}`", char::from(byte))))
        }
    }

    pub fn open(&mut self, bracket: u8) -> Result<(), JsonError> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(self.error("nested more than 32 levels deep"));
        }
        if bracket == b'[' {
            self.eat_set_name();
        }
        self.expect(bracket)
    }

    /// A set may have its class before it, as in `Set[1]`.
    fn eat_set_name(&mut self) -> bool {
        self.peek();
        let name = self.peek_word();
        let found = matches!(name, b"Set" | b"TreeSet")
            && self.input.get(self.at + name.len()) == Some(&b'[');
        if found {
            self.at += name.len();
        }
        found
    }

    /// Steps to the next item of an open object or array, or out of it.
    #[inline]
    pub fn has_next(&mut self, closing: u8) -> bool {
        while self.eat(b',') {}
        let closed = self.eat(closing);
        self.depth -= u32::from(closed);
        !closed
    }

    pub fn eat_null(&mut self) -> bool {
        let found = matches!(self.peek(), Some(b'n' | b'N' | b'u'))
            && matches!(self.peek_word(), b"null" | b"NULL" | b"undefined");
        if found {
            self.at += self.peek_word().len();
        }
        found
    }

    /// A quoted string, or a bare word or number.
    #[inline(always)]
    pub fn scalar(&mut self) -> Result<Text<'a>, JsonError> {
        match self.peek() {
            Some(quote @ (b'"' | b'\'')) => self.quoted(quote),
            _ => self.word(),
        }
    }

    #[inline(always)]
    fn quoted(&mut self, quote: u8) -> Result<Text<'a>, JsonError> {
        let start = self.at + 1;
        let mut at = start;
        let mut escaped = false;
        while let Some(&byte) = self.input.get(at) {
            if byte == quote {
                self.at = at + 1;
                return Ok(Text {
                    raw: &self.input[start..at],
                    escaped,
                });
            }
            if byte == b'\\' {
                escaped = true;
                at += 1;
            }
            at += 1;
        }
        Err(self.error("unterminated string"))
    }

    fn peek_word(&self) -> &'a [u8] {
        let rest = &self.input[self.at..];
        let in_word = |byte: &&u8| {
            byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.' | b'_' | b'$')
        };
        &rest[..rest.iter().take_while(in_word).count()]
    }

    fn word(&mut self) -> Result<Text<'a>, JsonError> {
        let word = self.peek_word();
        if word.is_empty() {
            return Err(self.error("expected a value"));
        }
        self.at += word.len();
        Ok(Text::plain(without_type_suffix(word)))
    }

    /// Any value as text: an object or array is its source, and null is none.
    #[inline(always)]
    pub fn value(&mut self) -> Result<Option<Text<'a>>, JsonError> {
        match self.peek() {
            Some(b'"') => self.quoted(b'"').map(Some),
            Some(opening @ (b'{' | b'[')) => self.container(opening).map(Some),
            Some(b'S' | b'T') if self.eat_set_name() => self.container(b'[').map(Some),
            _ if self.eat_null() => Ok(None),
            _ => self.scalar().map(Some),
        }
    }

    fn container(&mut self, opening: u8) -> Result<Text<'a>, JsonError> {
        let start = self.at;
        self.open(opening)?;
        while self.has_next(if opening == b'{' { b'}' } else { b']' }) {
            self.value()?;
            if opening == b'{' {
                self.expect(b':')?;
                self.value()?;
            }
        }
        Ok(Text::plain(&self.input[start..self.at]))
    }

    pub fn finish(&mut self) -> Result<(), JsonError> {
        match self.peek() {
            None | Some(END_OF_INPUT) => Ok(()),
            Some(_) => Err(self.error("text after the document")),
        }
    }
}
