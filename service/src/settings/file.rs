//! `.properties` files as people write them, and edits that leave the rest of a file alone.
//!
//! `java-properties` reads one logical line at a time. Comments never reach it, since they may be in any encoding.

use std::borrow::Cow;
use std::ops::Range;

use encoding_rs::{Encoding, UTF_8};
use java_properties::{LineContent, PropertiesIter};

use super::Remark;

const BOM: &[u8] = b"\xEF\xBB\xBF";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub number: usize,
    pub key: String,
    /// The value meant: without surrounding blanks, quotes or a trailing comment.
    pub value: String,
    /// What Java reads, or none if it does not see the key.
    pub java_value: Option<String>,
    span: Range<usize>,
}

pub fn parse(file: &[u8]) -> Result<Vec<Line>, Remark> {
    let text = to_ascii_compatible(file);
    let mut lines = Vec::new();
    for (number, span) in logical_lines(&text) {
        let bytes = &text[span.clone()];
        let lossy = String::from_utf8_lossy(bytes);
        // The comment goes first: it may hold anything, even a broken escape.
        let meant = without_comment(lossy.trim_start_matches(is_blank)).trim_end_matches(is_blank);
        let fail = |problem: &str| {
            Remark::new(
                meant.split(['=', ':', ' ']).next().unwrap_or(meant),
                format!("line {number} {problem}"),
            )
        };
        if meant.is_empty() || meant.starts_with(['#', '!']) || meant.starts_with("//") {
            continue;
        }
        let (key, value) = read_pair(&join_surrogates(meant))
            .ok_or_else(|| fail("has a broken \\u escape; in a path, write / or \\\\"))?;
        if value.contains(char::REPLACEMENT_CHARACTER) {
            return Err(fail("has a value that is not UTF-8"));
        }
        let hidden =
            matches!(text, Cow::Owned(_)) || (span.start == BOM.len() && text.starts_with(BOM));
        let java_value = read_pair(&encoding_rs::mem::decode_latin1(bytes))
            .filter(|pair| pair.0 == key && !hidden)
            .map(|pair| pair.1);
        let value = value.trim_matches(is_blank);
        let unquoted = ['"', '\'']
            .iter()
            .find_map(|&quote| value.strip_prefix(quote)?.strip_suffix(quote));
        let key = key.trim_matches(is_blank).into();
        lines.push(Line {
            number,
            key,
            value: unquoted.unwrap_or(value).into(),
            java_value,
            span,
        });
    }
    Ok(lines)
}

/// `file` with each key's line replaced, or appended if it has none. Every other byte stays.
pub fn edit(file: &[u8], changes: &[(&str, String)]) -> Result<Vec<u8>, Remark> {
    let mut text = to_ascii_compatible(file).into_owned();
    let newline: &[u8] = if text.windows(2).any(|pair| pair == b"\r\n") {
        b"\r\n"
    } else {
        b"\n"
    };
    for (key, value) in changes {
        let line = format_line(key, value).into_bytes();
        if let Some(old) = parse(&text)?.into_iter().rfind(|old| old.key == *key) {
            text.splice(old.span, line);
            continue;
        }
        if !text.is_empty() && !text.ends_with(b"\n") {
            text.extend(newline);
        }
        if text.trim_ascii_end().ends_with(b"\\") {
            text.extend(newline);
        }
        text.extend(line.iter().chain(newline));
    }
    Ok(text)
}

/// A line that Java and we read alike.
pub fn format_line(key: &str, value: &str) -> String {
    let escape = |unit: u16| match unit {
        0x5C => "\\\\".into(),
        0x20..0x7F => char::from(unit as u8).to_string(),
        _ => format!("\\u{unit:04X}"),
    };
    format!(
        "{key}={}",
        value.encode_utf16().map(escape).collect::<String>()
    )
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{FEFF}' | '\u{200B}' | '\u{1A}')
}

/// Windows tools save UTF-16.
fn to_ascii_compatible(file: &[u8]) -> Cow<'_, [u8]> {
    match Encoding::for_bom(file) {
        Some((encoding, _)) if encoding != UTF_8 => {
            Cow::Owned(encoding.decode(file).0.into_owned().into_bytes())
        }
        _ => Cow::Borrowed(file),
    }
}

/// Line numbers and spans, without line ends. A line that ends in a lone backslash takes in the next.
fn logical_lines(text: &[u8]) -> Vec<(usize, Range<usize>)> {
    let mut lines: Vec<(usize, Range<usize>)> = Vec::new();
    let (mut start, mut number, mut continued) =
        (if text.starts_with(BOM) { BOM.len() } else { 0 }, 1, false);
    while start < text.len() {
        let end = memchr::memchr2(b'\n', b'\r', &text[start..]).map_or(text.len(), |at| start + at);
        let line = &text[start..end];
        let is_comment = !continued && matches!(line.trim_ascii_start().first(), Some(b'#' | b'!'));
        match lines.last_mut() {
            Some((_, span)) if continued => span.end = end,
            _ => lines.push((number, start..end)),
        }
        continued =
            !is_comment && line.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
        start = end
            + if text[end..].starts_with(b"\r\n") {
                2
            } else {
                1
            };
        number += 1;
    }
    lines
}

fn without_comment(line: &str) -> &str {
    let starts_comment = |rest: &str| rest.starts_with('#') || rest.starts_with("//");
    let blank = line
        .char_indices()
        .find(|&(at, c)| is_blank(c) && starts_comment(&line[at + c.len_utf8()..]));
    blank.map_or(line, |(at, _)| &line[..at])
}

/// `java-properties` fails on a surrogate pair, so each is replaced by its character.
fn join_surrogates(line: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut joined, mut rest) = (String::new(), line);
    while let Some(c) = rest.chars().next() {
        let high = unit(rest).filter(|high| (0xD800..0xDC00).contains(high));
        let pair = high.and_then(|high| char::decode_utf16([high, unit(&rest[6..])?]).next()?.ok());
        let length = if rest.starts_with("\\\\") {
            2
        } else {
            c.len_utf8()
        };
        match pair {
            Some(pair) => joined.push(pair),
            None => joined.push_str(&rest[..length]),
        }
        rest = &rest[if pair.is_some() { 12 } else { length }..];
    }
    joined
}

/// The blank keeps `java-properties` from taking a start for a byte order mark, which can make it panic.
fn read_pair(line: &str) -> Option<(String, String)> {
    let line = format!(" {line}");
    match PropertiesIter::new_with_encoding(line.as_bytes(), UTF_8)
        .next()?
        .ok()?
        .consume_content()
    {
        LineContent::KVPair(key, value) => Some((key, value)),
        LineContent::Comment(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(file: &[u8]) -> Vec<String> {
        parse(file)
            .unwrap()
            .iter()
            .map(|line| format!("{}={}", line.key, line.value))
            .collect()
    }

    #[test]
    fn reads_what_the_library_alone_cannot() {
        let file = "# D:\\users\\\na : 杭州 # C:\\users\nb=\\ud83d\\ude00\rc = 1s \\\n   5s\r\nd=\"x\"\u{a0}\n";
        assert_eq!(pairs(file.as_bytes()), ["a=杭州", "b=😀", "c=1s 5s", "d=x"]);
        let utf16: Vec<u8> = "\u{feff}a=杭州\r\n"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        assert_eq!(pairs(&utf16), ["a=杭州"]);
    }

    #[test]
    fn a_broken_escape_names_its_key() {
        assert_eq!(parse(b"a=1\npath=C:\\users").unwrap_err().key, "path");
    }

    #[test]
    fn edits_touch_only_their_lines() {
        let file = b"#\xC3\xC5\r\na = 1\r\nb = 2\r\na = 3\r\nc=4";
        let edited = edit(file, &[("a", "5".into()), ("d", "杭\n".into())]).unwrap();
        assert_eq!(
            edited,
            b"#\xC3\xC5\r\na = 1\r\nb = 2\r\na=5\r\nc=4\r\nd=\\u676D\\u000A\r\n"
        );
    }

    #[test]
    fn a_line_may_start_like_another_encoding() {
        assert_eq!(parse(b"a=1\n\xFE\xFFb=2").unwrap()[1].value, "2");
    }
}
