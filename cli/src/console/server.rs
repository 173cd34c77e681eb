//! Takes a request through the guard to its page, and puts the page in its frame.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::{DefaultBodyLimit, Form, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use maud::{Markup, html};
use retrorocket_client::Client;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, Semaphore};

use super::fields::Fields;
use super::guard::{self, Guard, Mode};
use super::history::History;
use super::{actions, groups, layout, message, message_lists, overview, topics};
use crate::cluster::Cluster;

/// The timeout is short, so that a dead broker holds no page up for long.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// Further requests wait until one of these pages is done.
const PAGES_AT_ONCE: usize = 8;
const MAX_FORM_BYTES: usize = 1 << 20;

struct Console {
    cluster: Cluster,
    guard: Guard,
    history: Mutex<History>,
    render_permits: Arc<Semaphore>,
}

/// Fails if a console on `address` needs a token and none is set.
pub(crate) fn routes(name_servers: &str, address: SocketAddr, mode: Mode) -> Result<Router> {
    let client = Client::builder()
        .name_servers(name_servers)
        .timeout(REQUEST_TIMEOUT)
        .connect_later()?;
    let console = Console {
        cluster: Cluster::new(client, name_servers),
        guard: Guard::new(address, mode)?,
        history: Mutex::default(),
        render_permits: Arc::new(Semaphore::new(PAGES_AT_ONCE)),
    };
    let style_sheet = static_file("text/css", include_str!("console.css"));
    let script = static_file("text/javascript", include_str!("console.js"));
    Ok(Router::new()
        .route("/console.css", style_sheet)
        .route("/console.js", script)
        .fallback(respond)
        .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
        .with_state(Arc::new(console)))
}

fn static_file(content_type: &'static str, text: &'static str) -> MethodRouter<Arc<Console>> {
    get(move || async move { ([(header::CONTENT_TYPE, content_type)], text) })
}

async fn respond(
    State(console): State<Arc<Console>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    Form(fields): Form<BTreeMap<String, String>>,
) -> Response {
    let fields = Fields::new(fields);
    if let Err(refusal) = console.guard.check(&method, &headers, &fields) {
        return refusal.into_response();
    }
    let permit = console.render_permits.clone().acquire_owned().await;
    let runtime = Handle::current();
    // A broker may share this runtime, so rendering must not take up one of its workers.
    let rendering = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        runtime.block_on(console.render(&method, uri.path(), &fields))
    });
    match rendering.await {
        Ok(response) => response,
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

impl Console {
    async fn render(&self, method: &Method, path: &str, fields: &Fields) -> Response {
        let respond = |status: StatusCode, content: Markup| {
            let page = layout::frame(path, self.guard.mode(), &content);
            (status, guard::RESPONSE_HEADERS, page).into_response()
        };
        let Some(page) = self.page(method, path, fields) else {
            let content = html! { h1 { "There is no such page" } };
            return respond(StatusCode::NOT_FOUND, content);
        };
        match page.await {
            Ok(content) => respond(StatusCode::OK, content),
            Err(error) => respond(StatusCode::UNPROCESSABLE_ENTITY, layout::failed(&error)),
        }
    }

    /// Each page is boxed, so that the compiler does not build one state machine for them all.
    fn page<'a>(
        &'a self,
        method: &Method,
        path: &str,
        fields: &'a Fields,
    ) -> Option<LocalBoxFuture<'a, Result<Markup>>> {
        let Self { cluster, guard, .. } = self;
        let page = match (method.as_str(), path) {
            ("GET", "/") => overview::page(cluster, &self.history).boxed_local(),
            ("GET", "/topics") => topics::list_page(cluster, guard, fields).boxed_local(),
            ("GET", "/topic") => topics::topic_page(cluster, guard, fields).boxed_local(),
            ("GET", "/groups") => groups::list_page(cluster, fields).boxed_local(),
            ("GET", "/group") => {
                groups::group_page(cluster, guard, fields, REQUEST_TIMEOUT).boxed_local()
            }
            ("GET", "/messages") => message_lists::search_page(cluster, fields).boxed_local(),
            ("GET", "/message") => message::page(cluster, fields).boxed_local(),
            ("GET", "/dead-letters") => {
                message_lists::dead_letters_page(cluster, guard, fields).boxed_local()
            }
            ("POST", "/action") => actions::page(cluster, fields).boxed_local(),
            _ => return None,
        };
        Some(page)
    }
}
