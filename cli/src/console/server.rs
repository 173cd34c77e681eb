//! Takes a request through the guard to its page, and puts the page in its frame.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::{DefaultBodyLimit, Form, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use maud::{Markup, html};
use retrorocket_remoting::net::Network;
use retrorocket_service::credentials::{Credentials, Secret};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::changes;
use super::fields::Fields;
use super::guard::{self, Guard, Mode, Refusal};
use super::logins::{Logins, View};
use super::{dead_letters, groups, layout, message, message_lists, overview, topics, waiting};
use crate::cluster::Cluster;

/// The timeout is short, so that a dead broker holds no page up for long.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// Further requests wait until one of these pages is done.
const PAGES_AT_ONCE: usize = 8;
const MAX_FORM_BYTES: usize = 1 << 20;

pub(crate) struct Setup<'a> {
    pub(crate) name_servers: &'a str,
    pub(crate) network: Network,
    pub(crate) address: SocketAddr,
    pub(crate) mode: Mode,
    pub(crate) has_accounts: bool,
}

enum Views {
    Shared(Arc<View>),
    ByAccount(Logins),
}

struct Console {
    views: Views,
    guard: Guard,
    render_permits: Arc<Semaphore>,
}

/// What a page is made from.
pub(super) struct Request<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) guard: &'a Guard,
    pub(super) path: &'a str,
    pub(super) fields: &'a Fields,
}

/// Fails if the console needs a token and none is set.
pub(crate) fn routes(setup: Setup<'_>) -> Result<Router> {
    let views = if setup.has_accounts {
        Views::ByAccount(Logins::new(setup.name_servers, setup.network))
    } else {
        Views::Shared(View::new(setup.name_servers, &setup.network)?)
    };
    let console = Console {
        views,
        guard: Guard::new(setup.address, setup.mode, setup.has_accounts)?,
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
    match console.guard.check(&method, &headers, &fields) {
        Ok(()) => {}
        Err(refusal @ (Refusal::NotLoggedIn | Refusal::ForeignHost)) => {
            return refusal.into_response();
        }
        Err(refusal) => {
            let content = layout::failed(refusal.reason(), "/");
            return console.framed(uri.path(), StatusCode::FORBIDDEN, &content);
        }
    }
    let view = match console.view_of(&headers).await {
        Ok(view) => view,
        Err(refusal) => return refusal,
    };
    if method == Method::POST && uri.path() == "/confirm" {
        let result_url = view.tickets.confirm(&view.contacts, &fields).await;
        return Redirect::to(&result_url).into_response();
    }
    let permit = console.render_permits.clone().acquire_owned().await;
    let runtime = Handle::current();
    // A broker may share this runtime, so rendering must not take up one of its workers.
    let rendering = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        runtime.block_on(console.render(&view, &method, uri.path(), &fields))
    });
    match rendering.await {
        Ok(response) => response,
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

impl Console {
    async fn view_of(&self, headers: &HeaderMap) -> Result<Arc<View>, Response> {
        let logins = match &self.views {
            Views::Shared(view) => return Ok(view.clone()),
            Views::ByAccount(logins) => logins,
        };
        let login = guard::basic_login(headers);
        let (key, secret) = login.ok_or_else(|| Refusal::NoAccount.into_response())?;
        let view = logins
            .view_of(Credentials::new(&key, Secret::new(&secret)))
            .await;
        view.map_err(|cause| guard::ask_for_login(format!("The login failed: {cause:#}\n")))
    }

    fn framed(&self, path: &str, status: StatusCode, content: &Markup) -> Response {
        let page = layout::frame(path, self.guard.mode(), content);
        (status, guard::RESPONSE_HEADERS, page).into_response()
    }

    /// The servers that a page had to do without stand above it, whether it has worked or not.
    async fn render(&self, view: &View, method: &Method, path: &str, fields: &Fields) -> Response {
        let cluster = Cluster::new(view.contacts.clone());
        let request = Request {
            cluster: &cluster,
            guard: &self.guard,
            path,
            fields,
        };
        let Some(page) = Self::page(view, method, &request) else {
            let content = layout::failed("There is no such page.", "/");
            return self.framed(path, StatusCode::NOT_FOUND, &content);
        };
        let (status, content) = match page.await {
            Ok(content) => (StatusCode::OK, content),
            Err(error) => {
                let content = layout::failed(&format!("{error:#}"), &changes::origin_url(fields));
                (StatusCode::UNPROCESSABLE_ENTITY, content)
            }
        };
        let content = html! { (layout::absences(&cluster.take_notices())) (content) };
        self.framed(path, status, &content)
    }

    /// Each page is boxed, so that the compiler does not build one state machine for them all.
    fn page<'a>(
        view: &'a View,
        method: &Method,
        request: &'a Request<'a>,
    ) -> Option<LocalBoxFuture<'a, Result<Markup>>> {
        let page = match (method.as_str(), request.path) {
            ("GET", "/") => overview::page(request, &view.history).boxed_local(),
            ("GET", "/topics") => topics::list_page(request).boxed_local(),
            ("GET", "/topic") => topics::topic_page(request).boxed_local(),
            ("GET", "/groups") => groups::list_page(request).boxed_local(),
            ("GET", "/group") => groups::group_page(request).boxed_local(),
            ("GET", "/messages") => message_lists::search_page(request).boxed_local(),
            ("GET", "/message") => message::page(request).boxed_local(),
            ("GET", "/dead-letters") => dead_letters::page(request).boxed_local(),
            ("GET", "/waiting") => waiting::page(request).boxed_local(),
            ("POST", "/action") => view.tickets.question_page(request).boxed_local(),
            ("GET", "/result") => async { view.tickets.result_page(request) }.boxed_local(),
            _ => return None,
        };
        Some(page)
    }
}
