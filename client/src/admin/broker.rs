//! The handle for admin calls to one broker, and the calls about the broker itself: its topics,
//! groups, settings, figures and role. `clients`, `messages` and `offsets` add the other calls.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use retrorocket_fastjson as json;
use retrorocket_message::names::TEMPLATE_TOPIC;
use retrorocket_remoting::bodies::FilterType;
use retrorocket_remoting::code;
use retrorocket_remoting::requests::{
    CleanExpiredQueues, DeleteGroup, DeleteTopic, GetFindings, GetGroups, GetRuntimeInfo,
    GetSettings, GetStats, GetTopics, HandOver, PutGroup, PutTopic, TakeOver, UpdateSettings,
};
use retrorocket_remoting::typed::{JsonBody, Request};

use super::types::{Group, Topic, Window};
use crate::connections::Connections;
use crate::error::{Error, ErrorKind, none_on_code};

/// A broker that relays a request waits this long for the consumer.
const RELAY_TIMEOUT: Duration = Duration::from_secs(10);
const LOG_SCAN_TIMEOUT: Duration = Duration::from_secs(3600);

/// Calls to one broker. Clones are cheap.
#[derive(Clone)]
pub struct BrokerAdmin {
    pub(super) connections: Arc<Connections>,
    pub(super) address: String,
}

impl BrokerAdmin {
    pub(super) async fn call<R: Request>(&self, request: R) -> Result<R::Reply, Error> {
        self.connections.call(&self.address, &request).await
    }

    async fn call_within<R: Request>(
        &self,
        timeout: Duration,
        request: R,
    ) -> Result<R::Reply, Error> {
        let exchange = self.connections.exchange(&self.address, &request, timeout);
        Ok(exchange.await?.reply)
    }

    /// Makes a call for which the broker may have to read its whole log.
    pub(super) async fn call_with_log_scan<R: Request>(
        &self,
        request: R,
    ) -> Result<R::Reply, Error> {
        self.call_within(LOG_SCAN_TIMEOUT, request).await
    }

    /// Makes a call that the broker relays to a consumer, and decodes the consumer's answer.
    pub(super) async fn call_consumer<T: JsonBody>(
        &self,
        request: impl Request<Reply = Vec<u8>>,
    ) -> Result<T, Error> {
        let timeout = self.connections.timeout + RELAY_TIMEOUT;
        let body = self.call_within(timeout, request).await?;
        json::from_slice(&body).map_err(|cause| {
            Error::new(
                ErrorKind::Corrupt,
                format!("the consumer's answer: {cause}"),
            )
        })
    }

    async fn is_retrorocket(&self) -> Result<bool, Error> {
        Ok(self.status().await?.contains_key("retrorocketVersion"))
    }

    /// A Java 3.2.6 broker never answers a request that it does not know, so this is checked before
    /// such a request is sent.
    pub(super) async fn require_retrorocket(&self) -> Result<(), Error> {
        if self.is_retrorocket().await? {
            return Ok(());
        }
        let address = &self.address;
        Err(Error::new(
            ErrorKind::Refused,
            format!("{address} is not a Retrorocket broker, and cannot do this"),
        ))
    }

    /// Its topics, sorted.
    pub async fn topics(&self) -> Result<Vec<Topic>, Error> {
        let reply = self.call(GetTopics::default()).await?;
        let topics = reply.body.unwrap_or_default().topic_config_table;
        Ok(topics.into_values().map(Topic::from_wire).collect())
    }

    /// Creates a topic, or replaces its whole configuration.
    pub async fn put_topic(&self, topic: &Topic) -> Result<(), Error> {
        let filter_type = if topic.multi_tag {
            FilterType::MultiTag
        } else {
            FilterType::SingleTag
        };
        let request = PutTopic {
            topic: topic.name.clone(),
            template_topic: Some(TEMPLATE_TOPIC.into()),
            read_queues: topic.read_queues,
            write_queues: topic.write_queues,
            perm: topic.perm,
            filter_type: filter_type.name().into(),
            sys_flag: topic.unit_flags.into(),
            order: Some(topic.order),
            attributes: None,
        };
        self.call(request).await
    }

    /// Deletes a topic with its messages. See also
    /// [`Admin::delete_route`](super::Admin::delete_route).
    pub async fn delete_topic(&self, topic: &str) -> Result<(), Error> {
        let request = DeleteTopic {
            topic: topic.into(),
        };
        self.call(request).await
    }

    /// Its consumer groups, sorted.
    pub async fn groups(&self) -> Result<Vec<Group>, Error> {
        let reply = self.call(GetGroups::default()).await?;
        let groups = reply.body.unwrap_or_default().subscription_group_table;
        Ok(groups.into_values().map(Group::from_wire).collect())
    }

    /// Creates a group, or replaces its whole configuration.
    pub async fn put_group(&self, group: &Group) -> Result<(), Error> {
        let request = PutGroup {
            body: group.to_wire(),
        };
        self.call(request).await
    }

    /// Deletes a group's configuration. Its offsets stay.
    pub async fn delete_group(&self, group: &str) -> Result<(), Error> {
        let request = DeleteGroup {
            group: group.into(),
            with_offsets: None,
        };
        self.call(request).await
    }

    /// Its settings, as the text of a `.properties` file.
    pub async fn settings(&self) -> Result<String, Error> {
        let reply = self.call(GetSettings {}).await?;
        Ok(String::from_utf8_lossy(&reply.body).into())
    }

    /// Changes a setting, in the running broker and in its file.
    pub async fn update_setting(&self, key: &str, value: &str) -> Result<(), Error> {
        self.update_setting_with_warning(key, value).await?;
        Ok(())
    }

    /// The warning says that the change will not outlive a restart.
    #[doc(hidden)]
    pub async fn update_setting_with_warning(
        &self,
        key: &str,
        value: &str,
    ) -> Result<Option<String>, Error> {
        let is_plain_key = key.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if !is_plain_key || value.contains(char::is_control) {
            return Err(Error::invalid(
                "a setting's key is letters and digits, and its value is one line",
            ));
        }
        // The body is a line of a `.properties` file, where a backslash begins an escape.
        let escaped_value = value.replace('\\', "\\\\");
        let body = format!("{key}={escaped_value}\n").into_bytes();
        Ok(self.call(UpdateSettings { body }).await?.0)
    }

    /// Its running figures, under the original's names.
    pub async fn status(&self) -> Result<BTreeMap<String, String>, Error> {
        Ok(self.call(GetRuntimeInfo {}).await?.table)
    }

    /// A counter over the last minute, hour and day, or none if it has never counted. `name` is
    /// such as `TOPIC_PUT_NUMS` with a topic as `key`, or `GROUP_GET_NUMS` with `topic@group`.
    pub async fn counter(&self, name: &str, key: &str) -> Result<Option<[Window; 3]>, Error> {
        let request = GetStats {
            name: name.into(),
            key: key.into(),
        };
        // Brokers report an unknown counter as a system error.
        let Some(stats) = none_on_code(self.call(request).await, code::SYSTEM_ERROR)? else {
            return Ok(None);
        };
        let windows = [stats.stats_minute, stats.stats_hour, stats.stats_day];
        Ok(Some(windows.map(|window| Window {
            sum: window.sum,
            per_second: window.tps,
            per_call: window.avgpt,
        })))
    }

    /// What a Retrorocket broker sees wrong with itself and its clients. Empty for a Java broker.
    pub async fn findings(&self) -> Result<Vec<String>, Error> {
        if !self.is_retrorocket().await? {
            return Ok(Vec::new());
        }
        Ok(self.call(GetFindings {}).await?.findings)
    }

    /// Under automatic failover, has this master hand over to the replica at an address, or to any
    /// that is in sync.
    pub async fn hand_over(&self, to: Option<&str>) -> Result<(), Error> {
        self.require_retrorocket().await?;
        let request = HandOver {
            to: to.map(Into::into),
        };
        self.call(request).await
    }

    /// Under automatic failover, makes this replica the master. Messages that it lacks are lost.
    pub async fn take_over(&self) -> Result<(), Error> {
        self.require_retrorocket().await?;
        self.call(TakeOver {}).await
    }

    /// Has it drop queue data whose messages have expired.
    pub async fn clean_expired_queues(&self) -> Result<(), Error> {
        self.call(CleanExpiredQueues {}).await
    }
}

impl fmt::Debug for BrokerAdmin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("BrokerAdmin").field(&self.address).finish()
    }
}
