//! Who may use the console.
//!
//! Another site can make a browser send requests here, with a form or by rebinding its own host
//! name to a loopback address. So even a console on loopback checks where a request comes from.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, anyhow, ensure};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use super::fields::Fields;

const TOKEN_VARIABLE: &str = "RETROROCKET_CONSOLE_TOKEN";
const MIN_TOKEN_BYTES: usize = 12;
const RANDOM_TOKEN_BYTES: usize = 16;
const LOGIN_CHALLENGE: &str = "Basic realm=\"Retrorocket\", charset=\"UTF-8\"";

/// The headers that every page is sent with.
pub(super) const RESPONSE_HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; \
         img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    ReadWrite,
    ReadOnly,
}

pub(super) enum Refusal {
    NotLoggedIn,
    NoAccount,
    ForeignHost,
    ReadOnly,
    CrossSite,
    WrongFormSecret,
}

impl Refusal {
    pub(super) fn reason(&self) -> &'static str {
        match self {
            Self::NotLoggedIn => "Log in with any name, and the token as the password.",
            Self::NoAccount => "Log in with an account's key as the name, and its secret.",
            Self::ForeignHost => {
                "Without a token, the console answers only as localhost or a loopback address."
            }
            Self::ReadOnly => "This console is read-only.",
            Self::CrossSite => "This request comes from another site.",
            Self::WrongFormSecret => {
                "This form is not from this run of the console; load its page again."
            }
        }
    }
}

/// This is for someone who may not even read the console's pages.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let text = format!("{}\n", self.reason());
        if matches!(self, Self::NotLoggedIn | Self::NoAccount) {
            return ask_for_login(text);
        }
        (StatusCode::FORBIDDEN, text).into_response()
    }
}

pub(super) fn ask_for_login(text: String) -> Response {
    let challenge = [(header::WWW_AUTHENTICATE, LOGIN_CHALLENGE)];
    (StatusCode::UNAUTHORIZED, challenge, text).into_response()
}

/// Text that nobody can guess.
pub(super) fn random_token() -> Result<String> {
    let mut bytes = [0; RANDOM_TOKEN_BYTES];
    getrandom::fill(&mut bytes)
        .map_err(|error| anyhow!("the system gives no random numbers: {error}"))?;
    Ok(hex::encode(bytes))
}

pub(super) struct Guard {
    /// The password. Only a console on loopback may go without one.
    token: Option<String>,
    /// Brokers judge each login, so there is no token.
    has_accounts: bool,
    form_secret: String,
    mode: Mode,
}

impl Guard {
    /// Reads the token from the environment.
    pub(super) fn new(address: SocketAddr, mode: Mode, has_accounts: bool) -> Result<Self> {
        let token = std::env::var(TOKEN_VARIABLE).ok();
        let token = token.filter(|token| !token.is_empty() && !has_accounts);
        match &token {
            Some(token) => ensure!(
                token.len() >= MIN_TOKEN_BYTES,
                "{TOKEN_VARIABLE} needs {MIN_TOKEN_BYTES} characters or more"
            ),
            None => ensure!(
                has_accounts || address.ip().is_loopback(),
                "a console on {address} needs a password in {TOKEN_VARIABLE}"
            ),
        }
        Ok(Self {
            token,
            has_accounts,
            form_secret: random_token()?,
            mode,
        })
    }

    pub(super) fn mode(&self) -> Mode {
        self.mode
    }

    /// Every form carries this. No other site can read it, so no other site can forge a form.
    pub(super) fn form_secret(&self) -> &str {
        &self.form_secret
    }

    pub(super) fn check(
        &self,
        method: &Method,
        headers: &HeaderMap,
        fields: &Fields,
    ) -> Result<(), Refusal> {
        self.check_may_read(headers)?;
        if method != Method::GET {
            self.check_may_change(headers, fields)?;
        }
        Ok(())
    }

    fn check_may_read(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        if let Some(token) = &self.token {
            let (_, password) = basic_login(headers).unwrap_or_default();
            if !equals_in_constant_time(password.as_bytes(), token) {
                return Err(Refusal::NotLoggedIn);
            }
        } else if !self.has_accounts && !is_addressed_to_loopback(headers) {
            return Err(Refusal::ForeignHost);
        }
        Ok(())
    }

    fn check_may_change(&self, headers: &HeaderMap, fields: &Fields) -> Result<(), Refusal> {
        if self.mode == Mode::ReadOnly {
            return Err(Refusal::ReadOnly);
        }
        let site = header_text(headers, "sec-fetch-site");
        if matches!(site, "cross-site" | "same-site") {
            return Err(Refusal::CrossSite);
        }
        let secret = fields.get_untrimmed("secret");
        if !equals_in_constant_time(secret.as_bytes(), &self.form_secret) {
            return Err(Refusal::WrongFormSecret);
        }
        Ok(())
    }
}

/// A header that is missing or is not text reads as empty.
fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    let text = headers.get(name).and_then(|value| value.to_str().ok());
    text.unwrap_or_default()
}

/// The name and the password.
pub(super) fn basic_login(headers: &HeaderMap) -> Option<(String, String)> {
    let encoded = header_text(headers, "authorization").strip_prefix("Basic ")?;
    let login = BASE64_STANDARD.decode(encoded).ok()?;
    let login = String::from_utf8_lossy(&login);
    let (name, password) = login.split_once(':')?;
    Some((name.into(), password.into()))
}

fn is_addressed_to_loopback(headers: &HeaderMap) -> bool {
    let Ok(authority) = header_text(headers, "host").parse::<Authority>() else {
        return false;
    };
    let host = authority.host().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

pub(super) fn equals_in_constant_time(given: &[u8], secret: &str) -> bool {
    given.ct_eq(secret.as_bytes()).into()
}
