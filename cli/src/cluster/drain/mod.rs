//! Emptying a broker before it is removed: steering producers away, and sealing it at the end.

mod leftovers;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use retrorocket_message::flags::Permission;
use retrorocket_message::names::{
    DEAD_LETTER_PREFIX, ORDER_NAMESPACE, RETRY_PREFIX, SELF_TEST_TOPIC,
};
use retrorocket_remoting::bodies::TopicConfig;
use retrorocket_remoting::requests::{ListSystemTopics, PauseSends};

pub(crate) use self::leftovers::Leftover;
use super::Cluster;
use super::adding::names_broker;
use super::migration::CANARY_TOPIC;
use super::survey::{Broker, Server};
use super::topics::permits;

const PERMISSION_KEY: &str = "brokerPermission";

/// One look at a broker that is being drained.
pub(crate) struct DrainState {
    pub(crate) leftovers: Vec<Leftover>,
    /// Where its log ended before the leftovers were counted.
    pub(crate) log_end: u64,
    pub(crate) is_java: bool,
}

impl Cluster {
    /// Fails, with the remedy, if the drain would leave some producers with nowhere to send.
    pub(crate) async fn check_drain(&self, name: &str) -> Result<()> {
        let (_, master) = self.broker_with_master(name).await?;
        for (topic, list) in self.kv_namespace(ORDER_NAMESPACE).await? {
            if names_broker(&list, name) && self.find_route(&topic).await?.is_some() {
                bail!(
                    "the order topic {topic} has the fixed queues {list}, so its producers would go \
                     on sending to {name}. Take {name} out with `mqadmin updateOrderConf -t {topic} \
                     -m put -v LIST`, which moves keys"
                );
            }
        }
        let mut only_here = Vec::new();
        for topic in self.users_topics(master).await?.into_keys() {
            let is_brokers_own =
                topic.starts_with(RETRY_PREFIX) || topic.starts_with(DEAD_LETTER_PREFIX);
            if !is_brokers_own && self.is_written_only_on(name, &topic).await? {
                only_here.push(topic);
            }
        }
        if !only_here.is_empty() {
            bail!(
                "no other broker takes sends to {}. Give another these topics with `mqadmin \
                 addBroker` or `mqadmin updateTopic`, or use --force to let such sends fail",
                only_here.join(", ")
            );
        }
        Ok(())
    }

    /// The names that are neither a group's nor a topic's on this broker.
    pub(crate) async fn unknown_names<'a>(
        &self,
        name: &str,
        names: &'a [String],
    ) -> Result<Vec<&'a String>> {
        let (_, master) = self.broker_with_master(name).await?;
        let remote = self.remote(&master.address);
        let groups = remote.groups().await?;
        let topics = remote.topics().await?;
        let is_known = |name: &String| groups.contains_key(name) || topics.contains_key(name);
        Ok(names.iter().filter(|name| !is_known(name)).collect())
    }

    /// A master's topics, without those that brokers and tools make for themselves.
    async fn users_topics(&self, master: &Server) -> Result<BTreeMap<String, TopicConfig>> {
        let remote = self.remote(&master.address);
        let built_in = remote.call(&ListSystemTopics {}).await?.topic_list;
        let mut topics = remote.topics().await?;
        topics.retain(|name, _| !built_in.contains(name) && name != CANARY_TOPIC);
        Ok(topics)
    }

    async fn is_written_only_on(&self, name: &str, topic: &str) -> Result<bool> {
        let Some(route) = self.find_route(topic).await? else {
            return Ok(false);
        };
        let with_master = route
            .brokers
            .iter()
            .filter(|broker| broker.master().is_some());
        let writable: Vec<&str> = with_master
            .map(|broker| broker.name.as_str())
            .filter(|name| {
                route
                    .topics
                    .get(*name)
                    .is_some_and(|topic| permits(topic, Permission::WRITE))
            })
            .collect();
        Ok(writable == [name])
    }

    /// Takes the broker's queues out of the producers' routes. Returns a warning, if a restart will
    /// undo that.
    pub(crate) async fn steer_away(&self, name: &str) -> Result<Option<String>> {
        let (_, master) = self.broker_with_master(name).await?;
        if master.is_retrorocket() {
            return self.set_writable(master, false).await;
        }
        // On Java 3.2.6 the setting would overwrite every topic's own permission for good.
        self.wipe_write_permission(name).await?;
        Ok(Some(format!(
            "{name} is a Java broker, so it takes sends again once one of its topics changes, or it \
             or a name server restarts"
        )))
    }

    /// Undoes a drain, at any stage.
    pub(crate) async fn steer_back(&self, name: &str) -> Result<()> {
        let (_, master) = self.broker_with_master(name).await?;
        if master.is_retrorocket() {
            self.remote(&master.address).resume(PauseSends::ALL).await?;
            self.set_writable(master, true).await?;
            return Ok(());
        }
        // Any change of a topic has a Java broker register all of them anew.
        let remote = self.remote(&master.address);
        let topics = remote.topics().await?;
        let topic = topics
            .get(SELF_TEST_TOPIC)
            .context("it has no topic to register anew")?;
        remote.put_topic(topic).await
    }

    async fn permission_of(&self, master: &Server) -> Result<Permission> {
        let settings = self.settings(&master.address).await?;
        let bits = settings
            .get(PERMISSION_KEY)
            .and_then(|text| text.parse::<i32>().ok());
        Ok(bits
            .context("the broker does not tell its permission")?
            .into())
    }

    async fn set_writable(&self, master: &Server, is_writable: bool) -> Result<Option<String>> {
        let mut permission = self.permission_of(master).await?;
        permission.set(Permission::WRITE, is_writable);
        let value = permission.bits().to_string();
        self.update_setting(&master.address, PERMISSION_KEY, &value)
            .await
    }

    /// Returns none if somebody has made the broker writable again. Groups and topics that are
    /// `ignored` do not count.
    pub(crate) async fn drain_state(
        &self,
        name: &str,
        ignored: &[String],
    ) -> Result<Option<DrainState>> {
        let (broker, master) = self.broker_with_master(name).await?;
        if !self.is_steered_away(broker, master).await? {
            return Ok(None);
        }
        let status = master.status().context("the master gives no status")?;
        Ok(Some(DrainState {
            log_end: status.log_end_offset(),
            leftovers: self.leftovers(broker, master, ignored).await?,
            is_java: !master.is_retrorocket(),
        }))
    }

    async fn is_steered_away(&self, broker: &Broker, master: &Server) -> Result<bool> {
        if master.is_retrorocket() {
            return Ok(!self
                .permission_of(master)
                .await?
                .contains(Permission::WRITE));
        }
        self.wipe_write_permission(&broker.name).await?;
        Ok(true)
    }

    /// Has a drained broker refuse the sends of producers that ignore its route. Returns whether its
    /// log still ends where it did.
    pub(crate) async fn seal(&self, name: &str, log_end: u64) -> Result<bool> {
        let (_, master) = self.broker_with_master(name).await?;
        if master.is_retrorocket() {
            self.remote(&master.address).pause(PauseSends::ALL).await?;
        }
        Ok(self.server_status(&master.address).await?.log_end_offset() == log_end)
    }
}
