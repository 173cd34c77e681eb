//! Calling a cluster's name servers, any one of which can answer.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use retrorocket_remoting::net::{CallError, Network, Pool};
use retrorocket_remoting::typed::Request;

use crate::error::{Error, ErrorKind};

pub(crate) struct NameServers {
    /// The list may be empty, since some commands of the command line need no name server.
    pub(crate) addresses: Vec<String>,
    /// The index of the address to try first. It moves past a server that does not answer.
    preferred: AtomicUsize,
    pool: Pool,
    timeout: Duration,
}

impl NameServers {
    /// `list` is `host:port` joined by `;`.
    pub(crate) fn parse(list: &str, network: &Network, timeout: Duration) -> Result<Self, Error> {
        let mut addresses = Vec::new();
        for address in list.split(';').map(str::trim) {
            if address.is_empty() {
                continue;
            }
            if !is_host_and_port(address) {
                return Err(Error::invalid(format!(
                    "{address:?} is not a name server's host:port; join several with ';'"
                )));
            }
            addresses.push(address.to_owned());
        }
        // Clients start at a random server, so that they spread over all of them.
        let preferred = fastrand::usize(..addresses.len().max(1));
        Ok(Self {
            addresses,
            preferred: AtomicUsize::new(preferred),
            pool: Pool::on(network),
            timeout,
        })
    }

    pub(crate) fn check_not_empty(&self) -> Result<(), Error> {
        if self.addresses.is_empty() {
            return Err(Error::invalid(
                "no name server is given, and NAMESRV_ADDR is not set",
            ));
        }
        Ok(())
    }

    /// Calls one name server after another until one answers. The answer "unknown topic" counts
    /// only if no server knows better, since one that has just restarted knows no topic yet.
    pub(crate) async fn call_any<R: Request>(&self, request: &R) -> Result<R::Reply, Error> {
        self.check_not_empty()?;
        let first = self.preferred.load(Relaxed);
        let mut transport_errors = Vec::new();
        let mut unknown_topic = None;
        for tried in 0..self.addresses.len() {
            let index = (first + tried) % self.addresses.len();
            match self.call(&self.addresses[index], request).await {
                Err(error) if error.is_transport() => {
                    transport_errors.push(error.to_string());
                    self.preferred.store(index + 1, Relaxed);
                }
                Err(error) if error.kind() == ErrorKind::UnknownTopic => {
                    unknown_topic = Some(error)
                }
                result => return result,
            }
        }
        if let Some(error) = unknown_topic {
            return Err(error);
        }
        Err(Error::new(
            ErrorKind::NameServerUnreachable,
            format!("no name server answered: {}", transport_errors.join("; ")),
        ))
    }

    async fn call<R: Request>(&self, address: &str, request: &R) -> Result<R::Reply, Error> {
        let mut answer = self.pool.call(address, request, self.timeout).await;
        // A name server closes idle connections, and may have done so as this request set out.
        if let Err(CallError::Closed) = answer {
            answer = self.pool.call(address, request, self.timeout).await;
        }
        answer.map_err(|error| Error::from_call(address, error))
    }
}

/// A comma or a slash in the host shows a list with the wrong separator, or a URL.
fn is_host_and_port(address: &str) -> bool {
    let Some((host, port)) = address.rsplit_once(':') else {
        return false;
    };
    !host.contains([',', '/']) && port.parse::<u16>().is_ok()
}
