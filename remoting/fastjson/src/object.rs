//! Finding a struct's fields in an object, by fastjson's rules: the case of a name does not matter,
//! the last duplicate wins, and a null or empty value leaves the field's default.

use super::error::JsonError;
use super::lexer::{Lexer, Text};

pub(crate) struct FoundField {
    pub(crate) name: &'static str,
    pub(crate) value_at: usize,
}

pub(crate) struct Scanned<'a> {
    pub(crate) fields: Vec<FoundField>,
    /// Java writes the path of an object that it has written before, in place of a copy.
    pub(crate) reference: Option<Text<'a>>,
}

pub(crate) fn position_of(name: &[u8], names: &[&str]) -> Option<usize> {
    let mut known = names.iter();
    known.position(|known| known.as_bytes().eq_ignore_ascii_case(name))
}

/// Steps over the object that comes next.
pub(crate) fn scan<'a>(
    lexer: &mut Lexer<'a>,
    names: &'static [&str],
) -> Result<Scanned<'a>, JsonError> {
    let mut fields: Vec<FoundField> = Vec::with_capacity(names.len());
    let mut reference = None;
    lexer.open(b'{')?;
    while lexer.has_next(b'}') {
        let key = next_key(lexer)?.to_bytes();
        let value_at = lexer.position();
        let value = lexer.value()?.filter(|value| !value.raw().is_empty());
        if let Some(index) = position_of(&key, names) {
            let name = names[index];
            fields.retain(|earlier| earlier.name != name);
            fields.extend(value.map(|_| FoundField { name, value_at }));
        } else if *key == *b"$ref" {
            reference = value;
        }
    }
    Ok(Scanned { fields, reference })
}

fn next_key<'a>(lexer: &mut Lexer<'a>) -> Result<Text<'a>, JsonError> {
    let key = lexer.value()?.unwrap_or_default();
    lexer.expect(b':')?;
    Ok(key)
}

/// Moves from a document's start to the value at a path such as `$.consumers[0].topics`.
pub(crate) fn follow(lexer: &mut Lexer<'_>, path: &str) -> Result<(), JsonError> {
    let mut steps = path.split(['.', '[']);
    let mut is_found = steps.next() == Some("$");
    while is_found && let Some(step) = steps.next() {
        is_found = match step.strip_suffix(']').map(str::parse) {
            Some(Ok(index)) => enter_item(lexer, index)?,
            _ => enter_field(lexer, step)?,
        };
    }
    if !is_found {
        return Err(lexer.error("a `$ref` leads nowhere"));
    }
    Ok(())
}

fn enter_item(lexer: &mut Lexer<'_>, index: usize) -> Result<bool, JsonError> {
    lexer.open(b'[')?;
    let mut skipped = 0;
    while lexer.has_next(b']') {
        if skipped == index {
            return Ok(true);
        }
        lexer.value()?;
        skipped += 1;
    }
    Ok(false)
}

fn enter_field(lexer: &mut Lexer<'_>, name: &str) -> Result<bool, JsonError> {
    lexer.open(b'{')?;
    while lexer.has_next(b'}') {
        if next_key(lexer)?.to_str() == name {
            return Ok(true);
        }
        lexer.value()?;
    }
    Ok(false)
}
