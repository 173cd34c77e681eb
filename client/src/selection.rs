//! What a subscription wants from its topic, and making sure that a server will apply that.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use retrorocket_message::{record, tags};
use retrorocket_remoting::bodies::{ClientCheck, Subscription};
use retrorocket_remoting::requests::{CheckClient, UploadFilter};

use crate::connections::Connections;
use crate::error::{Error, ErrorKind};
use crate::received::Received;
use crate::topic_route::TopicRoute;

const EVERYTHING: &str = "*";
/// Java's consumer uploads its class this often too, so members of both kinds take turns alike.
const ACCEPTANCE_LASTS: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub(crate) enum Selection {
    /// `*` for everything, or tags joined by `||`.
    Tags(String),
    Sql(String),
    Class {
        name: String,
        source: String,
    },
}

impl Selection {
    pub(crate) fn everything() -> Self {
        Self::Tags(EVERYTHING.into())
    }

    /// Checks an application's tags, and returns them as they are sent to brokers. The other kinds are
    /// for a server to check.
    pub(crate) fn checked(&self) -> Result<Self, Error> {
        let Self::Tags(given) = self else {
            return Ok(self.clone());
        };
        let expression = match given.trim() {
            "" => EVERYTHING,
            trimmed => trimmed,
        };
        if let Some(tags) = tags::split(expression) {
            let tags: Vec<&str> = tags.collect();
            if tags.is_empty() || tags.contains(&EVERYTHING) {
                return Err(Error::invalid(format!(
                    "{expression:?} is neither * nor tags joined by ||"
                )));
            }
        }
        Ok(Self::Tags(expression.into()))
    }

    /// A broker filters by the hashes of tags, so it passes other tags that have the same hash.
    pub(crate) fn has_tag_of(&self, message: &Received) -> bool {
        let Self::Tags(expression) = self else {
            return true;
        };
        tags::split(expression).is_none_or(|mut tags| tags.any(|tag| message.tag() == Some(tag)))
    }

    pub(crate) fn to_subscription(&self, topic: &str, version: i64) -> Subscription {
        match self {
            Self::Tags(expression) => Subscription::new(topic, expression, version),
            Self::Sql(expression) => Subscription::by_sql(topic, expression, version),
            Self::Class { name, .. } => Subscription {
                class_filter_mode: true,
                sub_string: name.clone(),
                ..Subscription::new(topic, EVERYTHING, version)
            },
        }
    }
}

struct Acceptance {
    connection_id: u64,
    given: Instant,
}

/// One group's selection in one topic, with the servers that have accepted it. Both are qualified names.
pub(crate) struct Selector {
    pub(crate) selection: Selection,
    group: String,
    topic: String,
    /// By address.
    acceptances: Mutex<HashMap<String, Acceptance>>,
}

impl Selector {
    pub(crate) fn new(group: &str, topic: &str, selection: Selection) -> Self {
        Self {
            selection,
            group: group.into(),
            topic: topic.into(),
            acceptances: Mutex::default(),
        }
    }

    /// The server that serves this selection for the broker at `address`, once it has accepted that. A
    /// Java 3.2.6 broker would take any other expression for tags, and pass over every message.
    pub(crate) async fn server_for<'a>(
        &self,
        connections: &Connections,
        route: &'a TopicRoute,
        address: &'a str,
    ) -> Result<&'a str, Error> {
        let server = match self.selection {
            Selection::Tags(_) => return Ok(address),
            Selection::Sql(_) => address,
            Selection::Class { .. } => route.filter_server(address)?,
        };
        let connection_id = connections.peer(server).await?.id();
        let is_current = |known: &Acceptance| {
            known.connection_id == connection_id && known.given.elapsed() < ACCEPTANCE_LASTS
        };
        if !self.acceptances.lock().get(server).is_some_and(is_current) {
            self.offer(connections, server).await?;
            let given = Instant::now();
            let acceptance = Acceptance {
                connection_id,
                given,
            };
            self.acceptances.lock().insert(server.into(), acceptance);
        }
        Ok(server)
    }

    async fn offer(&self, connections: &Connections, server: &str) -> Result<(), Error> {
        if let Selection::Class { name, source } = &self.selection {
            let upload = UploadFilter {
                group: self.group.clone(),
                topic: self.topic.clone(),
                class_name: name.clone(),
                checksum: (record::crc(source.as_bytes()) as i32).into(),
                body: source.clone().into(),
            };
            return connections.call(server, &upload).await;
        }
        let body = ClientCheck {
            group: self.group.clone(),
            subscription_data: self.selection.to_subscription(&self.topic, 0),
        };
        let checked = connections.call(server, &CheckClient { body }).await;
        checked.map_err(|error| match error.kind() {
            ErrorKind::Timeout => error.with_cause("a Java 3.x broker does not filter by SQL92"),
            _ => error,
        })
    }
}
