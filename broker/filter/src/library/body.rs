//! What a filter can do with a `byte[]`, which is always the message's body or null.

use encoding_rs::Encoding;

use crate::environment::{Environment, Native};
use crate::error::Fault;
use crate::value::Value;

enum Charset {
    /// `encoding_rs` takes the name ISO-8859-1 for Windows-1252, which Java does not.
    Latin1,
    Other(&'static Encoding),
}

fn bytes<'a>(environment: &'a mut Environment<'_>, array: &Value) -> Result<&'a [u8], Fault> {
    if array.is_null() {
        return Err(Fault::null_pointer());
    }
    environment.body()
}

/// `array.length`
pub(crate) fn length(
    environment: &mut Environment<'_>,
    operands: &[Value],
) -> Result<Value, Fault> {
    let [array] = operands else {
        unreachable!("a field access has one operand")
    };
    Ok(Value::Int(bytes(environment, array)?.len() as i32))
}

/// `array[index]`
pub(crate) fn element(
    environment: &mut Environment<'_>,
    operands: &[Value],
) -> Result<Value, Fault> {
    let [array, index] = operands else {
        unreachable!("an array access has two operands")
    };
    match bytes(environment, array)?.get(index.int() as usize) {
        // Java's bytes are signed.
        Some(byte) => Ok(Value::Int(i32::from(*byte as i8))),
        None => Err(Fault::thrown("ArrayIndexOutOfBoundsException", index.int())),
    }
}

/// `new String(array, charset)`, if the charset is one of the subset.
pub(crate) fn decoder(charset_name: &str) -> Option<Native> {
    let normalised = charset_name.to_ascii_uppercase().replace(['-', '_'], "");
    Some(match normalised.as_str() {
        "UTF8" => |environment, operands| {
            decode(environment, operands, Charset::Other(encoding_rs::UTF_8))
        },
        "GBK" | "GB2312" | "GB18030" => |environment, operands| {
            decode(environment, operands, Charset::Other(encoding_rs::GB18030))
        },
        "ISO88591" => |environment, operands| decode(environment, operands, Charset::Latin1),
        _ => return None,
    })
}

fn decode(
    environment: &mut Environment<'_>,
    operands: &[Value],
    charset: Charset,
) -> Result<Value, Fault> {
    let [array] = operands else {
        unreachable!("the charset is resolved at compile time")
    };
    // Each byte makes at most one code unit.
    let max_units = bytes(environment, array)?.len();
    environment
        .budget
        .spend_bytes(max_units * size_of::<u16>())?;

    let body = environment.body()?;
    match charset {
        Charset::Latin1 => Ok(Value::Text(body.iter().copied().map(u16::from).collect())),
        Charset::Other(encoding) => {
            let (text, _had_errors) = encoding.decode_without_bom_handling(body);
            Ok(Value::from(text.as_ref()))
        }
    }
}
