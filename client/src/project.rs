//! The original's "project group": a suffix that name servers can assign to a client's host.
//!
//! Servers know every topic and group of such a host with the suffix, as a qualified name. The
//! application never sees the suffix. Most hosts have none.

use std::sync::Arc;

use retrorocket_remoting::bodies::MessageQueue;
use retrorocket_remoting::code;
use retrorocket_remoting::requests::GetKv;
use retrorocket_service::host::guess_local_address;

use crate::error::{Error, none_on_code};
use crate::name_servers::NameServers;

/// Where in the name servers' key-value table each host's project is stored.
const NAMESPACE: &str = "PROJECT_CONFIG";
const SUFFIX_START: &str = "%PROJECT_";

#[derive(Clone, Debug, Default)]
pub(crate) struct Project {
    suffix: Arc<str>,
}

impl Project {
    pub(crate) async fn look_up(name_servers: &NameServers) -> Result<Self, Error> {
        let request = GetKv {
            namespace: NAMESPACE.into(),
            key: guess_local_address().to_string(),
        };
        let answer = name_servers.call_any(&request).await;
        match none_on_code(answer, code::QUERY_NOT_FOUND)? {
            Some(project) if !project.value.trim().is_empty() => Ok(Self {
                suffix: format!("{SUFFIX_START}{}%", project.value).into(),
            }),
            _ => Ok(Self::default()),
        }
    }

    /// A topic or group as servers know it. A name that is qualified already stays as it is.
    pub(crate) fn qualify(&self, name: &str) -> String {
        [self.unqualify(name), &self.suffix].concat()
    }

    /// A topic or group as the application knows it.
    pub(crate) fn unqualify<'a>(&self, name: &'a str) -> &'a str {
        name.strip_suffix(&*self.suffix).unwrap_or(name)
    }

    pub(crate) fn qualify_queue(&self, queue: &MessageQueue) -> MessageQueue {
        MessageQueue::new(
            self.qualify(&queue.topic),
            &queue.broker_name,
            queue.queue_id,
        )
    }

    pub(crate) fn unqualify_queue(&self, queue: &MessageQueue) -> MessageQueue {
        MessageQueue::new(
            self.unqualify(&queue.topic),
            &queue.broker_name,
            queue.queue_id,
        )
    }
}

/// A name without its suffix, whichever project that is for.
pub(crate) fn strip_any_suffix(name: &str) -> &str {
    name.split(SUFFIX_START).next().unwrap_or(name)
}
