//! The handle that everything else is made from.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use retrorocket_message::names;
use retrorocket_remoting::bodies::MessageQueue;
use retrorocket_remoting::net::{Network, Pool};
use retrorocket_service::credentials::{Credentials, Secret};

use crate::connections::{Connections, random_client_id};
use crate::error::{Error, ErrorKind};
use crate::name_servers::NameServers;
use crate::producer::OpenRequests;
use crate::project::Project;
use crate::routes::Routes;
use crate::tls::Tls;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(6);
/// Timeouts are added to instants and to each other, which must not overflow.
const MAX_TIMEOUT: Duration = Duration::from_secs(86_400);
const DEFAULT_MAX_IN_FLIGHT: u32 = 1024;
const LARGEST_MAX_IN_FLIGHT: u32 = 1 << 20;

/// A cluster, as its name servers describe it. Clones are cheap and share routes.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) routes: Arc<Routes>,
    pub(crate) options: Arc<ClientBuilder>,
    pub(crate) project: Project,
    pub(crate) requests: OpenRequests,
    /// These connections close when the last cursor or admin handle is dropped.
    shared_connections: Arc<Mutex<Weak<Connections>>>,
}

/// Options for a [`Client`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    name_servers: Option<String>,
    client_id: Option<String>,
    timeout: Duration,
    pub(crate) max_in_flight: u32,
    tls: Option<Tls>,
    network: Network,
}

impl ClientBuilder {
    /// Name servers as `host:port` joined by `;`. The default is the variable `NAMESRV_ADDR`.
    pub fn name_servers(mut self, list: impl Into<String>) -> Self {
        self.name_servers = Some(list.into());
        self
    }

    /// The id that brokers know this client's producers and consumers by. Members of a group must
    /// differ in it. By default each gets a random one, so containers with equal addresses and
    /// process ids do not collide.
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.client_id = Some(id.into());
        self
    }

    /// How long to wait for each answer. The default is 6 s, just over a broker's own wait for its
    /// disk and slave.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(MAX_TIMEOUT);
        self
    }

    /// How many sends each producer may have in flight; every full 32 KiB of a body counts as one
    /// more. The default is 1024.
    pub fn max_in_flight(mut self, sends: u32) -> Self {
        self.max_in_flight = sends.clamp(1, LARGEST_MAX_IN_FLIGHT);
        self
    }

    /// Signs every request with this account's key and secret.
    pub fn credentials(mut self, access_key: &str, secret_key: &str) -> Self {
        let credentials = Credentials::new(access_key, Secret::new(secret_key));
        self.network = self.network.signing_with(credentials);
        self
    }

    /// Connects to name servers and brokers with TLS.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// This is for the command line, which has calls of its own to make on the same network.
    #[doc(hidden)]
    pub fn network(mut self, network: Network) -> Self {
        self.network = network;
        self
    }

    /// Succeeds once a name server has answered.
    pub async fn connect(self) -> Result<Client, Error> {
        let mut client = self.connect_later()?;
        client.project = Project::look_up(&client.routes.name_servers).await?;
        Ok(client)
    }

    /// Makes a client without asking a name server anything. This is for the command line, whose
    /// commands may need no name server.
    #[doc(hidden)]
    pub fn connect_later(mut self) -> Result<Client, Error> {
        if let Some(Tls(options)) = self.tls.take() {
            let with_tls = self.network.calling_with_tls(options);
            self.network = with_tls.map_err(|error| Error::new(ErrorKind::Storage, error))?;
        }
        let list = match &self.name_servers {
            Some(list) => list.clone(),
            None => std::env::var("NAMESRV_ADDR").unwrap_or_default(),
        };
        let name_servers = NameServers::parse(&list, &self.network, self.timeout)?;
        Ok(Client {
            routes: Arc::new(Routes::new(name_servers)),
            options: Arc::new(self),
            project: Project::default(),
            requests: OpenRequests::default(),
            shared_connections: Arc::default(),
        })
    }
}

impl Client {
    /// Connects with default options to name servers given as `host:port` joined by `;`.
    pub async fn connect(name_servers: impl Into<String>) -> Result<Self, Error> {
        Self::builder().name_servers(name_servers).connect().await
    }

    /// Starts from the default options.
    ///
    /// ```no_run
    /// # async fn example() -> Result<(), retrorocket_client::Error> {
    /// // The name servers come from NAMESRV_ADDR.
    /// let client = retrorocket_client::Client::builder().max_in_flight(64).connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn builder() -> ClientBuilder {
        ClientBuilder {
            name_servers: None,
            client_id: None,
            timeout: DEFAULT_TIMEOUT,
            max_in_flight: DEFAULT_MAX_IN_FLIGHT,
            tls: None,
            network: Network::default(),
        }
    }

    /// The queues of a topic that can be read, sorted.
    pub async fn queues(&self, topic: &str) -> Result<Vec<MessageQueue>, Error> {
        let route = self.routes.refresh(&self.project.qualify(topic)).await?;
        let queues = route.readable.iter();
        Ok(queues
            .map(|queue| self.project.unqualify_queue(queue))
            .collect())
    }

    /// Connections for one producer or consumer. Brokers count a group's members by connection, so
    /// these cannot be shared.
    pub(crate) fn new_connections(&self, pool: Pool) -> Connections {
        let client_id = self
            .options
            .client_id
            .clone()
            .unwrap_or_else(random_client_id);
        Connections::new(
            pool.with_network(&self.options.network),
            self.routes.clone(),
            self.project.clone(),
            client_id,
            self.options.timeout,
        )
    }

    /// The connections of cursors and admin handles, which join no group and so can share them.
    pub(crate) fn shared_connections(&self) -> Arc<Connections> {
        let mut shared = self.shared_connections.lock();
        if let Some(connections) = shared.upgrade() {
            return connections;
        }
        let connections = Arc::new(self.new_connections(Pool::default()));
        *shared = Arc::downgrade(&connections);
        connections
    }

    /// Checks a group's name, and returns it as servers know it.
    pub(crate) fn qualified_group(&self, group: &str) -> Result<String, Error> {
        names::check_group(group).map_err(Error::invalid)?;
        Ok(self.project.qualify(group))
    }
}
