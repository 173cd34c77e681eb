//! Reading a call's request.
//!
//! All calls of a connection share one window, so a request that waited for memory would hold up those that
//! have theirs. It is refused as busy instead, and takes memory only as its bytes arrive.

use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use retrorocket_core::produce::LongWork;
use retrorocket_service::budget::{Reservation, Share};
use tokio::time::{Instant, timeout};
use tonic::Streaming;
use tonic::codec::BufferSettings;
use tonic_prost::ProstDecoder;

use super::allowance::Charge;
use super::call::Call;
use super::call_set::in_turn;
use super::proto::Status;
use super::status::Code;

/// This is for any request but a send.
pub(super) const MAX_REQUEST_BYTES: usize = 128 << 10;
/// A request needs no reservation for this much.
const UNRESERVED_BYTES: usize = 4 << 10;
const MAX_MEDIUM_BYTES: usize = 1 << 20;
/// A longer request leaves the async workers to be decoded.
const MAX_INLINE_BYTES: usize = 256 << 10;
/// Decoding makes a list of empty items about this many times as large.
const MAX_GROWTH: usize = 32;
const ARRIVAL_TIME: Duration = Duration::from_secs(10);
const ARRIVAL_TIME_WHILE_OTHERS_WAIT: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// What a request may carry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Load {
    Names,
    Messages,
}

/// A decoded request, and its memory.
pub(super) struct Request<T> {
    pub(super) message: T,
    _reservation: Reservation,
    _growth: Option<Charge>,
}

/// The messages of a request's body, none of which may be longer than `max_bytes`.
pub(super) fn decode<T, B>(body: B, max_bytes: usize) -> Streaming<T>
where
    T: prost::Message + Default + 'static,
    B: Body<Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
{
    // The buffer starts empty, and grows to the length that a message declares.
    let decoder = ProstDecoder::new(BufferSettings::new(0, 0));
    Streaming::new_request(decoder, body, None, Some(max_bytes))
}

fn decode_one<T: prost::Message + Default + 'static>(bytes: Bytes) -> Result<T, Status> {
    let length = bytes.len();
    let decoded = decode(Full::new(bytes), length).message().now_or_never();
    let malformed =
        |cause: &str| Code::BadRequest.because(format_args!("the request is malformed: {cause}"));
    match decoded.expect("the whole body is in memory") {
        Ok(Some(message)) => Ok(message),
        Ok(None) => Err(malformed("it is empty")),
        Err(error) => Err(malformed(error.message())),
    }
}

impl Call {
    pub(super) async fn read<T: prost::Message + Default + 'static>(
        &self,
        body: Incoming,
        load: Load,
    ) -> Result<Request<T>, Status> {
        let (bytes, reservation) = self.gather(body, load).await?;
        let growth = match load {
            Load::Names => Some(self.connection.allowance.charge(MAX_GROWTH * bytes.len())?),
            Load::Messages => None,
        };
        let message = if bytes.len() > MAX_INLINE_BYTES {
            let slots = self.front().shared.slots.for_send(LongWork::Writing);
            in_turn(&slots, || decode_one(bytes)).await?
        } else {
            decode_one(bytes)?
        };
        Ok(Request {
            message,
            _reservation: reservation,
            _growth: growth,
        })
    }

    async fn gather(&self, mut body: Incoming, load: Load) -> Result<(Bytes, Reservation), Status> {
        let started = Instant::now();
        let mut bytes = Vec::new();
        let mut reservation = self.front().budget.nothing_of(Share::MediumFrames);
        loop {
            match timeout(CHECK_INTERVAL, body.frame()).await {
                Ok(None) => return Ok((bytes.into(), reservation)),
                Ok(Some(frame)) => {
                    let frame = frame.map_err(|error| Code::BadRequest.because(error))?;
                    let data = frame.into_data().unwrap_or_default();
                    let length = bytes.len() + data.len();
                    self.check_length(length, load)?;
                    self.reserve(length, &mut reservation)?;
                    bytes.extend_from_slice(&data);
                }
                Err(_) => {}
            }
            let allowed = if reservation.is_contested() {
                ARRIVAL_TIME_WHILE_OTHERS_WAIT
            } else {
                ARRIVAL_TIME
            };
            if started.elapsed() > allowed {
                return Err(Code::TooManyRequests.because("the request arrives too slowly"));
            }
        }
    }

    fn check_length(&self, length: usize, load: Load) -> Result<(), Status> {
        let max_message_bytes = self.settings.max_message_bytes.0 as usize;
        match load {
            Load::Names if length > MAX_REQUEST_BYTES => Err(Code::PayloadTooLarge.because(
                format_args!("this request may be {MAX_REQUEST_BYTES} bytes long"),
            )),
            Load::Messages if length > max_message_bytes + MAX_REQUEST_BYTES => {
                Err(Code::BodyTooLarge.because(format_args!(
                    "a send may take {max_message_bytes} bytes, which is maxMessageSize"
                )))
            }
            Load::Names | Load::Messages => Ok(()),
        }
    }

    fn reserve(&self, length: usize, reservation: &mut Reservation) -> Result<(), Status> {
        if length > MAX_MEDIUM_BYTES && reservation.share() != Share::LargeFrames {
            *reservation = self.front().budget.nothing_of(Share::LargeFrames);
        }
        let missing = length.saturating_sub(UNRESERVED_BYTES + reservation.bytes());
        if missing > 0 && !reservation.try_add(missing) {
            return Err(
                Code::TooManyRequests.because("the broker has no memory for this request now")
            );
        }
        Ok(())
    }
}
