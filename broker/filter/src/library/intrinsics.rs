//! The natives that the compiler emits for Java's syntax. A filter cannot call them by name.

use crate::environment::Environment;
use crate::error::Fault;
use crate::value::Value;

/// `left + right`, where at least one of them is a `String`.
pub(crate) fn concatenate(_: &mut Environment<'_>, operands: &[Value]) -> Result<Value, Fault> {
    let [left, right] = operands else {
        unreachable!("+ has two operands")
    };
    let left = left.to_text();
    let right = right.to_text();
    Ok(Value::Text(
        left.iter().chain(right.iter()).copied().collect(),
    ))
}

/// `left == right`, where at least one of them is the literal `null`.
pub(crate) fn are_all_null(_: &mut Environment<'_>, operands: &[Value]) -> Result<Value, Fault> {
    Ok(Value::Boolean(operands.iter().all(Value::is_null)))
}

/// Passes on the receiver of an instance method, and throws if it is null.
pub(crate) fn check_receiver(_: &mut Environment<'_>, operands: &[Value]) -> Result<Value, Fault> {
    let [receiver] = operands else {
        unreachable!("a call has one receiver")
    };
    if receiver.is_null() {
        return Err(Fault::null_pointer());
    }
    Ok(receiver.clone())
}

/// Stands in for `System.out.println` and its like, whose output goes nowhere.
pub(crate) fn discard(_: &mut Environment<'_>, _: &[Value]) -> Result<Value, Fault> {
    Ok(Value::Null)
}
