//! A message body as text, as indented JSON or as a hex dump.

use std::str::Chars;

use serde::de::IgnoredAny;

/// Deeper JSON is indented no further, so that nesting cannot multiply the size of a page.
const MAX_INDENT_LEVELS: usize = 16;
const HEX_BYTES_PER_LINE: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum View {
    Text,
    Json,
    Hex,
}

impl View {
    pub(super) const ALL: [Self; 3] = [Self::Text, Self::Json, Self::Hex];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Json => "json",
            Self::Hex => "hex",
        }
    }
}

pub(super) struct Rendered {
    pub(super) view: View,
    pub(super) text: String,
}

/// Renders the view with the requested name or, if the name is empty, the one that fits the body.
/// Text stands in for an unknown view, and for the JSON view of a body that is not JSON.
pub(super) fn render(body: &[u8], requested: &str) -> Rendered {
    let view = match requested {
        "" | "json" if is_json(body) => View::Json,
        "" if is_binary(body) => View::Hex,
        "hex" => View::Hex,
        _ => View::Text,
    };
    let text = match view {
        View::Text => String::from_utf8_lossy(body).into(),
        View::Json => indent_json(&String::from_utf8_lossy(body)),
        View::Hex => hex_dump(body),
    };
    Rendered { view, text }
}

fn is_json(body: &[u8]) -> bool {
    std::str::from_utf8(body).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
}

/// A long body may have been cut inside its last character, which does not make it binary.
fn is_binary(body: &[u8]) -> bool {
    std::str::from_utf8(body).is_err_and(|error| error.error_len().is_some())
}

/// Changes only the blanks of valid JSON. Parsing and printing it would lose the order of keys and
/// the digits of long numbers.
fn indent_json(json: &str) -> String {
    let mut out = String::new();
    let mut depth = 0;
    let mut characters = json.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => {
                out.push(character);
                copy_rest_of_string(&mut characters, &mut out);
            }
            '{' | '[' => {
                depth += 1;
                out.push(character);
                start_line(&mut out, depth);
            }
            '}' | ']' => {
                depth -= 1;
                start_line(&mut out, depth);
                out.push(character);
            }
            ',' => {
                out.push(character);
                start_line(&mut out, depth);
            }
            ':' => out.push_str(": "),
            _ if character.is_whitespace() => {}
            _ => out.push(character),
        }
    }
    out
}

/// Copies a JSON string up to and including its closing quote.
fn copy_rest_of_string(characters: &mut Chars<'_>, out: &mut String) {
    let mut is_escaped = false;
    for character in characters {
        out.push(character);
        if is_escaped {
            is_escaped = false;
        } else if character == '\\' {
            is_escaped = true;
        } else if character == '"' {
            return;
        }
    }
}

fn start_line(out: &mut String, depth: usize) {
    out.push('\n');
    out.push_str(&"  ".repeat(depth.min(MAX_INDENT_LEVELS)));
}

fn hex_dump(body: &[u8]) -> String {
    let mut dump = String::new();
    for (line_index, bytes) in body.chunks(HEX_BYTES_PER_LINE).enumerate() {
        let mut digits = String::new();
        let mut characters = String::new();
        for &byte in bytes {
            digits += &format!("{byte:02x} ");
            let shown = if byte.is_ascii_graphic() { byte } else { b'.' };
            characters.push(shown.into());
        }
        let offset = line_index * HEX_BYTES_PER_LINE;
        dump += &format!("{offset:08x}  {digits:<48} {characters}\n");
    }
    dump
}

#[cfg(test)]
mod tests {
    use super::indent_json;

    #[test]
    fn indenting_json_changes_only_the_blanks_between_tokens() {
        let compact = r#"{"b":[123456789012345678901234, 10.10],"a":"\",{ "}"#;
        let indented = r#"{
  "b": [
    123456789012345678901234,
    10.10
  ],
  "a": "\",{ "
}"#;
        assert_eq!(indent_json(compact), indented);
    }
}
