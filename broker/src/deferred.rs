//! A connection's work that ends later: requests that run elsewhere, and alarms.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;
use std::time::Instant;

use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::frame::{Frame, ReplyTo};
use retrorocket_remoting::requests::{
    DeleteGroup, DeleteTopic, PutGroup, PutTopic, SendBack, SettleTransaction,
};
use retrorocket_remoting::typed::{Decode, Encode, Request};
use tokio::task::JoinSet;
use tokio::time::Sleep;

use crate::Broker;

/// With this many requests running elsewhere, no more are read from the connection.
const MAX_DEFERRED: usize = 16;
/// No request that is kept for later needs a longer frame.
const MAX_DEFERRED_BYTES: usize = 64 << 10;
/// Under failover, these are answered once the in-sync set has them.
const CONFIRMED: [i32; 6] = [
    SendBack::CODE,
    PutTopic::CODE,
    DeleteTopic::CODE,
    PutGroup::CODE,
    DeleteGroup::CODE,
    SettleTransaction::CODE,
];

/// A connection's requests that run elsewhere. Each yields its reply's bytes.
pub(crate) struct Deferred {
    broker: Arc<Broker>,
    pub(crate) tasks: JoinSet<Vec<u8>>,
}

impl Deferred {
    pub(crate) fn new(broker: Arc<Broker>) -> Self {
        Self {
            broker,
            tasks: JoinSet::new(),
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.tasks.len() >= MAX_DEFERRED
    }

    /// Runs `work`, and answers once the in-sync set has what it did.
    pub(crate) fn confirmed<T: Encode + Send + 'static>(
        &mut self,
        reply_to: ReplyTo,
        work: impl FnOnce(&Broker) -> Result<T, Refusal> + Send + 'static,
    ) {
        let (broker, running) = (self.broker.clone(), self.broker.deferred_work.token());
        let admitted = broker
            .failover
            .as_ref()
            .map(|failover| (failover.epoch(), failover.admit()));
        self.tasks.spawn(async move {
            let (mut result, mut reply) = (
                Err(Refusal::system("this broker is a slave; ask its master")),
                Vec::new(),
            );
            if admitted.as_ref().is_none_or(|(epoch, _)| *epoch > 0) {
                result = tokio::task::block_in_place(|| work(&broker));
            }
            drop(running);
            if let (true, Some(failover), Some((epoch, _))) =
                (result.is_ok(), &broker.failover, &admitted)
            {
                result = failover.settle(&broker.store, *epoch).await.and(result);
            }
            reply_to.answer(&mut reply, result);
            reply
        });
    }

    pub(crate) fn spawn(&mut self, work: impl FnOnce(&mut Vec<u8>) + Send + 'static) {
        let running = self.broker.deferred_work.token();
        self.tasks.spawn_blocking(move || {
            let mut reply = Vec::new();
            work(&mut reply);
            drop(running);
            reply
        });
    }

    fn decode<R: for<'a> Decode<'a>>(frame: &Frame<'_>, out: &mut Vec<u8>) -> Option<R> {
        let length = frame.body.len()
            + frame
                .fields
                .iter()
                .map(|(_, value)| value.to_bytes().len())
                .sum::<usize>();
        let too_long = || {
            Refusal::system(format!(
                "this request may be {MAX_DEFERRED_BYTES} bytes long"
            ))
        };
        let request = if length > MAX_DEFERRED_BYTES {
            Err(too_long())
        } else {
            R::decode(frame)
        };
        request
            .inspect_err(|refusal| frame.reply_to().refuse(out, refusal))
            .ok()
    }

    /// For a handler that may wait for the disk.
    pub(crate) fn blocking<R: Request + for<'a> Decode<'a> + Send + 'static>(
        &mut self,
        frame: &Frame<'_>,
        out: &mut Vec<u8>,
        handler: impl FnOnce(&Broker, R) -> Result<R::Reply, Refusal> + Send + 'static,
    ) {
        let (Some(request), broker, reply_to) = (
            Self::decode(frame, out),
            self.broker.clone(),
            frame.reply_to(),
        ) else {
            return;
        };
        if broker.failover.is_some() && CONFIRMED.contains(&R::CODE) {
            return self.confirmed(reply_to, move |broker| handler(broker, request));
        }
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
        let (Some(request), reply_to) = (Self::decode(frame, out), frame.reply_to()) else {
            return;
        };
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
        let Some(deadline) = deadline.map(tokio::time::Instant::from_std) else {
            return;
        };
        let sleep = self
            .0
            .get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        if sleep.is_elapsed() || deadline < sleep.deadline() {
            sleep.as_mut().reset(deadline);
        }
        if sleep.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }
}
