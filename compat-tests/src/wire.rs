//! A blocking connection that sends any request, well-formed or not, in the Java client's form.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};

use retrorocket_remoting::frame::Frame;
use rustix::net::{AddressFamily, SocketType};
use serde_json::{Value, json};

use crate::answer::Answer;
use crate::codes::{frame_flag, version};
use crate::security::Account;
use crate::wait::PATIENCE;

/// The size of each of the two lengths with which a frame starts.
const LENGTH_BYTES: usize = 4;

pub struct Wire {
    pub stream: TcpStream,
    /// The release that requests state.
    pub version: i32,
    account: Option<Account>,
    last_opaque: i32,
    /// The frames that were read during the wait for another frame.
    unclaimed: VecDeque<Answer>,
}

impl Wire {
    pub fn connect(address: &str) -> Self {
        Self::over(TcpStream::connect(address).unwrap())
    }

    /// Connects from another address of loopback.
    pub fn connect_from(source: Ipv4Addr, address: &str) -> Self {
        let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        rustix::net::bind(&socket, &SocketAddrV4::new(source, 0)).unwrap();
        rustix::net::connect(&socket, &address.parse::<SocketAddrV4>().unwrap()).unwrap();
        Self::over(TcpStream::from(socket))
    }

    pub fn signing_as(mut self, account: impl Into<Option<Account>>) -> Self {
        self.account = account.into();
        self
    }

    pub fn over(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self {
            stream,
            version: version::V3_2_6,
            account: None,
            last_opaque: 0,
            unclaimed: VecDeque::new(),
        }
    }

    /// The bytes of a frame with this header and body.
    pub fn encode(header: &[u8], body: &[u8]) -> Vec<u8> {
        let frame_length = (LENGTH_BYTES + header.len() + body.len()) as u32;
        let header_length = header.len() as u32;
        [
            &frame_length.to_be_bytes(),
            &header_length.to_be_bytes(),
            header,
            body,
        ]
        .concat()
    }

    /// The bytes of the next request. Request ids count up from 1. A field may be any JSON scalar,
    /// and a null field is left out.
    pub fn frame(&mut self, code: i32, flag: i32, fields: &Value, body: &[u8]) -> Vec<u8> {
        let mut texts = BTreeMap::new();
        for (name, value) in fields.as_object().into_iter().flatten() {
            let text = match value {
                Value::Null => continue,
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            texts.insert(name.clone(), text);
        }
        if let Some(account) = self.account {
            account.sign(&mut texts, body);
        }
        self.last_opaque += 1;
        let header = json!({
            "code": code,
            "extFields": texts,
            "flag": flag,
            "language": "JAVA",
            "opaque": self.last_opaque,
            "version": self.version,
        });
        Self::encode(header.to_string().as_bytes(), body)
    }

    /// Sends a request, and returns its id for [`Self::answer_to`].
    pub fn start_call(&mut self, code: i32, fields: Value, body: &[u8]) -> i32 {
        let frame = self.frame(code, frame_flag::REQUEST, &fields, body);
        self.stream.write_all(&frame).unwrap();
        self.last_opaque
    }

    /// Sends a request, and waits for its answer.
    pub fn call(&mut self, code: i32, fields: Value, body: &[u8]) -> Answer {
        let opaque = self.start_call(code, fields, body);
        self.answer_to(opaque)
    }

    /// Sends many requests without a body and waits until all have succeeded, faster than one by
    /// one.
    #[track_caller]
    pub fn call_for_each(&mut self, code: i32, requests: impl IntoIterator<Item = Value>) {
        const IN_FLIGHT: usize = 16;
        let mut requests = requests.into_iter().peekable();
        while requests.peek().is_some() {
            let mut opaques = Vec::new();
            for fields in requests.by_ref().take(IN_FLIGHT) {
                opaques.push(self.start_call(code, fields, b""));
            }
            for opaque in opaques {
                self.answer_to(opaque).ok();
            }
        }
    }

    /// Calls with a JSON body and no fields.
    pub fn call_with_json(&mut self, code: i32, body: Value) -> Answer {
        self.call(code, Value::Null, body.to_string().as_bytes())
    }

    pub fn answer_to(&mut self, opaque: i32) -> Answer {
        self.next_where(|frame| frame.is_response && frame.opaque == opaque)
    }

    /// Waits for the server to send a request with this code.
    pub fn request_with(&mut self, code: i32) -> Answer {
        self.next_where(|frame| !frame.is_response && frame.code == code)
    }

    /// How many frames have been read that nothing has waited for.
    pub fn unclaimed(&self) -> usize {
        self.unclaimed.len()
    }

    pub fn take_unclaimed(&mut self) -> Vec<Answer> {
        self.unclaimed.drain(..).collect()
    }

    fn next_where(&mut self, is_wanted: impl Fn(&Answer) -> bool) -> Answer {
        if let Some(index) = self.unclaimed.iter().position(&is_wanted) {
            return self.unclaimed.remove(index).unwrap();
        }
        loop {
            let frame = self.read_frame().unwrap();
            if is_wanted(&frame) {
                return frame;
            }
            self.unclaimed.push_back(frame);
        }
    }

    /// Waits for the server to close the connection. Any byte that it sends first is a failure, and
    /// so is a connection that stays open.
    #[track_caller]
    pub fn assert_closed(&mut self) {
        match self.stream.read(&mut [0]) {
            Ok(count) => assert_eq!(count, 0, "the server answered"),
            // A close with unread input arrives as a reset.
            Err(error) => assert_eq!(error.kind(), io::ErrorKind::ConnectionReset),
        }
    }

    /// Reads the next frame from the socket.
    pub fn read_frame(&mut self) -> io::Result<Answer> {
        let mut length = [0; LENGTH_BYTES];
        self.stream.read_exact(&mut length)?;
        let mut bytes = length.to_vec();
        bytes.resize(LENGTH_BYTES + u32::from_be_bytes(length) as usize, 0);
        self.stream.read_exact(&mut bytes[LENGTH_BYTES..])?;

        let frame = Frame::parse(&bytes).unwrap();
        let fields = frame
            .fields
            .iter()
            .map(|(name, value)| (String::from_utf8_lossy(name).into(), value.to_str().into()))
            .collect();
        Ok(Answer {
            is_response: frame.is_response(),
            code: frame.code,
            opaque: frame.opaque,
            remark: frame.remark.to_str().into(),
            fields,
            body: frame.body.into(),
        })
    }
}
