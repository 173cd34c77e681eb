//! The cache of topic routes. A failed lookup leaves the old route in place, so that clients go on
//! working while no name server answers.

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use retrorocket_message::names::{SELF_TEST_TOPIC, TEMPLATE_TOPIC};
use retrorocket_remoting::bodies::Route;
use retrorocket_remoting::requests::GetRoute;

use crate::error::{Error, ErrorKind};
use crate::name_servers::NameServers;
use crate::topic_route::{RouteSource, TopicRoute};

const MAX_ROUTE_AGE: Duration = Duration::from_secs(30);
/// A send by the template's route creates the topic, which then has a route of its own.
const MAX_TEMPLATE_ROUTE_AGE: Duration = Duration::from_secs(1);
const FAILED_REFRESH_PAUSE: Duration = Duration::from_secs(1);

/// What a lookup does if the topic does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfUnknown {
    Fail,
    /// Gives the queues where a send would create the topic.
    UseTemplate,
}

pub(crate) struct Routes {
    pub(crate) name_servers: NameServers,
    cache: RwLock<HashMap<String, Arc<CachedRoute>>>,
    /// Lookups take turns, so that many sends that fail at once can share the next lookup.
    lookup_turn: tokio::sync::Mutex<()>,
}

/// A route as it is cached. It dereferences to the route.
pub(crate) struct CachedRoute {
    route: TopicRoute,
    requested_at: Instant,
    is_refreshing: AtomicBool,
}

impl Deref for CachedRoute {
    type Target = TopicRoute;

    fn deref(&self) -> &TopicRoute {
        &self.route
    }
}

impl CachedRoute {
    fn is_usable(&self, if_unknown: IfUnknown) -> bool {
        self.route.source == RouteSource::Topic || if_unknown == IfUnknown::UseTemplate
    }

    fn is_stale(&self) -> bool {
        let max_age = match self.route.source {
            RouteSource::Topic => MAX_ROUTE_AGE,
            RouteSource::Template => MAX_TEMPLATE_ROUTE_AGE,
        };
        self.requested_at.elapsed() > max_age
    }
}

impl Routes {
    pub(crate) fn new(name_servers: NameServers) -> Self {
        Self {
            name_servers,
            cache: RwLock::default(),
            lookup_turn: tokio::sync::Mutex::default(),
        }
    }

    pub(crate) fn cached(&self, topic: &str) -> Option<Arc<CachedRoute>> {
        self.cache.read().get(topic).cloned()
    }

    /// The cached route, or else a new one. A stale route is returned at once all the same, and
    /// refreshed in the background.
    pub(crate) async fn get(
        self: &Arc<Self>,
        topic: &str,
        if_unknown: IfUnknown,
    ) -> Result<Arc<CachedRoute>, Error> {
        if let Some(cached) = self.cached(topic)
            && cached.is_usable(if_unknown)
        {
            if cached.is_stale() {
                self.refresh_in_background(topic, &cached);
            }
            return Ok(cached);
        }
        self.fetch(topic, if_unknown).await
    }

    fn refresh_in_background(self: &Arc<Self>, topic: &str, cached: &Arc<CachedRoute>) {
        let was_refreshing = cached.is_refreshing.swap(true, Relaxed);
        if was_refreshing {
            return;
        }
        let if_unknown = match cached.source {
            RouteSource::Topic => IfUnknown::Fail,
            RouteSource::Template => IfUnknown::UseTemplate,
        };
        let routes = self.clone();
        let topic = topic.to_owned();
        let cached = cached.clone();
        tokio::spawn(async move {
            // A successful lookup replaces the route, and its flag with it.
            if routes.fetch(&topic, if_unknown).await.is_err() {
                tokio::time::sleep(FAILED_REFRESH_PAUSE).await;
                cached.is_refreshing.store(false, Relaxed);
            }
        });
    }

    /// A new route of a topic that must exist.
    pub(crate) async fn refresh(&self, topic: &str) -> Result<Arc<CachedRoute>, Error> {
        self.fetch(topic, IfUnknown::Fail).await
    }

    /// A route that was requested from a name server after this call began.
    pub(crate) async fn fetch(
        &self,
        topic: &str,
        if_unknown: IfUnknown,
    ) -> Result<Arc<CachedRoute>, Error> {
        let called_at = Instant::now();
        let _turn = self.lookup_turn.lock().await;
        if let Some(cached) = self.cached(topic)
            && cached.requested_at >= called_at
            && cached.is_usable(if_unknown)
        {
            return Ok(cached);
        }

        let requested_at = Instant::now();
        let fetched = Arc::new(CachedRoute {
            route: self.look_up(topic, if_unknown).await?,
            requested_at,
            is_refreshing: AtomicBool::new(false),
        });
        self.cache.write().insert(topic.into(), fetched.clone());
        Ok(fetched)
    }

    async fn look_up(&self, topic: &str, if_unknown: IfUnknown) -> Result<TopicRoute, Error> {
        let error = match self.request_route(topic).await {
            Ok(route) => return Ok(TopicRoute::new(topic, route, RouteSource::Topic)),
            Err(error) => error,
        };
        if error.kind() != ErrorKind::UnknownTopic || if_unknown == IfUnknown::Fail {
            return Err(error);
        }
        match self.request_route(TEMPLATE_TOPIC).await {
            Ok(template) => Ok(TopicRoute::new(topic, template, RouteSource::Template)),
            Err(cause) if cause.kind() == ErrorKind::UnknownTopic => {
                Err(self.explain_no_template(error).await)
            }
            Err(_) => Err(error),
        }
    }

    /// Every broker has the self-test topic, so its route tells whether there is any broker.
    async fn explain_no_template(&self, error: Error) -> Error {
        match self.request_route(SELF_TEST_TOPIC).await {
            Ok(_) => error.with_cause(
                "no broker creates topics, since autoCreateTopicEnable is false. Create it with \
                 `mqadmin updateTopic`",
            ),
            Err(cause) if cause.kind() == ErrorKind::UnknownTopic => error.with_cause(
                "no broker is registered with the name servers. Start one, and check its namesrvAddr",
            ),
            Err(_) => error,
        }
    }

    async fn request_route(&self, topic: &str) -> Result<Route, Error> {
        let request = GetRoute {
            topic: topic.into(),
        };
        self.name_servers.call_any(&request).await
    }
}

impl fmt::Debug for Routes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name_servers.addresses.fmt(out)
    }
}
