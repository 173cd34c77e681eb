//! Who is looking. With accounts, each has connections of its own, and sees nothing that was fetched
//! with another's rights.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use retrorocket_remoting::net::Network;
use retrorocket_service::credentials::Credentials;

use super::changes::Tickets;
use super::guard::equals_in_constant_time;
use super::history::History;
use super::server::REQUEST_TIMEOUT;
use crate::cluster::Contacts;

/// A broker is asked again after this long, so that a deleted account does not stay logged in.
const TRUSTED_FOR: Duration = Duration::from_secs(5);
/// A new login beyond this many displaces the one that was checked longest ago.
const MAX_LOGINS: usize = 64;

/// What the console keeps for one account, or for everyone if it has no accounts.
pub(super) struct View {
    pub(super) contacts: Arc<Contacts>,
    pub(super) history: tokio::sync::Mutex<History>,
    pub(super) tickets: Arc<Tickets>,
}

impl View {
    pub(super) fn new(name_servers: &str, network: &Network) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            contacts: Contacts::new(name_servers, network, REQUEST_TIMEOUT)?,
            history: Default::default(),
            tickets: Arc::default(),
        }))
    }
}

#[derive(Clone)]
struct Login {
    credentials: Credentials,
    view: Arc<View>,
    checked: Instant,
}

pub(super) struct Logins {
    name_servers: String,
    network: Network,
    by_key: Mutex<HashMap<Arc<str>, Login>>,
}

impl Logins {
    pub(super) fn new(name_servers: &str, network: Network) -> Self {
        Self {
            name_servers: name_servers.into(),
            network,
            by_key: Mutex::default(),
        }
    }

    /// The console knows no secret, so a broker judges the login.
    pub(super) async fn view_of(&self, credentials: Credentials) -> Result<Arc<View>> {
        let secret = credentials.secret().reveal().as_bytes();
        let known = self.by_key.lock().get(&credentials.access_key).cloned();
        let known = known
            .filter(|login| equals_in_constant_time(secret, login.credentials.secret().reveal()));
        let view = match known {
            Some(login) if login.checked.elapsed() < TRUSTED_FOR => return Ok(login.view),
            Some(login) => login.view,
            None => {
                let network = self.network.clone().signing_with(credentials.clone());
                View::new(&self.name_servers, &network)?
            }
        };
        view.contacts.check_login().await?;

        let mut by_key = self.by_key.lock();
        let login = Login {
            credentials,
            view: view.clone(),
            checked: Instant::now(),
        };
        by_key.insert(login.credentials.access_key.clone(), login);
        if by_key.len() > MAX_LOGINS {
            let oldest = by_key.values().map(|login| login.checked).min();
            by_key.retain(|_, login| Some(login.checked) != oldest);
        }
        Ok(view)
    }
}
