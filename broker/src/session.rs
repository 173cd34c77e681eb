//! One connection: which requests it may make, and where each runs.
//!
//! Sends, pulls and membership run on the connection's task, in order. Whatever may wait for the disk or for a
//! client runs elsewhere and answers when it is done.

use std::sync::Arc;
use std::task::{Context, Poll};

use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::frame::{self, Frame};
use retrorocket_remoting::net::{Handler, Peer, Replies};
use retrorocket_remoting::requests::*;
use retrorocket_remoting::serve;
use retrorocket_remoting::typed::{Decode, Request};
use retrorocket_service::access::{Access, Purpose};
use retrorocket_store::ReadMode;

use crate::clients::check_expression_type;
use crate::deferred::Deferred;
use crate::failover::Detour;
use crate::pull::{ColdPulls, HeldPulls, Outcome, Pull};
use crate::send::Sends;
use crate::{Broker, BrokerSettings, admin};

pub(crate) struct Session {
    broker: Arc<Broker>,
    peer: Peer,
    access: Access,
    is_first_request: bool,
    /// Taken once for each run of requests.
    settings: Option<Arc<BrokerSettings>>,
    sends: Sends,
    held: HeldPulls,
    cold: ColdPulls,
    records: Vec<u8>,
    detour: Detour,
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
            is_first_request: true,
            broker: broker.clone(),
            peer: peer.clone(),
            settings: None,
            sends: Sends::default(),
            held: HeldPulls::new(broker.clone(), peer.id()),
            cold: ColdPulls::default(),
            records: Vec::new(),
            detour: Detour::default(),
            deferred: Deferred::new(broker.clone()),
        })
    }

    fn admit(&mut self, frame: &Frame<'_>) -> Result<(), Refusal> {
        // A client signs all of its requests or none, so the first one tells.
        if std::mem::take(&mut self.is_first_request) && frame.field("Signature").is_some() {
            self.broker.ignored_credentials.call_once(|| {
                let client = self.peer.address();
                tracing::warn!("{client} signs its requests, but access control is off; credentials are ignored");
            });
        }
        self.access
            .check(purposes(frame.code))
            .map_err(|denied| Refusal::new(retrorocket_remoting::code::NO_PERMISSION, denied))
    }

    fn pull(&mut self, pull: Pull, settings: &BrokerSettings, out: &mut Vec<u8>) {
        if pull.is_ahead_of_slave(settings) {
            return self.held.hold(pull, None, out);
        }
        let visible_end = self.broker.store.visible_end();
        match pull.attempt(
            &self.broker,
            settings,
            ReadMode::Cached,
            &mut self.records,
            out,
        ) {
            Outcome::Answered => {}
            Outcome::MustWait => self.held.hold(pull, None, out),
            Outcome::MustWaitToSee => self.held.hold(pull, Some(visible_end), out),
            Outcome::MustBlock => self.cold.add(pull),
        }
    }

    fn other(&mut self, frame: &Frame<'_>, out: &mut Vec<u8>) {
        let (broker, peer, deferred) = (&*self.broker, &self.peer, &mut self.deferred);
        match frame.code {
            SendHeartbeat::CODE => frame.reply_to().answer(out, broker.heartbeat(peer, frame)),
            SendBack::CODE => {
                let version = frame.version;
                deferred.blocking(frame, out, move |broker, request| {
                    broker.send_back(request, version)
                });
            }
            // Even a source that is too long to keep must displace the one before it.
            UploadFilter::CODE => match UploadFilter::decode(frame) {
                Ok(request) => {
                    let (broker, reply_to, upload) =
                        (self.broker.clone(), frame.reply_to(), request.into());
                    deferred.spawn(move |out| reply_to.answer(out, broker.upload_filter(upload)));
                }
                Err(refusal) => frame.reply_to().refuse(out, &refusal),
            },
            LockQueues::CODE if broker.failover.is_some() => {
                let request = LockQueues::decode(frame);
                deferred.confirmed(frame.reply_to(), move |broker| {
                    Ok(broker.lock_queues(request?))
                });
            }
            FindByKey::CODE => deferred.blocking(frame, out, Broker::find_by_key),
            ViewMessage::CODE => deferred.blocking(frame, out, |broker, it: ViewMessage| {
                broker.view_message(it.log_offset)
            }),
            SearchOffset::CODE => deferred.blocking(frame, out, Broker::search_offset),
            GetEarliestTime::CODE => deferred.blocking(frame, out, Broker::earliest_time),
            _ => serve!(frame, out, |request| {
                CommitOffset => broker.commit_offset(peer.id(), request),
                GetConsumerOffset => broker.consumer_offset(peer.id(), request),
                EndTransaction => broker.end_transaction(request),
                ListConsumerIds => broker.consumer_ids(&request.group),
                GetMaxOffset => broker.max_offset(request),
                GetMinOffset => Ok(Offset { offset: broker.queue_range(&request.topic, request.queue_id).start }),
                CheckClient => check_expression_type(request.body.subscription_data.expression_type.as_deref()),
                LockQueues => Ok(broker.lock_queues(request)),
                UnlockQueues => {
                    // A follower's table is the master's, which would not hear of this.
                    if broker.failover.is_none() || !broker.is_slave() {
                        broker.locks.lock().unlock(request.body);
                    }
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
        if self
            .broker
            .failover
            .as_ref()
            .is_some_and(|failover| self.detour.takes(failover, frame))
        {
            return;
        }
        let settings = self.settings.get_or_insert_with(|| self.broker.settings());
        if matches!(frame.code, SendMessage::CODE | SEND_MESSAGE_V1 | SEND_BATCH) {
            return self
                .sends
                .add(&self.broker, settings, &self.peer, frame, out);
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
        let taken_back = self
            .broker
            .failover
            .as_ref()
            .map(|failover| self.detour.take_back(failover))
            .unwrap_or_default();
        let mut rest = &taken_back[..];
        while let Some(bytes) = frame::length(rest)
            .ok()
            .flatten()
            .and_then(|length| rest.split_off(..length))
        {
            Frame::parse(bytes)
                .iter()
                .for_each(|frame| self.request(frame, out));
        }
        let settings = self
            .settings
            .take()
            .unwrap_or_else(|| self.broker.settings());
        self.sends.poll(&self.broker, &settings, cx, out);
        if let Some(Err(error)) = self
            .broker
            .failover
            .as_ref()
            .map(|failover| self.detour.poll(failover, cx, out))
        {
            retrorocket_service::warn_throttled!(
                "cannot relay for {} to the new master: {error}",
                self.peer.address()
            );
            self.peer.close();
        }
        // Before held pulls too, which would otherwise always find the cold ones' places taken.
        self.cold.poll(&self.broker, &settings, cx, out);
        loop {
            let has_room = out.has_room() && !self.cold.is_full();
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
        self.cold.poll(&self.broker, &settings, cx, out);
    }

    fn is_saturated(&self) -> bool {
        self.sends.is_saturated()
            || self.detour.is_full()
            || self.deferred.is_full()
            || self.cold.is_full()
    }

    fn rest(&mut self) {
        self.sends.rest();
        self.records = Vec::new();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.broker.disconnect(&self.peer);
        self.broker
            .drop_filter_servers(|peer| peer.id() == self.peer.id());
        // What was accepted is carried out, even for a caller that does not stay for the answer.
        self.deferred.tasks.detach_all();
    }
}
