//! Request-reply: sending a message and waiting for its consumer's answer, and giving such an answer.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use retrorocket_message::flags::RecordFlags;
use retrorocket_message::properties::{
    self, CLUSTER, CORRELATION_ID, MESSAGE_TYPE, REPLY_TO_CLIENT, REQUEST_TIMEOUT,
};
use retrorocket_message::record::Draft;
use retrorocket_message::{LogOffset, QueueId, QueueOffset, UnixMillis, names, record};
use retrorocket_remoting::code::{self, Refusal};
use retrorocket_remoting::frame::Frame;
use retrorocket_remoting::net::{Handler, Pool, Replies};
use retrorocket_remoting::requests::{PushReply, SendReply};
use retrorocket_remoting::typed::{Decode, Request};
use tokio::sync::oneshot;

use super::handle::Producer;
use super::outgoing::{MessageKind, Outgoing};
use super::send_error::SendError;
use crate::connections::random_key;
use crate::decode::{self, UNKNOWN_BROKER};
use crate::error::{Error, ErrorKind};
use crate::message::Message;
use crate::project::Project;
use crate::received::Received;
use crate::routes::IfUnknown;

const MAX_REPLY_ATTEMPTS: usize = 3;
/// A request waits no longer for a broker that it may not even go to.
const HEARTBEAT_PATIENCE: Duration = Duration::from_millis(200);

/// The requests that wait for a reply, by their correlation ids. A client's producers share these,
/// since they may share a client id, and a reply then comes on any of their connections.
#[derive(Clone, Debug, Default)]
pub(crate) struct OpenRequests(Arc<Mutex<HashMap<String, oneshot::Sender<PushReply>>>>);

/// A request is open for as long as this lives.
struct OpenRequest<'a> {
    requests: &'a OpenRequests,
    correlation_id: String,
}

impl Drop for OpenRequest<'_> {
    fn drop(&mut self) {
        self.requests.0.lock().remove(&self.correlation_id);
    }
}

impl OpenRequests {
    /// A pool whose connections take replies.
    pub(super) fn answering_pool(&self) -> Pool {
        let requests = self.clone();
        Pool::new(move |_| requests.clone())
    }

    fn open(&self) -> (OpenRequest<'_>, oneshot::Receiver<PushReply>) {
        let correlation_id = random_key();
        let (sender, receiver) = oneshot::channel();
        self.0.lock().insert(correlation_id.clone(), sender);
        let open = OpenRequest {
            requests: self,
            correlation_id,
        };
        (open, receiver)
    }

    /// A reply that comes late, or twice, is dropped.
    fn complete(&self, reply: PushReply) {
        let correlation_id = properties::get_str(reply.properties.as_bytes(), CORRELATION_ID);
        let waiting = self.0.lock().remove(correlation_id.unwrap_or_default());
        if let Some(waiting) = waiting {
            _ = waiting.send(reply);
        }
    }
}

impl Handler for OpenRequests {
    fn request(&mut self, frame: &Frame<'_>, out: &mut Replies) {
        let taken = match frame.code {
            PushReply::CODE => PushReply::decode(frame).map(|reply| self.complete(reply)),
            other => Err(Refusal::unsupported(other)),
        };
        frame.reply_to().answer(out, taken);
    }
}

impl Producer {
    /// Sends a message, and waits for the first reply of a consumer, which gives it with
    /// [`reply`](Self::reply). After a timeout the message may still be consumed. This needs
    /// Retrorocket, or Apache RocketMQ from 4.6 on.
    ///
    /// ```no_run
    /// # use retrorocket_client::*;
    /// # use std::time::Duration;
    /// # async fn example(producer: Producer) -> Result<(), Error> {
    /// let question = Message::new("Prices", "two teas");
    /// let answer = producer.request(question, Duration::from_secs(3)).await?;
    /// assert_eq!(answer.body(), "4.80");
    /// # Ok(()) }
    /// ```
    pub async fn request(
        &self,
        message: Message,
        timeout: Duration,
    ) -> Result<Received, SendError> {
        let reply = tokio::time::timeout(timeout, self.exchange(&message, timeout)).await;
        let late = |_| {
            Err(Error::new(
                ErrorKind::Timeout,
                format!("no reply within {timeout:?}"),
            ))
        };
        reply
            .unwrap_or_else(late)
            .map_err(|error| SendError::new(error, message))
    }

    async fn exchange(&self, message: &Message, timeout: Duration) -> Result<Received, Error> {
        let connections = &self.sender.connections;
        let (open, reply) = self.requests.open();
        let request = message
            .clone()
            .with_own(CORRELATION_ID, &open.correlation_id)
            .with_own(REPLY_TO_CLIENT, &connections.client_id)
            .with_own(
                REQUEST_TIMEOUT,
                &timeout.as_millis().min(i32::MAX as u128).to_string(),
            );
        let topic = connections.project.qualify(&message.topic);
        let route = connections
            .routes
            .get(&topic, IfUnknown::UseTemplate)
            .await?;
        self.sender.add_masters_of(&route);
        // Apache's brokers know a requester only by its heartbeat.
        _ = tokio::time::timeout(HEARTBEAT_PATIENCE, self.sender.send_heartbeats()).await;
        self.sender.send(&request, MessageKind::Ordinary).await?;
        let reply = reply.await.expect("the request is open");
        to_received(&connections.project, &reply)
    }

    /// Answers a message that was sent with [`request`](Self::request), or with Java's method of that
    /// name. It fails if the requester is no longer connected.
    ///
    /// ```no_run
    /// # use retrorocket_client::*;
    /// # async fn example(producer: Producer, mut consumer: Consumer) -> Result<(), Error> {
    /// let question = consumer.recv().await;
    /// producer.reply(&question, "4.80").await?;
    /// question.ack();
    /// # Ok(()) }
    /// ```
    pub async fn reply(&self, request: &Received, body: impl Into<Bytes>) -> Result<(), Error> {
        let reply = self.encode_reply(request, body.into())?;
        let connections = &self.sender.connections;
        let route = connections
            .routes
            .get(&reply.topic, IfUnknown::Fail)
            .await?;
        // The requester has been connected to the broker that stored its request.
        let mut brokers = Vec::from_iter(&route.brokers);
        brokers.sort_by_key(|broker| broker.broker_name != request.queue().broker_name);
        let mut masters = Vec::from_iter(brokers.iter().filter_map(|broker| broker.master()));
        masters.sort_by_key(|address| connections.is_avoided(address));

        let mut last_error = Error::new(
            ErrorKind::NoMaster,
            format!("{} has no master", reply.topic),
        );
        for address in masters.into_iter().take(MAX_REPLY_ATTEMPTS) {
            match connections.call(address, &reply).await {
                Ok(_) => return Ok(()),
                Err(error) if error.code() == Some(code::MESSAGE_ILLEGAL) => return Err(error),
                Err(error) => last_error = error,
            }
        }
        _ = connections.routes.refresh(&reply.topic).await;
        Err(last_error)
    }

    fn encode_reply(&self, request: &Received, body: Bytes) -> Result<SendReply, Error> {
        let property = |name| properties::get_str(request.record().properties, name);
        let (Some(cluster), Some(_)) = (property(CLUSTER), property(REPLY_TO_CLIENT)) else {
            return Err(Error::invalid(
                "the message is no request, so nobody waits for a reply",
            ));
        };
        let mut reply =
            Message::new(names::reply_topic(cluster), body).with_own(MESSAGE_TYPE, "reply");
        for name in [CORRELATION_ID, REPLY_TO_CLIENT, REQUEST_TIMEOUT] {
            if let Some(value) = property(name) {
                reply = reply.with_own(name, value);
            }
        }
        // The reply topic is the cluster's, so it has no project's suffix.
        let group = &self.sender.group;
        let outgoing = Outgoing::encode(&reply, MessageKind::Ordinary, &Project::default(), group)?;
        Ok(outgoing.into_reply(group))
    }
}

/// A pushed reply has all the parts of a record, but for a place in a log.
fn to_received(project: &Project, reply: &PushReply) -> Result<Received, Error> {
    let unknown_host = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);
    let host = |text: &str| text.trim_start_matches('/').parse().unwrap_or(unknown_host);
    let born_time = UnixMillis::new(reply.born_time);
    let draft = Draft {
        queue_id: QueueId::from_wire(reply.queue_id).unwrap_or_default(),
        flag: reply.flag,
        sys_flag: RecordFlags::from_bits_retain(reply.sys_flag),
        born_host: host(&reply.born_host),
        ..Draft::new(
            &reply.topic,
            host(&reply.store_host),
            born_time,
            &reply.body,
        )
    };
    let mut bytes = Vec::new();
    let written = draft.write(reply.properties.as_bytes(), &mut bytes);
    written.map_err(|cause| Error::new(ErrorKind::Corrupt, format!("the reply: {cause}")))?;
    let store_time = UnixMillis::new(reply.store_time);
    record::stamp(&mut bytes, QueueOffset::ZERO, LogOffset::ZERO, store_time);
    Ok(decode::all_intact(project, UNKNOWN_BROKER, bytes)?.remove(0))
}
