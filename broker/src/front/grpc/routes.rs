//! Every call that a broker serves, and the one path that they take.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body_util::Full;
use hyper::body::Incoming;
use tonic::body::Body;

use super::call::Call;
use super::connection::Connection;
use super::handlers::{members, queues, receipts, receive, send, telemetry, transactions};
use super::place::NotServed;
use super::proto::{Status, StatusReply};
use super::reply::{self, Reply, encode};
use super::request::Load::{self, Messages, Names};
use super::status::Code;

const SERVICE_PATH: &str = "/apache.rocketmq.v2.MessagingService/";

pub(super) type Served = Result<Reply, NotServed>;

pub(super) async fn serve(connection: Arc<Connection>, request: hyper::Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    if !head.uri.path().starts_with(SERVICE_PATH) {
        return tonic::Status::unimplemented("this port serves only RocketMQ's MessagingService")
            .into_http();
    }
    let mut call = match Call::open(connection, head) {
        Ok(call) => call,
        Err(status) => return reply::of_chunk(encode(vec![StatusReply { status }])),
    };
    if let Err(status) = call.authenticate() {
        return call.reply_with_status(status);
    }
    let call = Arc::new(call);
    start(&call, body).await.unwrap_or_else(|status| {
        tracing::debug!(
            call = call.name(),
            code = status.code,
            cause = status.message,
            "refused a call"
        );
        call.reply_with_status(status)
    })
}

/// Each call's future is boxed, so that a task is only as large as its own call needs.
#[rustfmt::skip]
fn start(call: &Arc<Call>, body: Incoming) -> BoxFuture<'_, Result<Reply, Status>> {
    match call.name() {
        "QueryRoute"                      => run(call, body, Names,    queues::route).boxed(),
        "QueryAssignment"                 => run(call, body, Names,    queues::assign).boxed(),
        "Heartbeat"                       => run(call, body, Names,    members::heartbeat).boxed(),
        "NotifyClientTermination"         => run(call, body, Names,    members::leave).boxed(),
        "SendMessage"                     => run(call, body, Messages, send::send).boxed(),
        "RecallMessage"                   => run(call, body, Names,    send::recall).boxed(),
        "EndTransaction"                  => run(call, body, Names,    transactions::end).boxed(),
        "ReceiveMessage"                  => run(call, body, Names,    receive::receive).boxed(),
        "AckMessage"                      => run(call, body, Names,    receipts::acknowledge).boxed(),
        "ChangeInvisibleDuration"         => run(call, body, Names,    receipts::hide).boxed(),
        "ForwardMessageToDeadLetterQueue" => run(call, body, Names,    receipts::give_up).boxed(),
        "Telemetry"                       => telemetry::open(call, body).boxed(),
        other                             => std::future::ready(Err(Code::not_offered(format_args!("the call {other}")))).boxed(),
    }
}

/// Serves a call that has one request.
async fn run<T: prost::Message + Default + Clone + 'static>(
    call: &Arc<Call>,
    body: Incoming,
    load: Load,
    handler: impl AsyncFnOnce(&Arc<Call>, &T) -> Served,
) -> Result<Reply, Status> {
    let request = call.read::<T>(body, load).await?;
    match handler(call, &request.message).await {
        Ok(reply) => Ok(reply),
        Err(NotServed::Refused(status)) => Err(status),
        Err(NotServed::Elsewhere(master)) => {
            let bytes = encode(vec![request.message.clone()]);
            call.forward(master, Body::new(Full::new(bytes)))
                .boxed()
                .await
        }
    }
}
