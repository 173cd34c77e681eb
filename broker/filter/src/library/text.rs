//! The methods of `String` and of `StringUtils`.

use super::characters::{self, trim};
use super::method::methods;
use crate::environment::Environment;
use crate::error::Fault;
use crate::value::Value;

/// What `indexOf` gives if there is no match.
const NOT_FOUND: i32 = -1;

methods! {
    environment;

    "int String#length" [string] => string.text()?.len() as i32,
    "boolean String#isEmpty" [string] => string.text()?.is_empty(),
    "char String#charAt int" [string, index] => char_at(string.text()?, index.int())?,
    "String String#substring int" [string, start] =>
        substring(string.text()?, start.int(), string.text()?.len() as i32)?,
    "String String#substring int int" [string, start, end] =>
        substring(string.text()?, start.int(), end.int())?,
    "boolean String#equalsIgnoreCase String" [left, right] => equal_ignoring_case(left, right),
    "boolean String#startsWith String" [string, prefix] =>
        string.text()?.starts_with(prefix.text()?),
    "boolean String#endsWith String" [string, suffix] => string.text()?.ends_with(suffix.text()?),
    "boolean String#contains String" [string, part] =>
        contains(environment, string.text()?, part.text()?)?,
    "int String#indexOf String" [string, part] =>
        index_of(environment, string.text()?, part.text()?, 0)?,
    "int String#indexOf char" [string, character] =>
        index_of(environment, string.text()?, &character.to_text(), 0)?,
    "int String#indexOf String int" [string, part, start] => {
        // Java finds an empty string at the end even if the search starts beyond the end.
        let start = string.text()?.len().min(start.int().max(0) as usize);
        index_of(environment, string.text()?, part.text()?, start)?
    },
    "int String#indexOf char int" [string, character, start] =>
        index_of(environment, string.text()?, &character.to_text(), start.int().max(0) as usize)?,
    "int String#lastIndexOf String" [string, part] =>
        last_index_of(environment, string.text()?, part.text()?)?,
    "int String#lastIndexOf char" [string, character] =>
        last_index_of(environment, string.text()?, &character.to_text())?,
    "int String#compareTo String" [left, right] => compare(left.text()?, right.text()?),
    "int String#hashCode" [string] => hash_code(string.text()?),
    "String String#concat String" [left, right] =>
        [left.text()?, right.text()?].concat().as_slice(),
    "String String#trim" [string] => trim(string.text()?),
    "String String#toLowerCase" [string] => to_lower_case(string.text()?),
    "String String#toUpperCase" [string] => to_upper_case(string.text()?),
    "String String#toLowerCase Locale" [string, _locale] => to_lower_case(string.text()?),
    "String String#toUpperCase Locale" [string, _locale] => to_upper_case(string.text()?),
    "String String#replace String String" [string, old, new] =>
        replace(environment, string.text()?, old.text()?, new.text()?)?,
    "String String#replace char char" [string, old, new] =>
        replace(environment, string.text()?, &old.to_text(), &new.to_text())?,

    // Unlike the methods of `String`, these accept null.
    "boolean StringUtils.isEmpty String" [string] => is_empty(string),
    "boolean StringUtils.isNotEmpty|isNoneEmpty|hasLength String*" strings =>
        !strings.iter().any(is_empty),
    "boolean StringUtils.isAnyEmpty String*" strings => strings.iter().any(is_empty),
    "boolean StringUtils.isBlank|isAnyBlank String*" strings => strings.iter().any(is_blank),
    "boolean StringUtils.isNotBlank|isNoneBlank|hasText String*" strings =>
        !strings.iter().any(is_blank),
    "boolean StringUtils.isNumeric String" [string] => is_numeric(string),
    "boolean StringUtils.equals|equalsAny String String*" [string, others @ ..] =>
        others.iter().any(|other| other.equals(string)),
    "boolean StringUtils.equalsIgnoreCase String String" [left, right] =>
        equal_ignoring_case(left, right),
    "boolean StringUtils.contains String String" [string, part] =>
        !string.is_null()
            && !part.is_null()
            && contains(environment, string.text()?, part.text()?)?,
    "boolean StringUtils.containsIgnoreCase String String" [string, part] =>
        !string.is_null()
            && !part.is_null()
            && contains(environment, &fold_case(string), &fold_case(part))?,
    "boolean StringUtils.startsWith String String" [string, prefix] =>
        string.is_null() == prefix.is_null()
            && string.text_or_empty().starts_with(prefix.text_or_empty()),
    "boolean StringUtils.endsWith String String" [string, suffix] =>
        string.is_null() == suffix.is_null()
            && string.text_or_empty().ends_with(suffix.text_or_empty()),
    "int StringUtils.length String" [string] => string.text_or_empty().len() as i32,
    "String StringUtils.trim String" [string] =>
        if string.is_null() { Value::Null } else { trim(string.text()?).into() },
    "String StringUtils.trimToEmpty String" [string] => trim(string.text_or_empty()),
    "String StringUtils.defaultString String" [string] => string.text_or_empty(),
    "String StringUtils.defaultString String String" [string, default] =>
        if string.is_null() { default.clone() } else { string.clone() },
    "String StringUtils.defaultIfEmpty String String" [string, default] =>
        if is_empty(string) { default.clone() } else { string.clone() },
    "String StringUtils.defaultIfBlank String String" [string, default] =>
        if is_blank(string) { default.clone() } else { string.clone() },
}

fn substring(text: &[u16], start: i32, end: i32) -> Result<&[u16], Fault> {
    // A negative index becomes a huge one, which is out of bounds too.
    text.get(start as usize..end as usize).ok_or_else(|| {
        Fault::thrown(
            "StringIndexOutOfBoundsException",
            format!("{start} to {end}"),
        )
    })
}

fn char_at(text: &[u16], index: i32) -> Result<Value, Fault> {
    let one_unit = substring(text, index, index.wrapping_add(1))?;
    Ok(Value::Char(one_unit[0]))
}

/// `String.compareTo`: the difference of the first code units that differ, or else of the lengths.
fn compare(left: &[u16], right: &[u16]) -> i32 {
    for (left_unit, right_unit) in left.iter().zip(right) {
        if left_unit != right_unit {
            return i32::from(*left_unit) - i32::from(*right_unit);
        }
    }
    left.len() as i32 - right.len() as i32
}

fn hash_code(text: &[u16]) -> i32 {
    let mut hash = 0_i32;
    for unit in text {
        hash = hash.wrapping_mul(31).wrapping_add(i32::from(*unit));
    }
    hash
}

fn to_lower_case(text: &[u16]) -> String {
    String::from_utf16_lossy(text).to_lowercase()
}

fn to_upper_case(text: &[u16]) -> String {
    String::from_utf16_lossy(text).to_uppercase()
}

fn is_empty(string: &Value) -> bool {
    string.text_or_empty().is_empty()
}

fn is_blank(string: &Value) -> bool {
    string
        .text_or_empty()
        .iter()
        .copied()
        .all(characters::is_whitespace)
}

fn is_numeric(string: &Value) -> bool {
    let text = string.text_or_empty();
    !text.is_empty() && text.iter().copied().all(characters::is_digit)
}

fn fold_case(string: &Value) -> Vec<u16> {
    string
        .text_or_empty()
        .iter()
        .copied()
        .map(characters::fold_case)
        .collect()
}

fn equal_ignoring_case(left: &Value, right: &Value) -> bool {
    left.is_null() == right.is_null() && fold_case(left) == fold_case(right)
}

/// The first of `starts` at which `part` lies in `text`. The search ends at a start that is beyond
/// the text. It can take quadratic time, so partial matches are charged to the budget.
fn find(
    environment: &mut Environment<'_>,
    text: &[u16],
    part: &[u16],
    starts: impl Iterator<Item = usize>,
) -> Result<Option<usize>, Fault> {
    for start in starts {
        let Some(rest) = text.get(start..) else {
            break;
        };
        let matched = rest
            .iter()
            .zip(part)
            .take_while(|(found, wanted)| found == wanted)
            .count();
        environment.budget.spend_bytes(matched)?;
        if matched == part.len() {
            return Ok(Some(start));
        }
    }
    Ok(None)
}

fn contains(environment: &mut Environment<'_>, text: &[u16], part: &[u16]) -> Result<bool, Fault> {
    Ok(find(environment, text, part, 0..)?.is_some())
}

fn index_of(
    environment: &mut Environment<'_>,
    text: &[u16],
    part: &[u16],
    start: usize,
) -> Result<i32, Fault> {
    let found = find(environment, text, part, start..)?;
    Ok(found.map_or(NOT_FOUND, |index| index as i32))
}

fn last_index_of(
    environment: &mut Environment<'_>,
    text: &[u16],
    part: &[u16],
) -> Result<i32, Fault> {
    let found = find(environment, text, part, (0..=text.len()).rev())?;
    Ok(found.map_or(NOT_FOUND, |index| index as i32))
}

fn replace(
    environment: &mut Environment<'_>,
    text: &[u16],
    old: &[u16],
    new: &[u16],
) -> Result<Value, Fault> {
    let mut result = Vec::new();
    let mut copied_up_to = 0;
    let mut search_from = 0;
    while let Some(index) = find(environment, text, old, search_from..)? {
        environment.budget.spend_bytes(size_of_val(new))?;
        result.extend_from_slice(&text[copied_up_to..index]);
        result.extend_from_slice(new);
        copied_up_to = index + old.len();
        // An empty `old` matches everywhere, so the search must move on by itself.
        search_from = index + old.len().max(1);
    }
    result.extend_from_slice(&text[copied_up_to..]);
    Ok(Value::Text(result.into()))
}
