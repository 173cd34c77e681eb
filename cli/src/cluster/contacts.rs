//! The connections to a cluster, and what outlasts one look at it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use retrorocket_client::Client;
use retrorocket_client::admin::Admin;
use retrorocket_namesrv::KnownServers;
use retrorocket_remoting::net::{CallError, Network, Pool};
use retrorocket_remoting::typed::Request;

pub(crate) struct Contacts {
    pub(super) client: Client,
    pub(super) name_servers: Vec<NameServer>,
    /// For the requests that the client does not offer.
    pub(super) pool: Pool,
    /// A Java name server forgets a server that stops, so a console remembers it here.
    pub(super) remembered: Mutex<KnownServers>,
    timeout: Duration,
}

pub(super) struct NameServer {
    pub(super) address: String,
    /// This asks no other name server.
    pub(super) admin: Admin,
}

impl Contacts {
    /// `name_servers` is `host:port` joined by `;`, and may be empty. Nothing is connected yet.
    pub(crate) fn new(
        name_servers: &str,
        network: &Network,
        timeout: Duration,
    ) -> Result<Arc<Self>> {
        let client_of = |list: &str| {
            let builder = Client::builder().name_servers(list).timeout(timeout);
            builder.network(network.clone()).connect_later()
        };
        let client = client_of(name_servers)?;
        let mut each = Vec::new();
        for address in name_servers.split(';').map(str::trim) {
            if !address.is_empty() {
                each.push(NameServer {
                    address: address.into(),
                    admin: client_of(address)?.admin(),
                });
            }
        }
        Ok(Arc::new(Self {
            client,
            name_servers: each,
            pool: Pool::on(network),
            remembered: Mutex::default(),
            timeout,
        }))
    }

    pub(super) async fn call<R: Request>(
        &self,
        address: &str,
        request: &R,
    ) -> Result<R::Reply, CallError> {
        match self.pool.call(address, request, self.timeout).await {
            // A server closes idle connections, and may have done so as this request set out.
            Err(CallError::Closed) => self.pool.call(address, request, self.timeout).await,
            answer => answer,
        }
    }
}
