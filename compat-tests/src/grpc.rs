//! A bare gRPC client, for what no SDK would do. It knows fields only by their numbers.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use h2::client::{ResponseFuture, SendRequest};
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;

use crate::assertions::assert_contains;
use crate::security::Account;
use crate::wait::PATIENCE;

/// Apache's status codes.
pub mod status {
    pub const OK: u64 = 20000;
    pub const RESULTS_DIFFER: u64 = 30000;
    pub const BAD_REQUEST: u64 = 40000;
    pub const ILLEGAL_TAG: u64 = 40004;
    pub const ILLEGAL_PROPERTY: u64 = 40007;
    pub const ILLEGAL_TRANSACTION_ID: u64 = 40008;
    pub const ILLEGAL_FILTER: u64 = 40010;
    pub const ILLEGAL_INVISIBLE_TIME: u64 = 40011;
    pub const ILLEGAL_DELIVERY_TIME: u64 = 40012;
    pub const ILLEGAL_RECEIPT_HANDLE: u64 = 40013;
    pub const WRONG_MESSAGE_TYPE: u64 = 40014;
    pub const UNAUTHORIZED: u64 = 40100;
    pub const NO_MESSAGE: u64 = 40401;
    pub const NO_TOPIC: u64 = 40402;
    pub const BODY_TOO_LARGE: u64 = 41301;
    pub const BODY_EMPTY: u64 = 41302;
    pub const BUSY: u64 = 42900;
    pub const SERVER_ERROR: u64 = 50001;
    pub const NO_REPLICA: u64 = 50002;
    pub const NOT_IMPLEMENTED: u64 = 50100;
}

/// A protobuf message.
#[derive(Clone, Debug, Default)]
pub struct Fields(Vec<u8>);

impl AsRef<[u8]> for Fields {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Fields {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a text, bytes or a message.
    #[must_use]
    pub fn with(mut self, field: u32, value: impl AsRef<[u8]>) -> Self {
        encode_key(field, WireType::LengthDelimited, &mut self.0);
        encode_varint(value.as_ref().len() as u64, &mut self.0);
        self.0.extend(value.as_ref());
        self
    }

    #[must_use]
    pub fn with_number(mut self, field: u32, value: u64) -> Self {
        encode_key(field, WireType::Varint, &mut self.0);
        encode_varint(value, &mut self.0);
        self
    }

    /// Each value of a field, as its number or its length, and its bytes.
    fn values(&self, wanted: u32) -> Vec<(u64, &[u8])> {
        let mut rest = &self.0[..];
        let mut values = Vec::new();
        while !rest.is_empty() {
            let (field, kind) = decode_key(&mut rest).unwrap();
            let number = decode_varint(&mut rest).unwrap();
            let length = if kind == WireType::Varint {
                0
            } else {
                number as usize
            };
            let bytes = rest.split_off(..length).unwrap();
            if field == wanted {
                values.push((number, bytes));
            }
        }
        values
    }

    pub fn all(&self, field: u32) -> Vec<Self> {
        self.values(field)
            .into_iter()
            .map(|(_, bytes)| Self(bytes.into()))
            .collect()
    }

    pub fn get(&self, field: u32) -> Self {
        self.all(field).pop().unwrap_or_default()
    }

    pub fn text(&self, field: u32) -> String {
        String::from_utf8(self.get(field).0).unwrap()
    }

    pub fn number(&self, field: u32) -> u64 {
        self.values(field).pop().map_or(0, |(number, _)| number)
    }

    /// The code of a reply's status.
    pub fn code(&self) -> u64 {
        self.get(1).number(1)
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code(), status::OK, "{}", self.get(1).text(2));
        self
    }

    #[track_caller]
    pub fn assert_refused(&self, code: u64, cause: &str) {
        assert_contains(&self.get(1).text(2), cause);
        assert_eq!(self.code(), code);
    }

    pub fn to_frame(&self) -> Bytes {
        let mut frame = vec![0];
        frame.put_u32(self.0.len() as u32);
        frame.extend(&self.0);
        frame.into()
    }
}

/// One plain connection.
pub struct Channel {
    runtime: Runtime,
    sender: SendRequest<Bytes>,
    /// Each call has these.
    pub headers: Vec<(&'static str, String)>,
}

/// A call whose reply has not been read. The server can send only one window of it.
pub struct OpenCall {
    reply: ResponseFuture,
    _request: h2::SendStream<Bytes>,
}

impl Channel {
    pub fn connect(address: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let (sender, connection) = runtime.block_on(async {
            let socket = TcpStream::connect(address).await.unwrap();
            socket.set_nodelay(true).unwrap();
            // Tests leave more short replies unread than `h2` would put up with.
            h2::client::Builder::new()
                .data_frame_budget(1 << 20)
                .handshake(socket)
                .await
                .unwrap()
        });
        runtime.spawn(connection);
        Self {
            runtime,
            sender,
            headers: vec![("x-mq-client-id", format!("client-{}", fastrand::u32(..)))],
        }
    }

    pub fn sign_as(&mut self, account: Account) {
        const DATE: &str = "20260101T000000Z";
        let signature = account.signature_of(DATE.as_bytes());
        let signature: String = signature
            .as_ref()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        let authorization = format!(
            "MQv2-HMAC-SHA1 Credential={}, SignedHeaders=x-mq-date-time, Signature={signature}",
            account.key
        );
        self.headers.truncate(1);
        self.headers.push(("x-mq-date-time", DATE.into()));
        self.headers.push(("authorization", authorization));
    }

    /// Sends any bytes as the start of a call, or as the whole of it.
    pub fn start_with_bytes(&mut self, name: &str, bytes: Bytes, is_whole: bool) -> OpenCall {
        let mut request = http::Request::post(format!(
            "http://broker/apache.rocketmq.v2.MessagingService/{name}"
        ));
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        let mut sender = self.runtime.block_on(self.sender.clone().ready()).unwrap();
        let (reply, mut body) = sender
            .send_request(request.body(()).unwrap(), false)
            .unwrap();
        // The server may have refused the call already.
        _ = body.send_data(bytes, is_whole);
        OpenCall {
            reply,
            _request: body,
        }
    }

    pub fn start(&mut self, name: &str, request: &Fields) -> OpenCall {
        self.start_with_bytes(name, request.to_frame(), true)
    }

    /// Returns the messages of the reply as one, in which their fields repeat.
    pub fn finish(&self, call: OpenCall) -> Result<Fields, h2::Error> {
        self.finish_within(call, PATIENCE)
            .expect("the call has no answer")
    }

    pub fn finish_within(
        &self,
        call: OpenCall,
        time: Duration,
    ) -> Option<Result<Fields, h2::Error>> {
        let reading = async {
            let mut body = call.reply.await?.into_body();
            let mut bytes = Vec::new();
            while let Some(data) = body.data().await.transpose()? {
                body.flow_control().release_capacity(data.len())?;
                bytes.extend_from_slice(&data);
            }
            let mut rest = &bytes[..];
            let mut joined = Fields::new();
            while rest.try_get_u8().is_ok() {
                let length = rest.get_u32() as usize;
                joined.0.extend(rest.split_off(..length).unwrap());
            }
            Ok(joined)
        };
        self.runtime
            .block_on(async { tokio::time::timeout(time, reading).await.ok() })
    }

    #[track_caller]
    pub fn call(&mut self, name: &str, request: &Fields) -> Fields {
        let call = self.start(name, request);
        self.finish(call).unwrap()
    }
}
