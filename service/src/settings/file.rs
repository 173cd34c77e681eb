//! `.properties` files as people write them, and edits that leave the rest of a file alone.
//!
//! `java-properties` reads one logical line at a time. Comments never reach it, since a comment may
//! hold a broken escape, and the library would refuse the file for it.

use std::ops::Range;

use encoding_rs::UTF_8;
use java_properties::{LineContent, PropertiesIter};

use super::diagnostic::Diagnostic;

const UTF_8_BOM: &[u8] = b"\xEF\xBB\xBF";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub number: usize,
    /// It is a word of the command line, whose number only puts it after the file's lines.
    pub is_argument: bool,
    pub key: String,
    /// The value that is meant: without surrounding blanks, quotes or a trailing comment.
    pub value: String,
    /// What Java reads, or none if it does not see the key.
    pub java_value: Option<String>,
}

impl Line {
    /// Where the user finds it.
    pub fn place(&self) -> String {
        if self.is_argument {
            "the command line".into()
        } else {
            format!("line {}", self.number)
        }
    }
}

struct Pair {
    key: String,
    value: String,
}

pub fn parse(file: &[u8]) -> Result<Vec<Line>, Diagnostic> {
    // A byte order mark decides the encoding, and bytes that are not UTF-8 become U+FFFD.
    let (text, encoding, _) = UTF_8.decode(file);
    let mut lines = Vec::new();
    for LogicalLine { number, span } in logical_lines(text.as_bytes()) {
        // Java reads every file as Latin-1, so a byte order mark becomes part of the first key.
        let java_sees_key = encoding == UTF_8 && !(number == 1 && file.starts_with(UTF_8_BOM));
        lines.extend(parse_line(number, &text[span], java_sees_key)?);
    }
    Ok(lines)
}

/// Returns none for a comment or a blank line.
fn parse_line(number: usize, text: &str, java_sees_key: bool) -> Result<Option<Line>, Diagnostic> {
    let meant = without_comment(text.trim_start_matches(is_blank)).trim_end_matches(is_blank);
    if meant.is_empty() || meant.starts_with(['#', '!']) || meant.starts_with("//") {
        return Ok(None);
    }
    let error = |problem: &str| {
        let key = meant.split(['=', ':', ' ']).next().unwrap_or(meant);
        Diagnostic::new(key, format!("line {number} {problem}"))
    };
    let Some(Pair { key, value }) = read_pair(&join_surrogates(meant)) else {
        return Err(error("has a broken \\u escape; in a path, write / or \\\\"));
    };
    if value.contains(char::REPLACEMENT_CHARACTER) {
        return Err(error("has a value that is not UTF-8"));
    }
    let javas = read_pair(&encoding_rs::mem::decode_latin1(text.as_bytes()));
    let javas = javas.filter(|pair| java_sees_key && pair.key == key);
    Ok(Some(Line {
        number,
        is_argument: false,
        key: key.trim_matches(is_blank).into(),
        value: without_quotes(value.trim_matches(is_blank)).into(),
        java_value: javas.map(|pair| pair.value),
    }))
}

/// Returns `file` with the line of each key replaced by the value beside it, or with a line
/// appended if the key has none. Every other byte stays, so a comment in GBK survives.
pub fn edit(file: &[u8], changes: &[(&str, String)]) -> Result<Vec<u8>, Diagnostic> {
    let (text, encoding, _) = UTF_8.decode(file);
    // A file in UTF-16 cannot take a line of ASCII, so it is saved as UTF-8.
    let mut edited = if encoding == UTF_8 {
        file
    } else {
        text.as_bytes()
    }
    .to_vec();
    for (key, value) in changes {
        let line = format_line(key, value).into_bytes();
        match span_of(&edited, key)? {
            Some(span) => {
                edited.splice(span, line);
            }
            None => append_line(&mut edited, &line),
        }
    }
    Ok(edited)
}

/// The bytes of the last line that sets `key`.
fn span_of(file: &[u8], key: &str) -> Result<Option<Range<usize>>, Diagnostic> {
    let Some(line) = parse(file)?.into_iter().rfind(|line| line.key == key) else {
        return Ok(None);
    };
    let found = logical_lines(file)
        .into_iter()
        .find(|found| found.number == line.number);
    Ok(found.map(|found| found.span))
}

fn append_line(file: &mut Vec<u8>, line: &[u8]) {
    let is_crlf = file.windows(2).any(|pair| pair == b"\r\n");
    let newline: &[u8] = if is_crlf { b"\r\n" } else { b"\n" };
    if !file.is_empty() && !file.ends_with(b"\n") {
        file.extend(newline);
    }
    // A last line that ends in a backslash would take in the new one.
    if file.trim_ascii_end().ends_with(b"\\") {
        file.extend(newline);
    }
    file.extend(line);
    file.extend(newline);
}

/// A line that Java and we read alike.
pub fn format_line(key: &str, value: &str) -> String {
    let mut line = format!("{key}=");
    for unit in value.encode_utf16() {
        match u8::try_from(unit) {
            Ok(b'\\') => line += "\\\\",
            Ok(byte @ b' '..=b'~') => line.push(byte.into()),
            _ => line += &format!("\\u{unit:04X}"),
        }
    }
    line
}

/// Editors and web pages also leave byte order marks, zero-width spaces and end-of-file marks.
fn is_blank(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{FEFF}' | '\u{200B}' | '\u{1A}')
}

/// A line, with those that follow it while it ends in a lone backslash.
struct LogicalLine {
    number: usize,
    /// The span leaves out the last line end.
    span: Range<usize>,
}

fn logical_lines(text: &[u8]) -> Vec<LogicalLine> {
    let mut lines: Vec<LogicalLine> = Vec::new();
    let mut start = if text.starts_with(UTF_8_BOM) {
        UTF_8_BOM.len()
    } else {
        0
    };
    let mut number = 1;
    let mut is_continuation = false;
    while start < text.len() {
        let length = text[start..]
            .iter()
            .take_while(|byte| !matches!(byte, b'\n' | b'\r'))
            .count();
        let end = start + length;
        match lines.last_mut() {
            Some(last) if is_continuation => last.span.end = end,
            _ => lines.push(LogicalLine {
                number,
                span: start..end,
            }),
        }

        let line = &text[start..end];
        let is_comment = !is_continuation && matches!(line.trim_ascii_start(), [b'#' | b'!', ..]);
        let backslashes = line.iter().rev().take_while(|&&byte| byte == b'\\').count();
        is_continuation = !is_comment && backslashes % 2 == 1;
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

/// Cuts off a comment that follows the value after a blank. Java would take it for part of the
/// value.
fn without_comment(line: &str) -> &str {
    for (at, character) in line.char_indices() {
        let rest = &line[at + character.len_utf8()..];
        if is_blank(character) && (rest.starts_with('#') || rest.starts_with("//")) {
            return &line[..at];
        }
    }
    line
}

fn without_quotes(value: &str) -> &str {
    let inside = |quote: char| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(value)
}

/// `java-properties` fails on an escaped surrogate pair, so each is replaced by its character.
fn join_surrogates(line: &str) -> String {
    const PAIR_LENGTH: usize = r"\uD83D\uDE00".len();
    let mut joined = String::new();
    let mut rest = line;
    while let Some(first) = rest.chars().next() {
        if let Some(character) = leading_surrogate_pair(rest) {
            joined.push(character);
            rest = &rest[PAIR_LENGTH..];
            continue;
        }
        // An escaped backslash is taken whole, so that its second half starts no escape.
        let length = if rest.starts_with(r"\\") {
            2
        } else {
            first.len_utf8()
        };
        joined += &rest[..length];
        rest = &rest[length..];
    }
    joined
}

fn leading_surrogate_pair(text: &str) -> Option<char> {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix(r"\u")?.get(..4)?, 16).ok();
    let high = unit(text).filter(|high| (0xD800..0xDC00).contains(high))?;
    let low = unit(&text[6..])?;
    char::decode_utf16([high, low]).next()?.ok()
}

fn read_pair(line: &str) -> Option<Pair> {
    // The blank keeps `java-properties` from taking the line's start for a byte order mark, which
    // can make it panic.
    let line = format!(" {line}");
    let parsed = PropertiesIter::new_with_encoding(line.as_bytes(), UTF_8)
        .next()?
        .ok()?;
    match parsed.consume_content() {
        LineContent::KVPair(key, value) => Some(Pair { key, value }),
        LineContent::Comment(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(file: &[u8]) -> Vec<String> {
        let lines = parse(file).unwrap();
        lines
            .iter()
            .map(|line| format!("{}={}", line.key, line.value))
            .collect()
    }

    #[test]
    fn reads_what_the_library_alone_cannot() {
        let file = "# D:\\users\\\na : 杭州 # C:\\users\nb=\\ud83d\\ude00\rc = 1s \\\n   5s\r\nd=\"x\"\u{a0}\n";
        assert_eq!(pairs(file.as_bytes()), ["a=杭州", "b=😀", "c=1s 5s", "d=x"]);
    }

    #[test]
    fn reads_utf_16() {
        let units = "\u{feff}a=杭州\r\n".encode_utf16();
        let file: Vec<u8> = units.flat_map(u16::to_le_bytes).collect();
        assert_eq!(pairs(&file), ["a=杭州"]);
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
