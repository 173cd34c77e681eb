//! `String` and `StringUtils`.

use super::numbers::digit;
use crate::Fault;
use crate::interpreter::Machine;
use crate::value::{Value, thrown};

methods! { |machine, it|
    "int String#length" => it[0].text()?.len() as i32,
    "boolean String#isEmpty" => it[0].text()?.is_empty(),
    "char String#charAt int" => Value::Char(substring(&it[0], it[1].int(), it[1].int().wrapping_add(1))?[0]),
    "String String#substring int" => substring(&it[0], it[1].int(), it[0].text()?.len() as i32)?,
    "String String#substring int int" => substring(&it[0], it[1].int(), it[2].int())?,
    "boolean String#equalsIgnoreCase String" => equal_ignoring_case(&it[0], &it[1]),
    "boolean String#startsWith String" => it[0].text()?.starts_with(it[1].text()?),
    "boolean String#endsWith String" => it[0].text()?.ends_with(it[1].text()?),
    "boolean String#contains String" => find(machine, it[0].text()?, it[1].text()?, 0..)? >= 0,
    "int String#indexOf String" => find(machine, it[0].text()?, it[1].text()?, 0..)?,
    "int String#indexOf char" => find(machine, it[0].text()?, &it[1].to_text(), 0..)?,
    "int String#indexOf String int" => {
        find(machine, it[0].text()?, it[1].text()?, it[0].text()?.len().min(it[2].int().max(0) as usize)..)?
    },
    "int String#indexOf char int" => find(machine, it[0].text()?, &it[1].to_text(), it[2].int().max(0) as usize..)?,
    "int String#lastIndexOf String" => find_last(machine, it[0].text()?, it[1].text()?)?,
    "int String#lastIndexOf char" => find_last(machine, it[0].text()?, &it[1].to_text())?,
    "int String#compareTo String" => {
        let (left, right) = (it[0].text()?, it[1].text()?);
        let first_difference = left.iter().zip(right).map(|(a, b)| i32::from(*a) - i32::from(*b)).find(|it| *it != 0);
        first_difference.unwrap_or(left.len() as i32 - right.len() as i32)
    },
    "int String#hashCode" => it[0].text()?.iter().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add((*unit).into())),
    "String String#concat String" => &*[it[0].text()?, it[1].text()?].concat(),
    "String String#trim" => trimmed(it[0].text()?),
    "String String#toLowerCase" => &*String::from_utf16_lossy(it[0].text()?).to_lowercase(),
    "String String#toUpperCase" => &*String::from_utf16_lossy(it[0].text()?).to_uppercase(),
    "String String#toLowerCase Locale" => &*String::from_utf16_lossy(it[0].text()?).to_lowercase(),
    "String String#toUpperCase Locale" => &*String::from_utf16_lossy(it[0].text()?).to_uppercase(),
    "String String#replace String String" => replace(machine, it[0].text()?, it[1].text()?, it[2].text()?)?,
    "String String#replace char char" => replace(machine, it[0].text()?, &it[1].to_text(), &it[2].to_text())?,

    "boolean StringUtils.isEmpty String" => it[0].text_or_empty().is_empty(),
    "boolean StringUtils.isNotEmpty|isNoneEmpty|hasLength String*" => it.iter().all(|it| !it.text_or_empty().is_empty()),
    "boolean StringUtils.isAnyEmpty String*" => it.iter().any(|it| it.text_or_empty().is_empty()),
    "boolean StringUtils.isBlank|isAnyBlank String*" => it.iter().any(is_blank),
    "boolean StringUtils.isNotBlank|isNoneBlank|hasText String*" => !it.iter().any(is_blank),
    "boolean StringUtils.isNumeric String" => {
        !it[0].text_or_empty().is_empty() && it[0].text_or_empty().iter().all(|unit| digit(*unit).is_some())
    },
    "boolean StringUtils.equals|equalsAny String String*" => it[1..].iter().any(|other| other.equals(&it[0])),
    "boolean StringUtils.equalsIgnoreCase String String" => equal_ignoring_case(&it[0], &it[1]),
    "boolean StringUtils.contains String String" => {
        !it.iter().any(Value::is_null) && find(machine, it[0].text()?, it[1].text()?, 0..)? >= 0
    },
    "boolean StringUtils.containsIgnoreCase String String" => {
        !it.iter().any(Value::is_null) && find(machine, &folded(&it[0]), &folded(&it[1]), 0..)? >= 0
    },
    "boolean StringUtils.startsWith String String" => {
        it[0].is_null() == it[1].is_null() && it[0].text_or_empty().starts_with(it[1].text_or_empty())
    },
    "boolean StringUtils.endsWith String String" => {
        it[0].is_null() == it[1].is_null() && it[0].text_or_empty().ends_with(it[1].text_or_empty())
    },
    "int StringUtils.length String" => it[0].text_or_empty().len() as i32,
    "String StringUtils.trim String" => if it[0].is_null() { Value::Null } else { trimmed(it[0].text()?).into() },
    "String StringUtils.trimToEmpty String" => trimmed(it[0].text_or_empty()),
    "String StringUtils.defaultString String" => it[0].text_or_empty(),
    "String StringUtils.defaultString String String" => it[usize::from(it[0].is_null())].clone(),
    "String StringUtils.defaultIfEmpty String String" => it[usize::from(it[0].text_or_empty().is_empty())].clone(),
    "String StringUtils.defaultIfBlank String String" => it[usize::from(is_blank(&it[0]))].clone(),
}

pub(crate) fn concatenate(_: &mut Machine<'_>, sides: &[Value]) -> Result<Value, Fault> {
    Ok(Value::Text(
        sides[0]
            .to_text()
            .iter()
            .chain(&*sides[1].to_text())
            .copied()
            .collect(),
    ))
}

pub(super) fn trimmed(text: &[u16]) -> &[u16] {
    let end = text
        .iter()
        .rposition(|unit| *unit > 0x20)
        .map_or(0, |last| last + 1);
    &text[text.iter().position(|unit| *unit > 0x20).unwrap_or(0)..end]
}

fn substring(text: &Value, from: i32, to: i32) -> Result<&[u16], Fault> {
    let outside = || thrown("StringIndexOutOfBoundsException", format!("{from} to {to}"));
    text.text()?
        .get(from as usize..to as usize)
        .ok_or_else(outside)
}

/// By `Character.isWhitespace`.
fn is_blank(text: &Value) -> bool {
    text.text_or_empty().iter().all(|unit| {
        matches!(unit, 9..=13 | 0x1C..=0x20 | 0x1680 | 0x180E | 0x2000..=0x2006 | 0x2008..=0x200A | 0x2028 | 0x2029 | 0x205F | 0x3000)
    })
}

/// As `equalsIgnoreCase` compares.
fn folded(text: &Value) -> Vec<u16> {
    let fold = |unit: &u16| {
        let Some(letter) = char::from_u32((*unit).into()) else {
            return *unit;
        };
        let upper = letter
            .to_uppercase()
            .next()
            .filter(|_| letter.to_uppercase().len() == 1)
            .unwrap_or(letter);
        upper.to_lowercase().next().unwrap_or(upper) as u16
    };
    text.text_or_empty().iter().map(fold).collect()
}

fn equal_ignoring_case(left: &Value, right: &Value) -> bool {
    left.is_null() == right.is_null() && folded(left) == folded(right)
}

/// The first of `starts` at which `part` lies, or -1. A search can be quadratic, so near misses are paid for.
fn find(
    machine: &mut Machine<'_>,
    text: &[u16],
    part: &[u16],
    starts: impl Iterator<Item = usize>,
) -> Result<i32, Fault> {
    for (start, rest) in starts.map_while(|start| Some((start, text.get(start..)?))) {
        let same = rest.iter().zip(part).take_while(|(a, b)| a == b).count();
        machine.spend_bytes(same)?;
        if same == part.len() {
            return Ok(start as i32);
        }
    }
    Ok(-1)
}

fn find_last(machine: &mut Machine<'_>, text: &[u16], part: &[u16]) -> Result<i32, Fault> {
    find(machine, text, part, (0..=text.len()).rev())
}

fn replace(
    machine: &mut Machine<'_>,
    text: &[u16],
    old: &[u16],
    new: &[u16],
) -> Result<Value, Fault> {
    let (mut result, mut copied, mut from) = (Vec::new(), 0, 0);
    while let Ok(at) = usize::try_from(find(machine, text, old, from..)?) {
        machine.spend_bytes(size_of_val(new))?;
        result.extend(text[copied..at].iter().chain(new));
        (copied, from) = (at + old.len(), at + old.len().max(1));
    }
    result.extend(&text[copied..]);
    Ok(Value::Text(result.into()))
}
