//! `Pattern`, `Matcher`, and the methods of `String` that take a regular expression. The value of a
//! `Pattern` is its text, with its flags written in.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::method::methods;
use crate::budget::Budget;
use crate::environment::Environment;
use crate::error::Fault;
use crate::pattern::{Extent, Groups, Pattern, search_on_from};
use crate::value::Value;

pub(super) const CASE_INSENSITIVE: i32 = 2;
pub(super) const DOTALL: i32 = 32;

methods! {
    environment;

    "boolean String#matches String" [string, regex] => matches(environment.budget, regex, string)?,
    "boolean Pattern.matches String String" [regex, string] =>
        matches(environment.budget, regex, string)?,
    "String[] String#split String" [string, regex] => split(environment.budget, regex, string, 0)?,
    "String[] String#split String int" [string, regex, limit] =>
        split(environment.budget, regex, string, limit.int())?,
    "String[] Pattern#split String" [regex, string] => split(environment.budget, regex, string, 0)?,
    "String String#replaceAll String String" [string, regex, new] =>
        replace(environment.budget, regex, string, new, usize::MAX)?,
    "String String#replaceFirst String String" [string, regex, new] =>
        replace(environment.budget, regex, string, new, 1)?,

    "Pattern Pattern.compile String" [regex] => regex.text()?,
    "Pattern Pattern.compile String int" [regex, flags] => with_flags(regex, flags.int())?,
    "String Pattern.quote String" [string] =>
        format!(r"\Q{}\E", to_string(string)?.replace(r"\E", r"\E\\E\Q")),
    "Matcher Pattern#matcher String" [regex, string] =>
        Value::Matcher(Arc::new(Mutex::new(Matcher::new(regex, string)?))),
    "boolean Matcher#matches" [matcher] =>
        state_of(matcher)?.lock().search(environment.budget, Extent::Whole)?,
    "boolean Matcher#find" [matcher] =>
        state_of(matcher)?.lock().search(environment.budget, Extent::Part)?,
    "String Matcher#group" [matcher] => state_of(matcher)?.lock().group(environment.budget, 0)?,
    "String Matcher#group int" [matcher, group] =>
        state_of(matcher)?.lock().group(environment.budget, group.int())?,
}

/// Whether a method's first argument is a regular expression. A receiver does not count.
pub(crate) fn takes_pattern_first(class: &str, name: &str) -> bool {
    matches!(
        (class, name),
        (
            "String",
            "matches" | "split" | "replaceAll" | "replaceFirst"
        ) | ("Pattern", "compile" | "matches")
    )
}

#[derive(Debug)]
pub(crate) struct Matcher {
    regex: Value,
    text: String,
    /// This is none unless the last search has found a match.
    groups: Option<Groups>,
    search_from: usize,
}

impl Matcher {
    fn new(regex: &Value, string: &Value) -> Result<Self, Fault> {
        Ok(Self {
            regex: regex.text()?.into(),
            text: to_string(string)?,
            groups: None,
            search_from: 0,
        })
    }

    fn search(&mut self, budget: &mut Budget, extent: Extent) -> Result<bool, Fault> {
        budget.spend_bytes(self.regex.text_bytes())?;
        let pattern = Pattern::cached(self.regex.text()?, extent, budget)?;
        let from = match extent {
            Extent::Whole => 0,
            Extent::Part => self.search_from,
        };
        self.groups = pattern.find(&self.text, from, budget)?;
        match self.whole_match() {
            Some(found) => self.search_from = search_on_from(&self.text, &found),
            // A search that fails has read all the rest, and may be repeated.
            None => budget.spend_bytes(self.text.len())?,
        }
        Ok(self.groups.is_some())
    }

    fn whole_match(&self) -> Option<Range<usize>> {
        self.groups.as_ref()?[0].clone()
    }

    /// Searches on, and returns where the match is.
    fn next_match(&mut self, budget: &mut Budget) -> Result<Option<Range<usize>>, Fault> {
        self.search(budget, Extent::Part)?;
        Ok(self.whole_match())
    }

    fn group_text(&self, group: i32) -> Result<Option<&str>, Fault> {
        let Some(groups) = &self.groups else {
            return Err(Fault::thrown("IllegalStateException", "No match found"));
        };
        let Some(range) = groups.get(group as usize) else {
            let text = format!("No group {group}");
            return Err(Fault::thrown("IndexOutOfBoundsException", text));
        };
        Ok(range.clone().map(|range| &self.text[range]))
    }

    fn group(&self, budget: &mut Budget, group: i32) -> Result<Value, Fault> {
        let text = self.group_text(group)?;
        budget.spend_bytes(text.map_or(0, str::len))?;
        Ok(text.map_or(Value::Null, Value::from))
    }

    /// Adds a replacement to `out`. In it, `$1` stands for a group and a backslash escapes.
    fn expand(&self, new: &str, budget: &mut Budget, out: &mut String) -> Result<(), Fault> {
        let illegal = || Fault::thrown("IllegalArgumentException", "Illegal replacement");
        let group_count = self.groups.as_ref().map_or(0, Vec::len) as u32;
        budget.spend_bytes(new.len())?;
        let mut rest = new.chars().peekable();
        while let Some(next) = rest.next() {
            match next {
                '\\' => out.push(rest.next().ok_or_else(illegal)?),
                '$' => {
                    let first = rest.next().and_then(|digit| digit.to_digit(10));
                    let mut group = first.ok_or_else(illegal)?;
                    while let Some(digit) = rest.peek().and_then(|digit| digit.to_digit(10))
                        && group * 10 + digit < group_count
                    {
                        group = group * 10 + digit;
                        rest.next();
                    }
                    let text = self.group_text(group as i32)?.unwrap_or_default();
                    budget.spend_bytes(text.len())?;
                    out.push_str(text);
                }
                _ => out.push(next),
            }
        }
        Ok(())
    }
}

fn state_of(matcher: &Value) -> Result<&Mutex<Matcher>, Fault> {
    match matcher {
        Value::Matcher(state) => Ok(state),
        _ => Err(Fault::null_pointer()),
    }
}

fn to_string(string: &Value) -> Result<String, Fault> {
    Ok(String::from_utf16_lossy(string.text()?))
}

fn with_flags(regex: &Value, flags: i32) -> Result<String, Fault> {
    let prefix = match flags {
        0 => "",
        CASE_INSENSITIVE => "(?i)",
        DOTALL => "(?s)",
        _ if flags == CASE_INSENSITIVE | DOTALL => "(?is)",
        _ => {
            let cause = format!("it cannot use the flags {flags} of a regular expression");
            return Err(Fault::Impossible(cause));
        }
    };
    Ok(format!("{prefix}{}", to_string(regex)?))
}

fn matches(budget: &mut Budget, regex: &Value, string: &Value) -> Result<bool, Fault> {
    Matcher::new(regex, string)?.search(budget, Extent::Whole)
}

/// A positive `limit` bounds the count of parts. With 0, empty parts at the end are left out.
fn split(budget: &mut Budget, regex: &Value, string: &Value, limit: i32) -> Result<Value, Fault> {
    let mut matcher = Matcher::new(regex, string)?;
    let mut parts = Vec::new();
    let mut part_start = 0;
    while parts.len() as i32 + 1 != limit
        && let Some(separator) = matcher.next_match(budget)?
    {
        // An empty match at the start makes no empty part.
        if separator.end > 0 {
            budget.spend_bytes(size_of::<Value>())?;
            parts.push(Value::from(&matcher.text[part_start..separator.start]));
            part_start = separator.end;
        }
    }
    let is_split = !parts.is_empty();
    parts.push(Value::from(&matcher.text[part_start..]));
    while limit == 0 && is_split && parts.pop_if(|last| last.text_bytes() == 0).is_some() {}
    Ok(Value::Texts(parts.into()))
}

fn replace(
    budget: &mut Budget,
    regex: &Value,
    string: &Value,
    new: &Value,
    max_count: usize,
) -> Result<String, Fault> {
    let mut matcher = Matcher::new(regex, string)?;
    let mut result = String::new();
    let mut copied_up_to = 0;
    for _ in 0..max_count {
        let Some(found) = matcher.next_match(budget)? else {
            break;
        };
        result.push_str(&matcher.text[copied_up_to..found.start]);
        matcher.expand(&to_string(new)?, budget, &mut result)?;
        copied_up_to = found.end;
    }
    result.push_str(&matcher.text[copied_up_to..]);
    Ok(result)
}

fn parts_of(array: &Value) -> Result<&[Value], Fault> {
    match array {
        Value::Texts(parts) => Ok(parts),
        _ => Err(Fault::null_pointer()),
    }
}

/// `array.length` of a `String[]`
pub(crate) fn length(_: &mut Environment<'_>, operands: &[Value]) -> Result<Value, Fault> {
    let [array] = operands else {
        unreachable!("a field access has one operand")
    };
    Ok(Value::Int(parts_of(array)?.len() as i32))
}

/// `array[index]` of a `String[]`
pub(crate) fn element(_: &mut Environment<'_>, operands: &[Value]) -> Result<Value, Fault> {
    let [array, index] = operands else {
        unreachable!("an array access has two operands")
    };
    let part = parts_of(array)?.get(index.int() as usize).cloned();
    part.ok_or_else(|| Fault::thrown("ArrayIndexOutOfBoundsException", index.int()))
}
