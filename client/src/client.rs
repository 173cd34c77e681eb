//! The handle that everything else is made from.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use retrorocket_remoting::code;
use retrorocket_remoting::requests::GetKv;
use retrorocket_service::host::guess_local_address;

use crate::connections::Links;
use crate::error::unless_code;
use crate::routes::Routes;
use crate::{Error, MessageQueue};

/// A cluster, as its name servers describe it. Clones are cheap and share routes.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) routes: Arc<Routes>,
    pub(crate) options: Arc<ClientBuilder>,
    /// What the original's "project group" appends to every topic and group. Usually empty.
    suffix: Arc<str>,
    links: Arc<Mutex<Weak<Links>>>,
}

/// Options for a [`Client`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    name_servers: Option<String>,
    pub(crate) client_id: Option<String>,
    pub(crate) timeout: Duration,
    pub(crate) max_in_flight: u32,
}

impl ClientBuilder {
    /// Name servers as `host:port` joined by `;`. The default is the variable `NAMESRV_ADDR`.
    pub fn name_servers(mut self, list: impl Into<String>) -> Self {
        self.name_servers = Some(list.into());
        self
    }

    /// The id that brokers know this client's producers and consumers by. Members of a group must differ in it.
    /// By default each gets a random one, so containers with equal addresses and process ids do not collide.
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.client_id = Some(id.into());
        self
    }

    /// How long to wait for each answer. The default is 6 s, just over a broker's own wait for its disk and slave.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(Duration::from_secs(86_400));
        self
    }

    /// How many sends each producer may have in flight; every full 32 KiB of a body counts as one more.
    /// The default is 1024.
    pub fn max_in_flight(mut self, sends: u32) -> Self {
        self.max_in_flight = sends.clamp(1, 1 << 20);
        self
    }

    /// Succeeds once a name server has answered.
    pub async fn connect(self) -> Result<Client, Error> {
        let client = self.connect_later()?;
        let question = GetKv {
            namespace: "PROJECT_CONFIG".into(),
            key: guess_local_address().to_string(),
        };
        let project = unless_code(client.routes.ask(&question).await, code::QUERY_NOT_FOUND)?;
        let suffix = project
            .filter(|project| !project.value.trim().is_empty())
            .map(|project| format!("%PROJECT_{}%", project.value));
        Ok(Client {
            suffix: suffix.unwrap_or_default().into(),
            ..client
        })
    }

    /// For the command line, whose commands may need no name server.
    #[doc(hidden)]
    pub fn connect_later(self) -> Result<Client, Error> {
        let list = self
            .name_servers
            .clone()
            .or_else(|| std::env::var("NAMESRV_ADDR").ok())
            .unwrap_or_default();
        Ok(Client {
            routes: Arc::new(Routes::new(&list, self.timeout)?),
            options: Arc::new(self),
            suffix: "".into(),
            links: Arc::default(),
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
            timeout: Duration::from_secs(6),
            max_in_flight: 1024,
        }
    }

    /// The queues of a topic that can be read, sorted.
    pub async fn queues(&self, topic: &str) -> Result<Vec<MessageQueue>, Error> {
        let route = self.routes.refresh(&self.qualify(topic)).await?;
        Ok(route
            .readable
            .iter()
            .map(|queue| self.plain_queue(queue))
            .collect())
    }

    /// The connections of cursors and admins, which join no group and so can share them.
    pub(crate) fn shared_links(&self) -> Arc<Links> {
        let mut shared = self.links.lock();
        shared.upgrade().unwrap_or_else(|| {
            let links = Arc::new(Links::new(self, Default::default()));
            *shared = Arc::downgrade(&links);
            links
        })
    }

    /// A topic or group as servers know it.
    pub(crate) fn qualify(&self, name: &str) -> String {
        [self.plain(name), &self.suffix].concat()
    }

    /// A topic or group as the application knows it.
    pub(crate) fn plain<'a>(&self, name: &'a str) -> &'a str {
        name.strip_suffix(&*self.suffix).unwrap_or(name)
    }

    pub(crate) fn plain_queue(&self, queue: &MessageQueue) -> MessageQueue {
        MessageQueue::new(self.plain(&queue.topic), &queue.broker_name, queue.queue_id)
    }

    pub(crate) fn checked_group(&self, group: &str) -> Result<String, Error> {
        retrorocket_message::names::check_group(group).map_err(Error::invalid)?;
        Ok(self.qualify(group))
    }
}
