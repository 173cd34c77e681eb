//! A bounded HTTP server, and the monitoring routes: `/healthz`, `/readyz`, `/master` and `/metrics`.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, get_service};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use retrorocket_broker::MasterStatus;
use retrorocket_controller::Controller;
use retrorocket_remoting::net::{self, Network, Socket};
use retrorocket_service::access::{AllowLists, Needs};
use retrorocket_service::metrics::Page;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

/// At this many connections, no more are accepted until one ends.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 32 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(120);
const MASTER_PATH: &str = "/master";
/// These tell no secret, and probes can seldom show a certificate. So they never need TLS.
const PROBE_PATHS: [&str; 3] = ["/healthz", "/readyz", MASTER_PATH];
const METRICS_CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(crate) fn url_of(address: SocketAddr, network: &Network) -> String {
    let needs_tls = network
        .acceptor()
        .is_some_and(|acceptor| acceptor.is_enforcing);
    let scheme = if needs_tls { "https" } else { "http" };
    format!("{scheme}://{address}/")
}

/// Serves the peers that the allow lists permit to send admin requests, until it is dropped. A
/// listed proxy may ask for `/master`.
pub(crate) async fn serve(
    listener: TcpListener,
    network: Network,
    allow_lists: AllowLists,
    router: Router,
) {
    let mut connections = JoinSet::new();
    loop {
        // A connection that has ended counts against the limit until it is joined.
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let (stream, peer) = net::accept(&listener).await;
        if allow_lists.access_of(peer.ip()).allows(Needs::Administer) {
            connections.spawn(serve_connection(
                stream,
                peer,
                network.clone(),
                router.clone(),
            ));
        } else if allow_lists.proxies.has(peer.ip()) {
            let master_only = Router::new().route(MASTER_PATH, get_service(router.clone()));
            connections.spawn(serve_connection(stream, peer, network.clone(), master_only));
        } else {
            retrorocket_service::warn_throttled!(
                %peer,
                "refused an HTTP request; see adminAllowList"
            );
        }
    }
}

/// Takes a connection through TLS if it asks for that, and returns what it may then be served.
async fn greet(tcp: TcpStream, network: &Network, router: Router) -> io::Result<(Socket, Router)> {
    let Some(acceptor) = network.acceptor() else {
        return Ok((Socket::Plain(tcp), router));
    };
    if net::speaks_tls(&tcp).await? {
        return Ok((net::accept_tls(acceptor, None, tcp).await?, router));
    }
    if !acceptor.is_enforcing {
        return Ok((Socket::Plain(tcp), router));
    }
    let refusal = async || (StatusCode::FORBIDDEN, "this port enforces TLS; use https\n");
    let mut probes = Router::new().fallback(refusal);
    for path in PROBE_PATHS {
        probes = probes.route(path, get_service(router.clone()));
    }
    Ok((Socket::Plain(tcp), probes))
}

async fn serve_connection(tcp: TcpStream, peer: SocketAddr, network: Network, router: Router) {
    let Ok(greeted) = tokio::time::timeout(HEAD_TIMEOUT, greet(tcp, &network, router)).await else {
        return;
    };
    let (stream, router) = match greeted {
        Ok(greeted) => greeted,
        Err(error) => return net::warn_of_failed_greeting(peer, &error),
    };
    let connection = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
}

/// The servers of this process, on which the monitoring routes report.
#[derive(Default)]
pub(crate) struct Monitors {
    pub(crate) name_server: Option<retrorocket_namesrv::Monitor>,
    pub(crate) controller: Option<Controller>,
    pub(crate) broker: Option<retrorocket_broker::Monitor>,
    /// Only one scrape runs at a time, which bounds the memory and the CPU that scrapes take.
    pub(crate) scrape_lock: Arc<Mutex<()>>,
}

impl Monitors {
    pub(crate) fn routes(self) -> Router {
        Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route(MASTER_PATH, get(master_status))
            .route("/metrics", get(metrics))
            .with_state(Arc::new(self))
    }

    /// Why the process should get no traffic, or `None` if it is ready.
    async fn unreadiness(&self) -> Option<String> {
        if let Some(controller) = &self.controller
            && !controller.has_leader().await
        {
            return Some("the controllers have no leader".into());
        }
        self.broker.as_ref()?.unreadiness()
    }

    async fn scrape(&self) -> io::Result<String> {
        let mut page = Page::default();
        if let Some(name_server) = &self.name_server {
            name_server.scrape(&mut page);
        }
        if let Some(controller) = &self.controller {
            controller.scrape(&mut page).await;
        }
        if let Some(broker) = &self.broker {
            page = broker.scrape(page).await?;
        }
        Ok(tokio::task::block_in_place(|| page.into_text()))
    }
}

async fn readiness(State(monitors): State<Arc<Monitors>>) -> (StatusCode, String) {
    match monitors.unreadiness().await {
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
        None => (StatusCode::OK, "ok\n".into()),
    }
}

/// HAProxy can tell the two refusals apart: after a 404 it leaves the open connections alone.
async fn master_status(State(monitors): State<Arc<Monitors>>) -> (StatusCode, &'static str) {
    match monitors
        .broker
        .as_ref()
        .map(|broker| broker.master_status())
    {
        Some(MasterStatus::Master) => (StatusCode::OK, "ok\n"),
        Some(MasterStatus::Follower) | None => (StatusCode::NOT_FOUND, "this is not a master\n"),
        Some(MasterStatus::CutOff) => (
            StatusCode::SERVICE_UNAVAILABLE,
            "this master has lost touch with the other replicas\n",
        ),
    }
}

async fn metrics(State(monitors): State<Arc<Monitors>>) -> Response {
    let lock = monitors.scrape_lock.clone().lock_owned().await;
    // The work goes on if the scraper hangs up, so a task of its own holds the lock to the end.
    let scrape = tokio::spawn(async move {
        let _lock = lock;
        monitors.scrape().await
    });
    match scrape.await.unwrap_or_else(|error| Err(error.into())) {
        Ok(text) => ([(header::CONTENT_TYPE, METRICS_CONTENT_TYPE)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")).into_response(),
    }
}
