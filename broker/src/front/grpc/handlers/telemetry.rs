//! A client's lasting stream. It says there what it sends and subscribes to, is told its settings, and is
//! asked about its transactions.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use hyper::body::Incoming;
use retrorocket_core::delivery::MAX_HIDDEN_TIME;
use retrorocket_core::role::Routing;
use retrorocket_message::config::GroupConfig;
use retrorocket_message::consumer::{ConsumeType, ConsumerData};
use retrorocket_message::record::Record;
use retrorocket_service::accounts::Demand;
use retrorocket_service::wake::wait_until;
use retrorocket_service::warn_throttled;
use tokio::sync::mpsc;
use tonic::Streaming;
use tonic::body::Body;

use super::receive::{LONG_POLLING_TIME, to_subscription};
use crate::front::grpc::allowance::Charge;
use crate::front::grpc::call::Call;
use crate::front::grpc::clients::{Client, Parts};
use crate::front::grpc::handles::TransactionHandle;
use crate::front::grpc::link::Check;
use crate::front::grpc::place::NotServed;
use crate::front::grpc::proto::*;
use crate::front::grpc::reply::{self, Reply};
use crate::front::grpc::request::{self, MAX_REQUEST_BYTES};
use crate::front::grpc::status::Code;

const SEND_ATTEMPTS: i32 = 3;
const FIRST_SEND_BACKOFF: Duration = Duration::from_millis(10);
const MAX_SEND_BACKOFF: Duration = Duration::from_secs(1);
const BATCH_SIZE: i32 = 32;

pub(crate) async fn open(call: &Arc<Call>, body: Incoming) -> Result<Reply, Status> {
    match call.lead_here().await {
        Ok(_) => {}
        Err(NotServed::Refused(status)) => return Err(status),
        Err(NotServed::Elsewhere(master)) => return call.forward(master, Body::new(body)).await,
    }
    let client = call.client()?;
    let session = Session {
        _buffer: call.connection.allowance.charge(MAX_REQUEST_BYTES)?,
        call: call.clone(),
        commands: request::decode(body, MAX_REQUEST_BYTES),
        checks: client.link.listen_for_checks(),
        client,
    };
    Ok(reply::of_stream(stream::unfold(
        session,
        async |mut session| Some((session.next_chunk().await?, session)),
    )))
}

struct Session {
    call: Arc<Call>,
    client: Arc<Client>,
    commands: Streaming<TelemetryCommand>,
    checks: mpsc::Receiver<Check>,
    _buffer: Charge,
}

impl Session {
    /// The stream ends when another replica leads. The client then opens another, which is passed on.
    async fn next_chunk(&mut self) -> Option<Bytes> {
        let role = self.call.core().role.clone();
        let is_deposed = || matches!(role.routing(), Routing::Relayed { .. }).then_some(());
        loop {
            let check = tokio::select! {
                command = self.commands.message() => {
                    let command = command.inspect_err(warn_if_too_long).ok()??;
                    match command.settings {
                        Some(settings) => return Some(answer(&self.call, &self.client, settings)),
                        None => continue,
                    }
                }
                Some(check) = self.checks.recv() => check,
                () = wait_until(role.on_change(), is_deposed) => return None,
            };
            return ask(&self.call, check).await;
        }
    }
}

fn warn_if_too_long(error: &tonic::Status) {
    if error.code() == tonic::Code::OutOfRange {
        warn_throttled!(
            cause = error.message(),
            "a gRPC client has too many topics or too long filters"
        );
    }
}

async fn ask(call: &Call, check: Check) -> Option<Bytes> {
    let record = Record::parse(&check.record).ok()?;
    let (message, reservation) = call.front().inflate(&record).await;
    let handle = TransactionHandle {
        log_offset: record.log_offset(),
        queue_offset: record.queue_offset(),
        id: &check.transaction_id,
        broker: &call.settings.name,
    };
    let command = TelemetryCommand {
        check: Some(CheckTransaction {
            message,
            transaction_id: handle.to_string(),
        }),
        ..TelemetryCommand::default()
    };
    Some(call.chunk_of(command, Some(reservation)))
}

/// Even refused settings are answered with settings, since some SDKs would wait for those without end.
fn answer(call: &Call, client: &Client, mut settings: ClientSettings) -> Bytes {
    let joined = permitted_parts(call, &settings).and_then(|parts| client.take_part(parts));
    let core = call.core();
    let broker_settings = core.settings.get();
    settings.metrics = Some(NoMetrics {});
    if let Some(publishing) = &mut settings.publishing {
        publishing.max_body_bytes = broker_settings.max_message_bytes.0 as i32;
        publishing.checks_message_type = true;
        // Java's producer takes no other kind of backoff.
        let backoff = ExponentialBackoff {
            initial: FIRST_SEND_BACKOFF.into(),
            max: MAX_SEND_BACKOFF.into(),
            multiplier: 2.0,
        };
        settings.retry_policy = Some(RetryPolicy {
            max_attempts: SEND_ATTEMPTS,
            exponential: Some(backoff),
            listed: None,
        });
    }
    if let Some(consuming) = &mut settings.consuming {
        let group: Arc<GroupConfig> = core
            .state
            .groups
            .get(&consuming.group.name)
            .unwrap_or_default();
        consuming.is_fifo = Some(group.consume_message_orderly);
        consuming.batch_size = Some(BATCH_SIZE);
        consuming.long_polling_time = Some(LONG_POLLING_TIME.into());
        let delays = broker_settings
            .delay_levels
            .delays
            .iter()
            // An SDK would ask for a longer time again and again.
            .map(|&delay| delay.min(MAX_HIDDEN_TIME).into())
            .collect();
        settings.retry_policy = Some(RetryPolicy {
            max_attempts: group.retry_max_times.max(0).saturating_add(1),
            exponential: None,
            listed: Some(ListedBackoff { delays }),
        });
    }
    let command = TelemetryCommand {
        status: Some(joined.err().unwrap_or_else(Status::ok)),
        settings: Some(settings),
        check: None,
    };
    call.chunk_of(command, None)
}

fn permitted_parts(call: &Call, settings: &ClientSettings) -> Result<Parts, Status> {
    // The stream may have outlived its account's rights.
    let mut call = call.clone();
    call.authenticate()?;
    let mut parts = Parts::default();
    for topic in settings
        .publishing
        .iter()
        .flat_map(|publishing| &publishing.topics)
    {
        call.require(Demand::Publish(&topic.name))?;
        parts.published_topics.push(topic.name.clone());
    }
    // The table of members counts each topic once, and so bounds only a list without repeats.
    parts.published_topics.sort();
    parts.published_topics.dedup();
    let Some(consuming) = &settings.consuming else {
        return Ok(parts);
    };
    if !matches!(
        settings.client_type(),
        ClientType::PushConsumer | ClientType::SimpleConsumer
    ) {
        return Err(Code::not_offered(
            "consumers other than push and simple ones",
        ));
    }
    call.require(Demand::Join(&consuming.group.name))?;
    let now = call.core().store.config().clock.wall_time();
    let mut data = ConsumerData {
        group_name: consuming.group.name.clone(),
        // A simple consumer is listed so too, since tools take a pull consumer to keep its own offsets.
        consume_type: ConsumeType::Push,
        ..ConsumerData::default()
    };
    for subscribed in &consuming.topics {
        call.require(Demand::Subscribe(&subscribed.topic.name))?;
        data.subscription_data_set.push(to_subscription(
            &subscribed.topic.name,
            &subscribed.filter,
            now,
        ));
    }
    parts.consumer = Some(data);
    Ok(parts)
}
