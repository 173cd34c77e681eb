//! Asking a web server for the list of name servers.

use std::io::{self, Read};

use retrorocket_service::settings::{NameServers, SettingValue, java_property};

const TIMEOUT_SECONDS: u64 = 3;
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_BODY_BYTES: u64 = 4096;

#[derive(Debug, thiserror::Error)]
pub(super) enum AddressServerError {
    #[error("JAVA_OPT has no -Drocketmq.namesrv.domain")]
    NoHost,
    #[error("{url}: {cause}")]
    Http { url: String, cause: io::Error },
    #[error("{0} gave no list of name servers")]
    NoList(String),
}

pub(super) async fn ask() -> Result<NameServers, AddressServerError> {
    let url = url().ok_or(AddressServerError::NoHost)?;
    let asked = url.clone();
    let fetched = tokio::task::spawn_blocking(move || fetch(&asked)).await;
    let text = match fetched.unwrap_or_else(|panic| Err(panic.into())) {
        Ok(text) => text,
        Err(cause) => return Err(AddressServerError::Http { url, cause }),
    };
    match NameServers::parse(text.lines().next().unwrap_or_default()) {
        Ok(list) if !list.0.is_empty() => Ok(list),
        _ => Err(AddressServerError::NoList(url)),
    }
}

/// Unlike the original, this has no default host. That one belongs to a stranger, who could then
/// name any server.
fn url() -> Option<String> {
    let host = java_property("rocketmq.namesrv.domain")?;
    let port = if host.contains(':') { "" } else { ":8080" };
    let group = java_property("rocketmq.namesrv.domain.subgroup");
    Some(format!(
        "http://{host}{port}/rocketmq/{}",
        group.as_deref().unwrap_or("nsaddr")
    ))
}

fn fetch(url: &str) -> io::Result<String> {
    let request = minreq::get(url)
        .with_timeout(TIMEOUT_SECONDS)
        .with_max_headers_size(MAX_HEAD_BYTES)
        .with_max_status_line_length(MAX_HEAD_BYTES);
    let response = request.send_lazy().map_err(io::Error::other)?;
    let mut body = Vec::new();
    Read::take(response, MAX_BODY_BYTES).read_to_end(&mut body)?;
    Ok(String::from_utf8_lossy(&body).into())
}
