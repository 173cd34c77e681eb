//! Who may use the console. Other sites can make a browser send requests here, by a form or by rebinding their name.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, anyhow, ensure};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use super::TOKEN_VARIABLE;

const MIN_TOKEN_BYTES: usize = 12;

pub(super) const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; form-action 'self'; \
         frame-ancestors 'none'; base-uri 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) struct Guard {
    token: Option<String>,
    /// In every form. No other site can read it.
    pub(super) form_secret: String,
    pub(super) is_read_only: bool,
}

fn is_same(given: &[u8], secret: &str) -> bool {
    given.ct_eq(secret.as_bytes()).into()
}

impl Guard {
    pub(super) fn new(
        address: SocketAddr,
        token: Option<String>,
        is_read_only: bool,
    ) -> Result<Self> {
        let token = token.filter(|token| !token.is_empty());
        ensure!(
            token.is_some() || address.ip().is_loopback(),
            "a console on {address} needs a password in {TOKEN_VARIABLE}"
        );
        ensure!(
            token.iter().all(|it| it.len() >= MIN_TOKEN_BYTES),
            "{TOKEN_VARIABLE} needs {MIN_TOKEN_BYTES} characters or more"
        );
        let mut secret = [0; 16];
        getrandom::fill(&mut secret)
            .map_err(|error| anyhow!("the system gives no random numbers: {error}"))?;
        Ok(Self {
            token,
            form_secret: hex::encode(secret),
            is_read_only,
        })
    }

    pub(super) fn refusal(
        &self,
        method: &Method,
        headers: &HeaderMap,
        fields: &BTreeMap<String, String>,
    ) -> Option<Response> {
        let text = |name: &str| {
            headers
                .get(name)
                .and_then(|value| value.to_str().ok())
                .unwrap_or_default()
        };
        if let Some(token) = &self.token {
            let login = text("authorization")
                .strip_prefix("Basic ")
                .and_then(|it| BASE64_STANDARD.decode(it).ok())
                .unwrap_or_default();
            if !is_same(
                login
                    .splitn(2, |byte| *byte == b':')
                    .nth(1)
                    .unwrap_or_default(),
                token,
            ) {
                let challenge = [(
                    header::WWW_AUTHENTICATE,
                    "Basic realm=\"Retrorocket\", charset=\"UTF-8\"",
                )];
                return Some(
                    (
                        StatusCode::UNAUTHORIZED,
                        challenge,
                        "Log in with any name, and the token as the password.\n",
                    )
                        .into_response(),
                );
            }
        }
        let is_local = text("host").parse::<Authority>().is_ok_and(|authority| {
            let host = authority.host().trim_matches(['[', ']']);
            host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
        });
        let reason = match () {
            () if self.token.is_none() && !is_local => {
                "Without a token, the console answers only as localhost or a loopback address."
            }
            () if method == Method::GET => return None,
            () if self.is_read_only => "This console is read-only.",
            () if matches!(text("sec-fetch-site"), "cross-site" | "same-site") => {
                "This request comes from another site."
            }
            () if fields
                .get("secret")
                .is_some_and(|it| is_same(it.as_bytes(), &self.form_secret)) =>
            {
                return None;
            }
            () => "This form is not from this run of the console; load its page again.",
        };
        Some((StatusCode::FORBIDDEN, format!("{reason}\n")).into_response())
    }
}
