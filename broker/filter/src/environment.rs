//! All that a running filter can see: one message, the group that pulls it, a clock and a budget.

use std::io;

use retrorocket_message::flags::RecordFlags;
use retrorocket_message::record::Record;
use retrorocket_message::{UnixMillis, compression};

use crate::budget::Budget;
use crate::error::Fault;
use crate::value::Value;

/// A Java method that is written in Rust. An instance method gets its receiver as first argument.
pub(crate) type Native = fn(&mut Environment<'_>, &[Value]) -> Result<Value, Fault>;

pub(crate) struct Environment<'a> {
    pub(crate) record: &'a Record<'a>,
    pub(crate) group: &'a str,
    pub(crate) budget: &'a mut Budget,
    /// While a field's initial value is worked out, the clock shows the time of compilation.
    pub(crate) frozen_clock_millis: Option<i64>,
    inflated_body: Option<Vec<u8>>,
}

impl<'a> Environment<'a> {
    pub(crate) fn new(record: &'a Record<'a>, group: &'a str, budget: &'a mut Budget) -> Self {
        Self {
            record,
            group,
            budget,
            frozen_clock_millis: None,
            inflated_body: None,
        }
    }

    pub(crate) fn now_millis(&self) -> i64 {
        self.frozen_clock_millis
            .unwrap_or_else(|| UnixMillis::now().get())
    }

    /// The message's body. A compressed body is inflated on first use, since most filters never
    /// read it.
    pub(crate) fn body(&mut self) -> Result<&[u8], Fault> {
        let is_compressed = self.record.sys_flag().contains(RecordFlags::COMPRESSED);
        if is_compressed && self.inflated_body.is_none() {
            self.inflated_body = Some(self.inflate_body()?);
        }
        Ok(self.inflated_body.as_deref().unwrap_or(self.record.body))
    }

    fn inflate_body(&mut self) -> Result<Vec<u8>, Fault> {
        let mut buffer = BoundedBuffer {
            bytes: Vec::new(),
            max_bytes: self.budget.bytes,
        };
        let inflated = compression::inflate(self.record.sys_flag(), self.record.body, &mut buffer);
        inflated.map_err(|error| match error.kind() {
            io::ErrorKind::WriteZero => Fault::TOO_MUCH_TEXT,
            _ => Fault::Impossible(format!("the body cannot be inflated: {error}")),
        })?;
        self.budget.spend_bytes(buffer.bytes.len())?;
        Ok(buffer.bytes)
    }
}

/// A buffer that takes nothing once it is full, which its writer sees as `WriteZero`.
struct BoundedBuffer {
    bytes: Vec<u8>,
    max_bytes: usize,
}

impl io::Write for BoundedBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let free = self.max_bytes - self.bytes.len();
        self.bytes.write(&bytes[..bytes.len().min(free)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
