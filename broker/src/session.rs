//! One connection: which requests it may make, and where each runs.
//!
//! Sends, pulls and membership run on the connection's task, in order. Whatever may wait for the disk or for a
//! client runs elsewhere and answers when it is done.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use retrorocket_remoting::bodies::LockedQueues;
use retrorocket_remoting::code::{self, Refusal};
use retrorocket_remoting::frame::Frame;
use retrorocket_remoting::message::{Decode, Request};
use retrorocket_remoting::net::{Handler, Peer, Replies};
use retrorocket_remoting::requests::*;
use retrorocket_remoting::settings::{Access, Purpose};
use retrorocket_remoting::{now_millis, serve};
use retrorocket_store::ReadMode;
use tokio::task::JoinSet;
use tokio::time::Sleep;

use crate::clients::check_expression_type;
use crate::pull::{HeldPulls, Outcome, Pull};
use crate::send::Sends;
use crate::{Broker, BrokerSettings, admin, not_offered};

/// With this many requests running elsewhere, no more are read from the connection.
const MAX_DEFERRED: usize = 16;
/// No request that is kept for later needs a longer frame.
const MAX_DEFERRED_BYTES: usize = 64 << 10;
/// The last release ordinal before the Apache ones.
const LAST_3_X_VERSION: i32 = 139;

pub(crate) struct Session {
    broker: Arc<Broker>,
    peer: Peer,
    access: Access,
    /// Taken once for each run of requests.
    settings: Option<Arc<BrokerSettings>>,
    sends: Sends,
    held: HeldPulls,
    records: Vec<u8>,
    deferred: Deferred,
}

fn purposes(code: i32) -> &'static [Purpose] {
    match code {
        SendMessage::CODE
        | SEND_MESSAGE_V1
        | SEND_BATCH
        | SendBack::CODE
        | EndTransaction::CODE
        | PullMessage::CODE
        | LITE_PULL
        | SendHeartbeat::CODE
        | UnregisterClient::CODE
        | CheckClient::CODE
        | UploadFilter::CODE
        | ListConsumerIds::CODE
        | LockQueues::CODE
        | UnlockQueues::CODE
        | GetConsumerOffset::CODE
        | SearchOffset::CODE
        | GetMaxOffset::CODE
        | GetMinOffset::CODE
        | GetEarliestTime::CODE
        | FindByKey::CODE
        | ViewMessage::CODE => &[Purpose::Client, Purpose::Admin],
        CommitOffset::CODE => &[Purpose::Client, Purpose::Admin, Purpose::Replication],
        GetTopics::CODE
        | GetGroups::CODE
        | GetAllOffsets::CODE
        | GetDelayOffsets::CODE
        | GetTombstones::CODE
        | GetRuntimeInfo::CODE => &[Purpose::Admin, Purpose::Replication],
        _ => &[Purpose::Admin],
    }
}

impl Session {
    pub(crate) fn open(broker: &Arc<Broker>, peer: &Peer) -> Option<Self> {
        Some(Self {
            access: Access::of(peer.address().ip(), broker.settings().allow_lists()).admitted()?,
            broker: broker.clone(),
            peer: peer.clone(),
            settings: None,
            sends: Sends::default(),
            held: HeldPulls::new(broker.clone(), peer.id()),
            records: Vec::new(),
            deferred: Deferred { broker: broker.clone(), tasks: JoinSet::new() },
        })
    }

    fn admit(&self, frame: &Frame<'_>) -> Result<(), Refusal> {
        if frame.version > LAST_3_X_VERSION && frame.field("Signature").is_some() {
            return Err(not_offered(
                code::NO_PERMISSION,
                "ACL, so these credentials would protect nothing; remove them",
            ));
        }
        self.access.check(purposes(frame.code))
    }

    fn pull(&mut self, pull: Pull, settings: &Arc<BrokerSettings>, out: &mut Vec<u8>) {
        if pull.is_ahead_of_slave(settings) {
            return self.held.hold(pull, out);
        }
        match pull.attempt(&self.broker, settings, ReadMode::Cached, &mut self.records, out) {
            Outcome::Answered => {}
            Outcome::MustWait => self.held.hold(pull, out),
            Outcome::MustBlock => {
                let (broker, settings) = (self.broker.clone(), settings.clone());
                self.deferred.spawn(move |out| pull.attempt_from_disk(&broker, &settings, out));
            }
        }
    }

    fn other(&mut self, frame: &Frame<'_>, out: &mut Vec<u8>) {
        let (broker, peer, deferred) = (&*self.broker, &self.peer, &mut self.deferred);
        match frame.code {
            SendHeartbeat::CODE => frame.reply_to().answer(out, broker.heartbeat(peer, frame)),
            SendBack::CODE => {
                let version = frame.version;
                deferred.blocking(frame, out, move |broker, request| broker.send_back(request, version));
            }
            // Even a source that is too long to keep must displace the one before it.
            UploadFilter::CODE => match UploadFilter::decode(frame) {
                Ok(request) => {
                    let (broker, reply_to, upload) = (self.broker.clone(), frame.reply_to(), request.into());
                    deferred.spawn(move |out| reply_to.answer(out, broker.upload_filter(upload)));
                }
                Err(refusal) => frame.reply_to().refuse(out, &refusal),
            },
            FindByKey::CODE => deferred.blocking(frame, out, Broker::find_by_key),
            ViewMessage::CODE => {
                deferred.blocking(frame, out, |broker, it: ViewMessage| broker.view_message(it.log_offset))
            }
            SearchOffset::CODE => deferred.blocking(frame, out, Broker::search_offset),
            GetEarliestTime::CODE => deferred.blocking(frame, out, Broker::earliest_time),
            _ => serve!(frame, out, |request| {
                CommitOffset => broker.commit_offset(request),
                GetConsumerOffset => broker.consumer_offset(request),
                EndTransaction => broker.end_transaction(request),
                ListConsumerIds => broker.consumer_ids(&request.group),
                GetMaxOffset => Ok(Offset { offset: broker.queue_range(&request.topic, request.queue_id).end }),
                GetMinOffset => Ok(Offset { offset: broker.queue_range(&request.topic, request.queue_id).start }),
                CheckClient => check_expression_type(request.body.subscription_data.expression_type.as_deref()),
                LockQueues => Ok(LockedQueues { queues: broker.locks.lock().lock(request.body, now_millis()) }),
                UnlockQueues => {
                    broker.locks.lock().unlock(request.body);
                    Ok(())
                },
                UnregisterClient => {
                    broker.unregister(peer, request);
                    Ok(())
                },
                RegisterFilterServer => broker.register_filter_server(peer, request.address),
                _ => admin::dispatch(deferred, frame, out),
            }),
        }
    }
}

impl Handler for Session {
    fn request(&mut self, frame: &Frame<'_>, out: &mut Replies) {
        if let Err(refusal) = self.admit(frame) {
            return frame.reply_to().refuse(out, &refusal);
        }
        let settings = self.settings.get_or_insert_with(|| self.broker.settings());
        if matches!(frame.code, SendMessage::CODE | SEND_MESSAGE_V1 | SEND_BATCH) {
            return self.sends.add(&self.broker, settings, &self.peer, frame, out);
        }
        // A request sees the sends that came before it.
        self.sends.store(&self.broker, settings, out);
        if !matches!(frame.code, PullMessage::CODE | LITE_PULL) {
            return self.other(frame, out);
        }
        let settings = settings.clone();
        match Pull::accept(&self.broker, &settings, &self.peer, frame) {
            Ok(pull) => self.pull(pull, &settings, out),
            Err(refusal) => frame.reply_to().refuse(out, &refusal),
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>, out: &mut Replies) {
        let settings = self.settings.take().unwrap_or_else(|| self.broker.settings());
        self.sends.poll(&self.broker, &settings, cx, out);
        loop {
            let has_room = out.has_room() && self.deferred.tasks.len() < MAX_DEFERRED;
            if has_room && let Some(pull) = self.held.next_ready(&settings, cx, out) {
                self.pull(pull, &settings, out);
            } else if out.has_room()
                && let Poll::Ready(Some(reply)) = self.deferred.tasks.poll_join_next(cx)
            {
                out.extend(reply.unwrap_or_default());
            } else {
                break;
            }
        }
    }

    fn is_saturated(&self) -> bool {
        self.sends.is_saturated() || self.deferred.tasks.len() >= MAX_DEFERRED
    }

    fn rest(&mut self) {
        self.sends.rest();
        self.records = Vec::new();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.broker.disconnect(&self.peer);
        self.broker.drop_filter_servers(|peer| peer.id() == self.peer.id());
        // What was accepted is carried out, even for a caller that does not stay for the answer.
        self.deferred.tasks.detach_all();
    }
}

/// A connection's requests that run elsewhere. Each yields its reply's bytes.
pub(crate) struct Deferred {
    broker: Arc<Broker>,
    tasks: JoinSet<Vec<u8>>,
}

impl Deferred {
    fn spawn(&mut self, work: impl FnOnce(&mut Vec<u8>) + Send + 'static) {
        let running = self.broker.deferred_work.token();
        self.tasks.spawn_blocking(move || {
            let mut reply = Vec::new();
            work(&mut reply);
            drop(running);
            reply
        });
    }

    fn decode<R: for<'a> Decode<'a>>(frame: &Frame<'_>, out: &mut Vec<u8>) -> Option<R> {
        let length = frame.body.len() + frame.fields.iter().map(|(_, value)| value.to_bytes().len()).sum::<usize>();
        let too_long = || Refusal::system(format!("this request may be {MAX_DEFERRED_BYTES} bytes long"));
        let request = if length > MAX_DEFERRED_BYTES { Err(too_long()) } else { R::decode(frame) };
        request.inspect_err(|refusal| frame.reply_to().refuse(out, refusal)).ok()
    }

    /// For a handler that may wait for the disk.
    pub(crate) fn blocking<R: Request + for<'a> Decode<'a> + Send + 'static>(
        &mut self,
        frame: &Frame<'_>,
        out: &mut Vec<u8>,
        handler: impl FnOnce(&Broker, R) -> Result<R::Reply, Refusal> + Send + 'static,
    ) {
        let (Some(request), broker, reply_to) = (Self::decode(frame, out), self.broker.clone(), frame.reply_to())
        else {
            return;
        };
        self.spawn(move |out| reply_to.answer(out, handler(&broker, request)));
    }

    /// For a handler that calls a client.
    pub(crate) fn calling<
        R: Request + for<'a> Decode<'a>,
        F: Future<Output = Result<R::Reply, Refusal>> + Send + 'static,
    >(
        &mut self,
        frame: &Frame<'_>,
        out: &mut Vec<u8>,
        handler: impl FnOnce(Arc<Broker>, R) -> F,
    ) {
        let (Some(request), reply_to) = (Self::decode(frame, out), frame.reply_to()) else { return };
        let answer = handler(self.broker.clone(), request);
        self.tasks.spawn(async move {
            let mut reply = Vec::new();
            reply_to.answer(&mut reply, answer.await);
            reply
        });
    }
}

/// Wakes a connection's task no later than asked. It may wake it earlier, which saves resetting a timer each time.
#[derive(Default)]
pub(crate) struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    pub(crate) fn wake_by(&mut self, deadline: Option<Instant>, cx: &mut Context<'_>) {
        let Some(deadline) = deadline.map(tokio::time::Instant::from_std) else { return };
        let sleep = self.0.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        if sleep.is_elapsed() || deadline < sleep.deadline() {
            sleep.as_mut().reset(deadline);
        }
        if sleep.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }
}
