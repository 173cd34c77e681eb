//! Asking name servers, and remembering routes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use retrorocket_message::names::TEMPLATE_TOPIC;
use retrorocket_remoting::bodies::{BrokerData, Route, perm};
use retrorocket_remoting::net::{CallError, Pool};
use retrorocket_remoting::requests::GetRoute;
use retrorocket_remoting::typed::Request;

use crate::{Error, ErrorKind, MessageQueue};

const ROUTE_LIFE: Duration = Duration::from_secs(30);
/// A topic that does not exist yet is about to.
const TEMPLATE_ROUTE_LIFE: Duration = Duration::from_secs(1);
/// As many as a Java producer asks for when it creates a topic.
pub(crate) const TEMPLATE_QUEUES: i32 = 4;
/// No broker allows more, so a larger count is not believed.
const MAX_QUEUES: i32 = 1 << 16;

#[derive(Debug)]
pub(crate) struct TopicRoute {
    pub(crate) brokers: Vec<BrokerData>,
    pub(crate) readable: Vec<MessageQueue>,
    /// In Java's order, which keyed sends depend on.
    pub(crate) writable: Vec<MessageQueue>,
    /// The topic does not exist, and these queues are where a send would create it.
    is_template: bool,
    asked: Instant,
    is_refreshing: AtomicBool,
}

impl TopicRoute {
    fn new(topic: &str, mut route: Route, is_template: bool, asked: Instant) -> Self {
        route
            .queue_datas
            .sort_by(|a, b| a.broker_name.cmp(&b.broker_name));
        route
            .broker_datas
            .sort_by(|a, b| a.broker_name.cmp(&b.broker_name));
        let limit = if is_template {
            TEMPLATE_QUEUES
        } else {
            MAX_QUEUES
        };
        let queues = |broker: &str, count: i32| {
            (0..count.min(limit))
                .map(|id| MessageQueue::new(topic, broker, id))
                .collect::<Vec<_>>()
        };
        let with = |bit: i32| {
            route
                .queue_datas
                .iter()
                .filter(move |data| data.perm & bit != 0)
        };
        let has_master = |name: &str| {
            route
                .broker_datas
                .iter()
                .any(|broker| broker.broker_name == name && broker.master().is_some())
        };
        let writable = match route
            .order_topic_conf
            .as_deref()
            .filter(|order| !order.is_empty())
        {
            Some(order) => {
                let parts = order.split(';').filter_map(|part| part.split_once(':'));
                parts
                    .flat_map(|(broker, count)| queues(broker, count.parse().unwrap_or(0)))
                    .collect()
            }
            None => with(perm::WRITE)
                .filter(|data| has_master(&data.broker_name))
                .flat_map(|data| queues(&data.broker_name, data.write_queue_nums))
                .collect(),
        };
        let readable = with(perm::READ)
            .flat_map(|data| queues(&data.broker_name, data.read_queue_nums))
            .collect();
        Self {
            brokers: route.broker_datas,
            readable,
            writable,
            is_template,
            asked,
            is_refreshing: AtomicBool::new(false),
        }
    }

    pub(crate) fn broker(&self, name: &str) -> Result<&BrokerData, Error> {
        let absent = || {
            Error::new(
                ErrorKind::NoMaster,
                format!("no server of {name} is registered for this topic"),
            )
        };
        self.brokers
            .iter()
            .find(|broker| broker.broker_name == name)
            .ok_or_else(absent)
    }

    pub(crate) fn master(&self, name: &str) -> Result<&str, Error> {
        self.broker(name)?
            .master()
            .ok_or_else(|| Error::new(ErrorKind::NoMaster, format!("{name} has no master")))
    }
}

pub(crate) struct Routes {
    pub(crate) name_servers: Vec<String>,
    /// The one that answered last.
    current: AtomicUsize,
    pub(crate) pool: Pool,
    timeout: Duration,
    known: RwLock<HashMap<String, Arc<TopicRoute>>>,
    /// Many failures at once cost one lookup.
    fetching: tokio::sync::Mutex<()>,
}

impl std::fmt::Debug for Routes {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.name_servers.fmt(out)
    }
}

impl Routes {
    pub(crate) fn new(list: &str, timeout: Duration) -> Result<Self, Error> {
        let name_servers: Vec<String> = list
            .split(';')
            .map(str::trim)
            .filter(|it| !it.is_empty())
            .map(String::from)
            .collect();
        let is_address = |text: &str| {
            text.rsplit_once(':').is_some_and(|(host, port)| {
                !host.contains([',', '/']) && port.parse::<u16>().is_ok()
            })
        };
        if let Some(bad) = name_servers.iter().find(|address| !is_address(address)) {
            return Err(Error::invalid(format!(
                "{bad:?} is not a name server's host:port; join several with ';'"
            )));
        }
        let current = AtomicUsize::new(fastrand::usize(..name_servers.len().max(1)));
        Ok(Self {
            name_servers,
            current,
            pool: Pool::default(),
            timeout,
            known: RwLock::default(),
            fetching: Default::default(),
        })
    }

    pub(crate) fn require_name_servers(&self) -> Result<(), Error> {
        if self.name_servers.is_empty() {
            Err(Error::invalid(
                "no name server is given, and NAMESRV_ADDR is not set",
            ))
        } else {
            Ok(())
        }
    }

    /// Asks one name server after another until one knows. One that has just restarted knows no topic yet.
    pub(crate) async fn ask<R: Request>(&self, request: &R) -> Result<R::Reply, Error> {
        self.require_name_servers()?;
        let (first, mut causes, mut unknown) = (self.current.load(Relaxed), Vec::new(), None);
        for index in
            (first..first + self.name_servers.len()).map(|index| index % self.name_servers.len())
        {
            let address = &self.name_servers[index];
            let mut answer = self.pool.call(address, request, self.timeout).await;
            // A name server hangs up on quiet clients, and this request may have crossed that.
            if let Err(CallError::Closed) = answer {
                answer = self.pool.call(address, request, self.timeout).await;
            }
            match answer.map_err(|error| Error::of_call(address, error)) {
                Err(error) if error.is_transport() => {
                    causes.push(error.to_string());
                    self.current.store(index + 1, Relaxed);
                }
                Err(error) if error.kind() == ErrorKind::UnknownTopic => unknown = Some(error),
                result => return result,
            }
        }
        Err(unknown.unwrap_or_else(|| {
            Error::new(
                ErrorKind::NameServerUnreachable,
                format!("no name server answered: {}", causes.join("; ")),
            )
        }))
    }

    pub(crate) fn cached(&self, topic: &str) -> Option<Arc<TopicRoute>> {
        self.known.read().get(topic).cloned()
    }

    /// The known route at once, renewed in the background when it is old.
    pub(crate) async fn get(
        self: &Arc<Self>,
        topic: &str,
        may_create: bool,
    ) -> Result<Arc<TopicRoute>, Error> {
        let Some(route) = self
            .cached(topic)
            .filter(|route| may_create || !route.is_template)
        else {
            return self.fetch(topic, may_create).await;
        };
        let life = if route.is_template {
            TEMPLATE_ROUTE_LIFE
        } else {
            ROUTE_LIFE
        };
        if route.asked.elapsed() > life && !route.is_refreshing.swap(true, Relaxed) {
            let (routes, topic, route) = (self.clone(), topic.to_owned(), route.clone());
            tokio::spawn(async move {
                if routes.fetch(&topic, route.is_template).await.is_err() {
                    tokio::time::sleep(TEMPLATE_ROUTE_LIFE).await;
                    route.is_refreshing.store(false, Relaxed);
                }
            });
        }
        Ok(route)
    }

    pub(crate) async fn refresh(&self, topic: &str) -> Result<Arc<TopicRoute>, Error> {
        self.fetch(topic, false).await
    }

    /// A failed lookup leaves the old route in place.
    pub(crate) async fn fetch(
        &self,
        topic: &str,
        may_create: bool,
    ) -> Result<Arc<TopicRoute>, Error> {
        let wanted = Instant::now();
        let _fetching = self.fetching.lock().await;
        if let Some(route) = self
            .cached(topic)
            .filter(|route| route.asked >= wanted && (may_create || !route.is_template))
        {
            return Ok(route);
        }
        let asked = Instant::now();
        let route = match self
            .ask(&GetRoute {
                topic: topic.into(),
            })
            .await
        {
            Ok(route) => TopicRoute::new(topic, route, false, asked),
            Err(unknown) if may_create && unknown.kind() == ErrorKind::UnknownTopic => {
                let template = self
                    .ask(&GetRoute {
                        topic: TEMPLATE_TOPIC.into(),
                    })
                    .await
                    .map_err(|_| unknown)?;
                TopicRoute::new(topic, template, true, asked)
            }
            Err(error) => return Err(error),
        };
        Ok(self
            .known
            .write()
            .entry(topic.into())
            .insert_entry(Arc::new(route))
            .get()
            .clone())
    }
}
