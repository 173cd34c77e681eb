//! The console: pages made on the server from admin calls, so it serves Java clusters too.

mod actions;
mod charts;
mod groups;
mod guard;
mod layout;
mod messages;
mod overview;
mod topics;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{DefaultBodyLimit, Form, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use maud::{Markup, html};
use retrorocket_client::Client;
use retrorocket_client::admin::{Broker, BrokerAdmin};
use retrorocket_remoting::net;
use tokio::sync::{Mutex, Semaphore};

use self::guard::Guard;
use crate::admin::Tool;
use crate::admin::output::Output;

pub(crate) const TOKEN_VARIABLE: &str = "RETROROCKET_CONSOLE_TOKEN";
/// Short, so that a dead broker holds no page up for long.
const TIMEOUT: Duration = Duration::from_secs(2);
const PAGES_AT_ONCE: usize = 8;
const MAX_FORM_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Name servers, as host:port joined by ';'
    #[arg(
        short = 'n',
        long = "namesrvAddr",
        env = "NAMESRV_ADDR",
        value_name = "LIST"
    )]
    name_servers: String,
    /// Where to serve. Anywhere but on loopback, RETROROCKET_CONSOLE_TOKEN must hold a password
    #[arg(long, default_value = "127.0.0.1:5580")]
    listen: SocketAddr,
    /// Offer no action
    #[arg(long)]
    read_only: bool,
}

impl Options {
    pub(crate) fn run(self) -> Result<()> {
        tokio::runtime::Runtime::new()?.block_on(async {
            let router = routes(&self.name_servers, self.listen, self.read_only)?;
            let listener = net::bind(Some(self.listen.ip()), self.listen.port())?;
            println!("The console is at http://{}/", listener.local_addr()?);
            crate::http::serve(listener, Default::default(), router).await;
            Ok(())
        })
    }
}

struct Console {
    tool: Tool,
    guard: Guard,
    survey: Mutex<overview::Survey>,
    turns: Arc<Semaphore>,
}

/// A request's query, or its form.
struct Fields(BTreeMap<String, String>);

impl Fields {
    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", |value| value.trim())
    }

    fn require(&self, name: &str) -> Result<&str> {
        Some(self.get(name))
            .filter(|value| !value.is_empty())
            .with_context(|| format!("the {name} is missing"))
    }
}

/// Fails if the address needs a token and there is none.
pub(crate) fn routes(
    name_servers: &str,
    address: SocketAddr,
    is_read_only: bool,
) -> Result<Router> {
    let client = Client::builder()
        .name_servers(name_servers)
        .timeout(TIMEOUT)
        .connect_later()?;
    let console = Console {
        tool: Tool::new(client, Output::Kept(Default::default())),
        guard: Guard::new(address, std::env::var(TOKEN_VARIABLE).ok(), is_read_only)?,
        survey: Mutex::default(),
        turns: Arc::new(Semaphore::new(PAGES_AT_ONCE)),
    };
    Ok(Router::new()
        .route(
            "/console.css",
            get(async || {
                (
                    [(header::CONTENT_TYPE, "text/css")],
                    include_str!("console.css"),
                )
            }),
        )
        .route(
            "/console.js",
            get(async || {
                (
                    [(header::CONTENT_TYPE, "text/javascript")],
                    include_str!("console.js"),
                )
            }),
        )
        .fallback(respond)
        .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
        .with_state(Arc::new(console)))
}

async fn respond(
    State(console): State<Arc<Console>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    Form(fields): Form<BTreeMap<String, String>>,
) -> Response {
    if let Some(refusal) = console.guard.refusal(&method, &headers, &fields) {
        return refusal;
    }
    // On a thread, since rendering is plain computing and a broker may share this process.
    let (turn, runtime) = (
        console.turns.clone().acquire_owned().await,
        tokio::runtime::Handle::current(),
    );
    let render = move || {
        let (status, content) =
            match runtime.block_on(console.page(&method, uri.path(), &Fields(fields))) {
                Ok(Some(content)) => (StatusCode::OK, content),
                Ok(None) => (
                    StatusCode::NOT_FOUND,
                    html! { h1 { "There is no such page" } },
                ),
                Err(error) => (
                    StatusCode::UNPROCESSABLE_ENTITY,
                    html! { h1 { "That did not work" } (layout::problem(&error)) },
                ),
            };
        drop(turn);
        (
            status,
            guard::HEADERS,
            layout::frame(uri.path(), console.guard.is_read_only, &content),
        )
            .into_response()
    };
    tokio::task::spawn_blocking(render)
        .await
        .unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

impl Console {
    async fn page(&self, method: &Method, path: &str, fields: &Fields) -> Result<Option<Markup>> {
        Ok(Some(match (method.as_str(), path) {
            ("GET", "/") => self.overview().await?,
            ("GET", "/topics") => self.topics(fields).await?,
            ("GET", "/topic") => self.topic(fields).await?,
            ("GET", "/groups") => self.groups(fields).await?,
            ("GET", "/group") => self.group(fields).await?,
            ("GET", "/messages") => self.messages(fields).await?,
            ("GET", "/message") => self.message(fields).await?,
            ("GET", "/dead-letters") => self.dead_letters(fields).await?,
            ("POST", "/action") => self.action(fields).await?,
            _ => return Ok(None),
        }))
    }

    /// Asks one server of each broker at once. Those that fail come back as notices.
    async fn ask_each<T>(
        &self,
        brokers: &[Broker],
        ask: impl AsyncFn(BrokerAdmin) -> Result<T, retrorocket_client::Error>,
    ) -> (Vec<T>, Markup) {
        let asked = brokers
            .iter()
            .filter_map(Broker::any)
            .map(|address| ask(self.tool.admin.at(address)));
        let (mut answers, mut failures) = (Vec::new(), Vec::new());
        for result in futures_util::future::join_all(asked).await {
            result.map_or_else(
                |error| failures.push(error.into()),
                |answer| answers.push(answer),
            );
        }
        (
            answers,
            html! { @for failure in &failures { (layout::problem(failure)) } },
        )
    }
}
