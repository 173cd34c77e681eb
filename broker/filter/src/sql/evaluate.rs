//! Judging one message, in SQL's logic of true, false and unknown.

use super::number::Number;
use super::tree::{Comparison, Kind, Node, Place, Test};

/// The message's properties by their slots.
type Properties<'a> = &'a [Option<&'a [u8]>];

/// A property that is compared as a number is none. The whole expression then rejects the message.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct NotANumber;

/// None stands for unknown.
type Truth = Result<Option<bool>, NotANumber>;

#[derive(Clone, Copy)]
enum Value<'a> {
    Unknown,
    Boolean(bool),
    Number(Number),
    Text(&'a [u8]),
}

/// As in Apache's filter, a property by itself is false, even if it says `true`.
pub(super) fn truth(node: &Node, properties: Properties<'_>) -> Truth {
    Ok(match value(node, properties)? {
        Value::Unknown => None,
        Value::Boolean(is_true) => Some(is_true),
        Value::Number(_) | Value::Text(_) => Some(false),
    })
}

fn value<'a>(node: &'a Node, properties: Properties<'a>) -> Result<Value<'a>, NotANumber> {
    let of_truth = |truth: Option<bool>| truth.map_or(Value::Unknown, Value::Boolean);
    let truth_of = |operand| truth(operand, properties);
    Ok(match &node.kind {
        Kind::Null => Value::Unknown,
        Kind::Boolean(is_true) => Value::Boolean(*is_true),
        Kind::Number(number) => Value::Number(*number),
        Kind::Text(text) => Value::Text(text.as_bytes()),
        Kind::Property(slot) => properties[*slot].map_or(Value::Unknown, Value::Text),
        Kind::Negate(operand) => match value(operand, properties)? {
            Value::Number(number) => Value::Number(number.negated()),
            _ => Value::Unknown,
        },
        Kind::Not(operand) => of_truth(truth_of(operand)?.map(|is_true| !is_true)),
        Kind::All(operands) => of_truth(combine(operands.iter().map(truth_of), false)?),
        Kind::Any(operands) => of_truth(combine(operands.iter().map(truth_of), true)?),
        Kind::Test(test, operands) => of_truth(run(test, operands, properties)?),
    })
}

/// `AND` if `decisive` is false, and otherwise `OR`. What follows a decisive operand is not looked at.
fn combine(truths: impl Iterator<Item = Truth>, decisive: bool) -> Truth {
    let mut result = Some(!decisive);
    for truth in truths {
        match truth? {
            Some(is_true) if is_true == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => result = None,
        }
    }
    Ok(result)
}

fn run(test: &Test, operands: &[Node], properties: Properties<'_>) -> Truth {
    let left = value(&operands[0], properties)?;
    let compare_with =
        |comparison, index: usize| compare(comparison, left, value(&operands[index], properties)?);
    match (test, left) {
        (Test::Compare(comparison), _) => compare_with(*comparison, 1),
        (Test::IsNull, _) => Ok(Some(matches!(left, Value::Unknown))),
        (Test::Between { is_negated }, _) => {
            let bounds = [
                (Comparison::GreaterOrEqual, 1),
                (Comparison::LessOrEqual, 2),
            ];
            let truths = bounds
                .into_iter()
                .map(|(comparison, index)| compare_with(comparison, index));
            Ok(combine(truths, false)?.map(|is_within| is_within != *is_negated))
        }
        (Test::In(texts), Value::Text(text)) => {
            let found = texts.binary_search_by(|listed| listed.as_bytes().cmp(text));
            Ok(Some(found.is_ok()))
        }
        (Test::In(_), _) => Ok(None),
        (
            Test::Search {
                place,
                text,
                is_negated,
            },
            Value::Text(property),
        ) if !text.is_empty() => Ok(Some(holds(property, text, *place) != *is_negated)),
        (Test::Search { .. }, _) => Ok(Some(false)),
    }
}

fn holds(property: &[u8], text: &str, place: Place) -> bool {
    let text = text.as_bytes();
    match place {
        Place::Anywhere => memchr::memmem::find(property, text).is_some(),
        Place::Start => property.starts_with(text),
        Place::End => property.ends_with(text),
    }
}

/// The other operand decides how a text is read.
fn compare(comparison: Comparison, left: Value<'_>, right: Value<'_>) -> Truth {
    let read = |text, beside| Number::read_beside(beside, text).ok_or(NotANumber);
    let order = match (left, right) {
        (Value::Unknown, _) | (_, Value::Unknown) => return Ok(None),
        (Value::Text(left), Value::Text(right)) if comparison == Comparison::Equal => {
            left.cmp(right)
        }
        (Value::Text(left), Value::Text(right)) => {
            let any_real = Number::Real(0.0);
            read(left, any_real)?.compare(read(right, any_real)?)
        }
        (Value::Text(left), Value::Number(right)) => read(left, right)?.compare(right),
        (Value::Number(left), Value::Text(right)) => left.compare(read(right, left)?),
        (Value::Number(left), Value::Number(right)) => left.compare(right),
        (Value::Boolean(left), Value::Boolean(right)) => left.cmp(&right),
        (Value::Boolean(is_true), Value::Text(text))
        | (Value::Text(text), Value::Boolean(is_true)) => {
            text.eq_ignore_ascii_case(b"true").cmp(&is_true)
        }
        (Value::Boolean(_), Value::Number(_)) | (Value::Number(_), Value::Boolean(_)) => {
            return Ok(Some(false));
        }
    };
    Ok(Some(comparison.holds(order)))
}
