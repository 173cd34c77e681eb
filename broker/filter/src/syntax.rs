//! Parsing within bounds, and reading the parse tree's leaves.

use std::ops::ControlFlow;

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use crate::types::Type;
use crate::value::Value;
use crate::{MAX_SOURCE_BYTES, Unsupported};

/// Checked before anything recurses over the tree.
const MAX_DEPTH: u32 = 128;
/// The parser reports about once in a hundred operations. Only recovery from errors needs this many.
const MAX_PARSER_REPORTS: u32 = 3000;

pub(crate) fn parse(source: &str) -> Result<Tree, Unsupported> {
    let whole = |construct: String| Unsupported {
        line: 1,
        column: 1,
        construct,
    };
    if source.len() > MAX_SOURCE_BYTES {
        return Err(whole(format!(
            "a source of more than {MAX_SOURCE_BYTES} bytes"
        )));
    }
    let (mut parser, mut reports) = (Parser::new(), 0);
    parser
        .set_language(&tree_sitter_java::LANGUAGE.into())
        .map_err(|error| whole(error.to_string()))?;
    let mut watch = |_: &ParseState| {
        reports += 1;
        if reports > MAX_PARSER_REPORTS {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    let mut read = |at: usize, _| source.as_bytes().get(at..).unwrap_or_default();
    let tree = parser.parse_with_options(
        &mut read,
        None,
        Some(ParseOptions::new().progress_callback(&mut watch)),
    );
    let tree = tree.ok_or_else(|| whole("text that is not Java".into()))?;
    check_shape(&tree, source)?;
    Ok(tree)
}

fn check_shape(tree: &Tree, source: &str) -> Result<(), Unsupported> {
    let mut cursor = tree.walk();
    loop {
        let node = cursor.node();
        if node.is_error() || node.is_missing() {
            return Err(unsupported(node, source, "a syntax error"));
        }
        if cursor.depth() > MAX_DEPTH {
            return Err(unsupported(
                node,
                source,
                format!("nesting deeper than {MAX_DEPTH}"),
            ));
        }
        if !cursor.goto_first_child() {
            while !cursor.goto_next_sibling() {
                if !cursor.goto_parent() {
                    return Ok(());
                }
            }
        }
    }
}

pub(crate) fn unsupported(node: Node<'_>, source: &str, construct: impl ToString) -> Unsupported {
    let line_so_far = source
        .get(..node.start_byte())
        .unwrap_or_default()
        .rsplit('\n')
        .next()
        .unwrap_or_default();
    let construct = construct.to_string().chars().take(200).collect();
    Unsupported {
        line: node.start_position().row + 1,
        column: line_so_far.chars().count() + 1,
        construct,
    }
}

/// A node's named children, without comments.
pub(crate) fn parts(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk())
        .filter(|child| !child.is_extra())
        .collect()
}

/// None if Java would refuse it too. A number's text may start with a minus.
pub(crate) fn literal(kind: &str, text: &str) -> Option<(Value, Type)> {
    let unquoted = || unescape(text.get(1..text.len() - 1)?);
    Some(match kind {
        "true" | "false" => (Value::Boolean(kind == "true"), Type::BOOLEAN),
        "null_literal" => (Value::Null, Type::Null),
        "string_literal" if !text.starts_with("\"\"\"") => {
            (Value::Text(unquoted()?.into()), Type::String)
        }
        "character_literal" => (
            Value::Char(<[u16; 1]>::try_from(unquoted()?).ok()?[0]),
            Type::CHAR,
        ),
        "decimal_floating_point_literal" => (
            Value::Double(
                text.replace('_', "")
                    .trim_end_matches(['d', 'D'])
                    .parse()
                    .ok()?,
            ),
            Type::DOUBLE,
        ),
        _ if kind.ends_with("_integer_literal") => {
            integer(&text.replace('_', "").to_ascii_lowercase())?
        }
        _ => return None,
    })
}

fn integer(text: &str) -> Option<(Value, Type)> {
    let (digits, is_long) = (text.trim_end_matches('l'), text.ends_with('l'));
    let prefixed = [("0x", 16), ("0b", 2), ("0", 8)].into_iter();
    let radix = prefixed
        .filter_map(|(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix)))
        .find(|it| !it.0.is_empty());
    Some(match (radix, is_long) {
        (Some((digits, radix)), true) => (
            Value::Long(u64::from_str_radix(digits, radix).ok()? as i64),
            Type::LONG,
        ),
        (Some((digits, radix)), false) => (
            Value::Int(u32::from_str_radix(digits, radix).ok()? as i32),
            Type::INT,
        ),
        (None, true) => (Value::Long(digits.parse().ok()?), Type::LONG),
        (None, false) => (Value::Int(digits.parse().ok()?), Type::INT),
    })
}

fn unescape(mut text: &str) -> Option<Vec<u16>> {
    let mut units = Vec::new();
    while let Some((plain, escaped)) = text.split_once('\\') {
        units.extend(plain.encode_utf16());
        let (unit, length) = match escaped.bytes().next()? {
            b'u' => (u16::from_str_radix(escaped.get(1..5)?, 16).ok()?, 5),
            first @ b'0'..=b'7' => {
                let digits = escaped.bytes().take(if first <= b'3' { 3 } else { 2 });
                let length = digits
                    .take_while(|digit| (b'0'..=b'7').contains(digit))
                    .count();
                (u16::from_str_radix(&escaped[..length], 8).ok()?, length)
            }
            letter => (
                b"\x08\t\n\x0C\r\"'\\"[b"btnfr\"'\\".iter().position(|known| *known == letter)?]
                    .into(),
                1,
            ),
        };
        units.push(unit);
        text = &escaped[length..];
    }
    units.extend(text.encode_utf16());
    Some(units)
}
