//! Writing a call's reply. A reply is made of *chunks*, each of which keeps its memory until the socket has
//! taken it.

use std::future::ready;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper::header::CONTENT_TYPE;
use hyper::{HeaderMap, Response};
use parking_lot::Mutex;
use retrorocket_service::budget::{Reservation, Share};
use tonic::body::Body;
use tonic::codec::{BufferSettings, EncodeBody};
use tonic::metadata::GRPC_CONTENT_TYPE;
use tonic_prost::ProstEncoder;

use super::allowance::Charge;
use super::call::Call;
use super::proto::{Status, StatusReply};

/// A chunk needs no reservation for this much.
const UNRESERVED_BYTES: usize = 4 << 10;
/// What gRPC puts before each message.
const PREFIX_BYTES: usize = 5;
/// While others wait for its memory, a chunk has two seconds, and one more for each of these.
const MIN_BYTES_PER_SECOND: usize = 1 << 20;
const GRACE_SECONDS: usize = 2;
const MAX_SECONDS: usize = 120;

pub(super) type Reply = Response<Body>;

/// Puts messages into gRPC's frames. A buffer that outlived them would be outside the budget, so each
/// chunk has an encoder of its own.
pub(super) fn encode<T: prost::Message + 'static>(messages: Vec<T>) -> Bytes {
    let lengths = messages
        .iter()
        .map(|message| PREFIX_BYTES + message.encoded_len());
    let encoder = ProstEncoder::new(BufferSettings::new(lengths.sum(), usize::MAX));
    let source = stream::iter(messages).map(Ok);
    let mut body = std::pin::pin!(EncodeBody::new_client(encoder, source, None, None));
    match body.frame().now_or_never() {
        Some(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
        Some(None) => Bytes::new(),
        _ => unreachable!("the messages are in memory, and far shorter than a frame may be"),
    }
}

struct Chunk {
    bytes: Bytes,
    _reservation: Option<Arc<Reservation>>,
    _charge: Arc<Charge>,
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

struct Queued {
    reservation: Weak<Reservation>,
    seconds: usize,
}

/// One connection's chunks that hold memory of the budget.
#[derive(Default)]
pub(super) struct Outbound(Mutex<Vec<Queued>>);

impl Outbound {
    /// Call this every second.
    pub(super) fn has_stalled(&self) -> bool {
        let mut has_stalled = false;
        let mut chunks = self.0.lock();
        chunks.retain_mut(|chunk| {
            let Some(reservation) = chunk.reservation.upgrade() else {
                return false;
            };
            chunk.seconds += 1;
            let allowed = if reservation.is_contested() {
                GRACE_SECONDS + reservation.bytes() / MIN_BYTES_PER_SECOND
            } else {
                MAX_SECONDS
            };
            has_stalled |= chunk.seconds > allowed;
            true
        });
        chunks.shrink_to_fit();
        has_stalled
    }
}

impl Call {
    /// `reserved` is the memory in which the bytes were made, if that was set aside first.
    pub(super) fn chunk(&self, bytes: Bytes, reserved: Option<Reservation>) -> Bytes {
        let needs_reservation = bytes.len() > UNRESERVED_BYTES;
        let unreserved = || {
            self.front()
                .budget
                .nothing_of(Share::for_reply(bytes.len()))
        };
        let reservation = reserved.or_else(|| needs_reservation.then(unreserved));
        let reservation = reservation.map(|mut reservation| {
            reservation.resize(bytes.len());
            Arc::new(reservation)
        });
        if let Some(reservation) = &reservation {
            self.connection.outbound.0.lock().push(Queued {
                reservation: Arc::downgrade(reservation),
                seconds: 0,
            });
        }
        Bytes::from_owner(Chunk {
            bytes,
            _reservation: reservation,
            _charge: self.charge.clone(),
        })
    }

    pub(super) fn chunk_of<T: prost::Message + 'static>(
        &self,
        message: T,
        reserved: Option<Reservation>,
    ) -> Bytes {
        self.chunk(encode(vec![message]), reserved)
    }

    pub(super) fn reply<T: prost::Message + 'static>(&self, message: T) -> Reply {
        of_chunk(self.chunk_of(message, None))
    }

    /// A refusal travels as a reply's status, and the call itself succeeds.
    pub(super) fn reply_with_status(&self, status: Status) -> Reply {
        self.reply(StatusReply { status })
    }
}

pub(super) fn of_chunk(chunk: Bytes) -> Reply {
    of_stream(stream::iter([chunk]))
}

pub(super) fn of_stream(chunks: impl Stream<Item = Bytes> + Send + 'static) -> Reply {
    let mut trailers = HeaderMap::with_capacity(1);
    let added = tonic::Status::ok("").add_header(&mut trailers);
    let end = stream::once(ready(added.map(|()| Frame::trailers(trailers))));
    let frames = chunks.map(Frame::data).map(Ok).chain(end);
    let mut reply = Response::new(Body::new(StreamBody::new(frames)));
    reply.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    reply
}
