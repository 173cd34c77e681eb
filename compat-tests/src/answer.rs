//! A frame that a server sent.

use std::collections::BTreeMap;

use retrorocket_message::record::Record;
use retrorocket_remoting::typed::JsonBody;

use crate::assertions::assert_contains;
use crate::codes::response;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer {
    /// This is false for the few requests that a broker sends to its clients.
    pub is_response: bool,
    pub code: i32,
    /// The id that pairs a response with its request.
    pub opaque: i32,
    pub remark: String,
    pub fields: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn is_ok(&self) -> bool {
        self.code == response::SUCCESS
    }

    /// Asserts that the request succeeded.
    #[track_caller]
    pub fn ok(self) -> Self {
        self.assert_code(response::SUCCESS);
        self
    }

    /// The answer, if the request succeeded.
    pub fn if_ok(self) -> Option<Self> {
        self.is_ok().then_some(self)
    }

    #[track_caller]
    pub fn assert_code(&self, code: i32) {
        assert_eq!(self.code, code, "{}", self.remark);
    }

    /// Asserts the response code, and that the remark contains `cause`.
    #[track_caller]
    pub fn assert_refused(&self, code: i32, cause: &str) {
        self.assert_code(code);
        assert_contains(&self.remark, cause);
    }

    #[track_caller]
    pub fn number(&self, field: &str) -> i64 {
        let Some(value) = self.fields.get(field) else {
            panic!("no {field} in {self:?}");
        };
        value.parse().unwrap()
    }

    /// The commit log offset of the message that a send stored.
    pub fn log_offset(&self) -> i64 {
        // A message id is 16 hex digits of the broker's address, and then 16 of the offset.
        i64::from_str_radix(&self.fields["msgId"][16..32], 16).unwrap()
    }

    /// The port of the broker that stored a send's message.
    pub fn store_port(&self) -> u16 {
        u16::from_str_radix(&self.fields["msgId"][12..16], 16).unwrap()
    }

    /// Whether a request for a queue lock was granted. The request must have succeeded.
    #[track_caller]
    pub fn grants_lock(self) -> bool {
        self.ok().text().contains("queueId")
    }

    pub fn records(&self) -> Vec<Record<'_>> {
        Record::all(&self.body).map(Result::unwrap).collect()
    }

    /// The bodies of the messages in this frame.
    pub fn bodies(&self) -> Vec<String> {
        self.records()
            .iter()
            .map(|record| String::from_utf8_lossy(record.body).into())
            .collect()
    }

    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap()
    }

    pub fn json<T: JsonBody>(&self) -> T {
        retrorocket_fastjson::from_slice(&self.body)
            .unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}
