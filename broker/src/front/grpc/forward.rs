//! Passing a call on to another broker's port for gRPC. Each client connection gets a connection of its own
//! to each such broker, so that broker knows whose calls they are, and when the client has gone.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::StreamExt;
use http_body_util::{BodyStream, StreamBody};
use hyper::client::conn::http2::{self, SendRequest};
use hyper::{Request, Uri};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use retrorocket_core::role::{CurrentRole, Routing};
use retrorocket_service::wake::wait_until;
use retrorocket_service::warn_throttled;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;

use super::call::Call;
use super::connection::{PING_TIME, UNSENT_BYTES, WINDOW_BYTES};
use super::place::Master;
use super::proto::Status;
use super::reply::Reply;
use super::status::Code;

/// The header that counts how often a call has been passed on.
const HOPS: &str = "x-retrorocket-hops";
/// Brokers whose routes disagree would pass a call back and forth for ever.
const MAX_HOPS: u32 = 3;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a former master has to answer what it was sent.
const DRAIN_TIME: Duration = Duration::from_secs(1);

/// Calls to one broker take turns at connecting.
type Upstream = Arc<tokio::sync::Mutex<Option<SendRequest<Body>>>>;

/// One client connection's connections to other brokers. They end with it.
#[derive(Default)]
pub(super) struct Upstreams {
    by_address: Mutex<HashMap<String, Upstream>>,
    tasks: UpstreamTasks,
}

#[derive(Clone, Default)]
struct UpstreamTasks {
    ended: CancellationToken,
}

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for UpstreamTasks {
    fn execute(&self, task: F) {
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(task));
    }
}

impl Drop for Upstreams {
    fn drop(&mut self) {
        self.tasks.ended.cancel();
    }
}

impl Call {
    pub(super) fn hops(&self) -> u32 {
        self.header(HOPS).parse().unwrap_or(0)
    }

    pub(super) async fn forward(
        self: &Arc<Self>,
        master: Master,
        body: Body,
    ) -> Result<Reply, Status> {
        let failure = |cause: &dyn std::fmt::Display| {
            let master = &*master.address;
            warn_throttled!(master, %cause, "cannot pass a gRPC call on");
            Code::ServerError.because(format_args!(
                "this call is for the broker at {master}, but {cause}"
            ))
        };
        if self.hops() >= MAX_HOPS {
            return Err(failure(&"the brokers disagree about that"));
        }
        let addresses = self.front().directory.grpc_addresses(&master.address).await;
        let address = addresses
            .own
            .ok_or_else(|| failure(&"that is down or has no grpcServerPort"))?;
        let unreachable = |error| {
            failure(&format_args!(
                "that cannot be reached at {address}: {error}"
            ))
        };
        let request = self
            .to_request(&address, body)
            .map_err(|error| unreachable(io::Error::other(error)))?;
        let mut sender = self.upstream(&address).await.map_err(unreachable)?;

        let role = self.core().role.clone();
        let mut deposed = Box::pin(until_deposed(
            role,
            master.is_followed.then(|| master.address.clone()),
        ));
        let answered = tokio::select! {
            answered = sender.send_request(request) => answered.map_err(|error| error.to_string()),
            () = &mut deposed => Err("it is no longer the master".into()),
        };
        let reply = answered.map_err(|cause| {
            failure(&format_args!(
                "that may or may not have carried it out: {cause}"
            ))
        })?;
        let call = self.clone();
        Ok(reply.map(|body| {
            let frames = BodyStream::new(body).take_until(deposed);
            let frames = frames.map(move |frame| {
                frame.map(|frame| frame.map_data(|bytes| call.chunk(bytes, None)))
            });
            Body::new(StreamBody::new(frames))
        }))
    }

    fn to_request(&self, address: &str, body: Body) -> Result<Request<Body>, hyper::http::Error> {
        let uri = Uri::builder()
            .scheme("http")
            .authority(address)
            .path_and_query(self.head.uri.path());
        let mut request = Request::post(uri.build()?).body(body)?;
        *request.headers_mut() = self.head.headers.clone();
        request.headers_mut().remove(hyper::header::CONTENT_LENGTH);
        request.headers_mut().insert(HOPS, (self.hops() + 1).into());
        Ok(request)
    }

    async fn upstream(&self, address: &str) -> io::Result<SendRequest<Body>> {
        let upstreams = &self.connection.upstreams;
        let upstream = upstreams
            .by_address
            .lock()
            .entry(address.into())
            .or_default()
            .clone();
        let connecting = async {
            let mut known = upstream.lock().await;
            match known.as_ref().filter(|sender| !sender.is_closed()) {
                Some(sender) => Ok(sender.clone()),
                None => Ok(known.insert(self.connect(address).await?).clone()),
            }
        };
        timeout(CONNECT_TIMEOUT, connecting).await?
    }

    async fn connect(&self, address: &str) -> io::Result<SendRequest<Body>> {
        let allowance = self.front().allowances.for_connection();
        let allowance = allowance
            .ok_or_else(|| io::Error::other("the memory is enough for no more connections"))?;
        let network = self.front().network.relaying_for(self.connection.address);
        let socket = network.connect(address).await?.socket;
        let tasks = &self.connection.upstreams.tasks;
        let (sender, serving) = http2::Builder::new(tasks.clone())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_TIME)
            .keep_alive_timeout(PING_TIME)
            .initial_connection_window_size(WINDOW_BYTES)
            .initial_stream_window_size(WINDOW_BYTES)
            .max_send_buf_size(UNSENT_BYTES)
            .handshake(TokioIo::new(socket))
            .await
            .map_err(io::Error::other)?;
        hyper::rt::Executor::execute(tasks, async move {
            // The calls that a failure ends report it.
            _ = serving.await;
            drop(allowance);
        });
        Ok(sender)
    }
}

/// Returns a while after this replica has stopped following that master, which may be frozen.
async fn until_deposed(role: Arc<CurrentRole>, followed: Option<Arc<str>>) {
    let Some(followed) = followed else {
        return std::future::pending().await;
    };
    let has_other_master = || match role.routing() {
        Routing::Relayed { to, .. } => to != followed,
        Routing::Local | Routing::Paused { .. } => role.get().is_leader(),
    };
    wait_until(role.on_change(), || has_other_master().then_some(())).await;
    sleep(DRAIN_TIME).await;
}
