//! The HTTP side: bounded serving, and `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use retrorocket_remoting::net;
use retrorocket_service::access::{Access, AllowList, Purpose};
use retrorocket_service::metrics::Page;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 32 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECTION_LIFE: Duration = Duration::from_secs(120);

/// Serves those whom the lists allow admin requests. Runs until it is dropped.
pub(crate) async fn serve(listener: TcpListener, lists: [AllowList; 3], router: Router) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let (stream, peer) = net::accept(&listener).await;
        if Access::of(peer.ip().to_canonical(), lists.each_ref()).allows(Purpose::Admin) {
            let mut http = hyper::server::conn::http1::Builder::new();
            http.timer(TokioTimer::new())
                .header_read_timeout(HEAD_TIMEOUT)
                .max_buf_size(MAX_HEAD_BYTES)
                .keep_alive(false);
            let connection = http.serve_connection(
                TokioIo::new(stream),
                TowerToHyperService::new(router.clone()),
            );
            connections.spawn(tokio::time::timeout(CONNECTION_LIFE, connection));
        } else {
            retrorocket_service::warn_throttled!(
                "refused an HTTP request from {}; see adminAllowList",
                peer.ip().to_canonical()
            );
        }
    }
}

/// The servers of this process.
#[derive(Default)]
pub(crate) struct Watched {
    pub(crate) name_server: Option<retrorocket_namesrv::Monitor>,
    pub(crate) controller: Option<retrorocket_controller::Controller>,
    pub(crate) broker: Option<retrorocket_broker::Monitor>,
    /// Scrapes take turns, which bounds their memory and their share of the machine.
    pub(crate) scraping: Arc<Mutex<()>>,
}

impl Watched {
    pub(crate) fn routes(self) -> Router {
        let routes = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready));
        routes
            .route("/metrics", get(metrics))
            .with_state(Arc::new(self))
    }
}

async fn ready(State(watched): State<Arc<Watched>>) -> (StatusCode, String) {
    if let Some(controller) = &watched.controller
        && !controller.has_leader().await
    {
        return (
            StatusCode::SERVICE_UNAVAILABLE,
            "the controllers have no leader\n".into(),
        );
    }
    match watched
        .broker
        .as_ref()
        .and_then(retrorocket_broker::Monitor::unreadiness)
    {
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"),
        None => (StatusCode::OK, "ok\n".into()),
    }
}

async fn metrics(State(watched): State<Arc<Watched>>) -> Response {
    let turn = watched.scraping.clone().lock_owned().await;
    // A task of its own, so that a scraper that hangs up does not give its turn away while the work goes on.
    let scrape = tokio::spawn(async move {
        let (_turn, mut page) = (turn, Page::default());
        watched
            .name_server
            .iter()
            .for_each(|name_server| name_server.scrape(&mut page));
        watched
            .controller
            .iter()
            .for_each(|controller| controller.scrape(&mut page));
        if let Some(broker) = &watched.broker {
            page = broker.scrape(page).await?;
        }
        std::io::Result::Ok(tokio::task::block_in_place(|| page.into_text()))
    });
    match scrape.await.unwrap_or_else(|error| Err(error.into())) {
        Ok(text) => (
            [(
                header::CONTENT_TYPE,
                "text/plain; version=0.0.4; charset=utf-8",
            )],
            text,
        )
            .into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")).into_response(),
    }
}
