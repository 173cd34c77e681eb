//! `retrorocket admin`, which `mqadmin` runs. It uses only the client's admin calls, so it serves Java clusters too.

mod changes;
mod cluster;
pub(crate) mod commands;
pub(crate) mod consumers;
pub(crate) mod doctor;
mod failover;
mod messages;
pub(crate) mod output;

use std::ffi::OsString;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use retrorocket_broker::BrokerSettings;
use retrorocket_client::Client;
use retrorocket_client::admin::{Admin, Broker, BrokerAdmin, TopicSelection};
use retrorocket_message::names::{self, DEAD_LETTER_PREFIX, RETRY_PREFIX};
use retrorocket_service::settings::java_property;

use self::commands::{Command, Target};
use self::output::{Output, say};

#[derive(clap::Args)]
pub(crate) struct Invocation {
    #[command(subcommand)]
    command: Command,
    /// Name servers, as host:port joined by ';'
    #[arg(
        short = 'n',
        long = "namesrvAddr",
        env = "NAMESRV_ADDR",
        global = true,
        value_name = "LIST"
    )]
    name_servers: Option<String>,
    /// Print JSON instead of text
    #[arg(long, global = true)]
    json: bool,
}

/// The original matches subcommands in any case.
pub(crate) fn correct_subcommand_case(arguments: &mut [OsString]) {
    let known = Command::augment_subcommands(clap::Command::new("admin"));
    if let Some(word) = arguments.iter_mut().find(|word| *word != "help")
        && let Some(command) = known
            .get_subcommands()
            .find(|command| word.eq_ignore_ascii_case(command.get_name()))
    {
        *word = command.get_name().into();
    }
}

pub(crate) struct Tool {
    pub(crate) client: Client,
    pub(crate) admin: Admin,
    pub(crate) output: Output,
}

impl Invocation {
    pub(crate) fn run(self) -> Result<()> {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(async {
                let list = self
                    .name_servers
                    .or_else(|| java_property("rocketmq.namesrv.addr"))
                    .unwrap_or_default();
                let client = Client::builder().name_servers(list).connect_later()?;
                Tool::new(
                    client,
                    if self.json {
                        Output::Json
                    } else {
                        Output::Text
                    },
                )
                .run(self.command)
                .await
            })
    }
}

impl Tool {
    pub(crate) fn new(client: Client, output: Output) -> Self {
        Self {
            admin: client.admin(),
            client,
            output,
        }
    }

    pub(crate) async fn run(&self, command: Command) -> Result<()> {
        match command {
            Command::UpdateTopic(update) => self.update_topic(update).await,
            Command::DeleteTopic { name, cluster } => {
                self.delete_topic(&name.topic, &cluster).await
            }
            Command::UpdateSubGroup(update) => self.update_group(update).await,
            Command::DeleteSubGroup { name, target } => {
                self.delete_group(&name.group, &target).await
            }
            Command::UpdateBrokerConfig { target, key, value } => {
                self.update_setting(&target, &key, &value).await
            }
            Command::UpdateKvConfig { key, value } => self.change_kv(&key, Some(&value)).await,
            Command::DeleteKvConfig(key) => self.change_kv(&key, None).await,
            Command::UpdateOrderConf {
                name,
                method,
                queues,
            } => self.order_queues(&name.topic, method, queues).await,
            Command::WipeWritePerm { broker_name } => {
                self.wipe_write_permission(&broker_name).await
            }
            Command::CleanExpiredQueues { broker, cluster } => {
                self.clean_expired_queues(broker, cluster).await
            }
            Command::ResetOffsetByTime {
                group,
                name,
                time,
                force,
            } => self.reset(&group.group, &name.topic, &time, force).await,
            Command::CloneGroupOffset {
                source,
                destination,
                topic,
                offline,
            } => {
                self.clone_offsets(&source, &destination, topic.as_deref(), offline)
                    .await
            }
            Command::ClusterList { more } => self.cluster_list(more).await,
            Command::TopicList { detailed } => self.topic_list(detailed).await,
            Command::TopicRoute(name) => self.topic_route(&name.topic).await,
            Command::TopicStatus(name) => self.topic_status(&name.topic).await,
            Command::BrokerStatus { broker } => self.broker_status(&broker).await,
            Command::StatsAll { active } => self.stats(active).await,
            Command::ConsumerProgress { group: Some(group) } => self.group_progress(&group).await,
            Command::ConsumerProgress { group: None } => self.all_progress().await,
            Command::ConsumerConnection(name) => self.consumer_connections(&name.group).await,
            Command::ProducerConnection { group, name } => {
                self.producer_connections(&group, &name.topic).await
            }
            Command::ConsumerStatus {
                name,
                client_id,
                stacks,
            } => self.consumer_status(&name.group, client_id, stacks).await,
            Command::Doctor => self.doctor().await,
            Command::StartMonitoring => self.monitor().await,
            Command::QueryMsgById {
                id,
                group: Some(group),
                client_id: Some(client),
            } => self.hand_over(&id, &group, &client).await,
            Command::QueryMsgById { id, .. } => {
                self.show_message(&self.admin.message(&id).await?).await
            }
            Command::QueryMsgByOffset {
                name,
                broker_name,
                queue_id,
                offset,
            } => {
                self.show_at(
                    &retrorocket_client::MessageQueue::new(name.topic, broker_name, queue_id),
                    offset,
                )
                .await
            }
            Command::QueryMsgByKey { name, key } => self.find_by_key(&name.topic, &key).await,
            Command::PrintMsg(print) => self.print_messages(&print, messages::original_line).await,
            Command::ConsumeMessage(print) => {
                self.print_messages(&print, |message, _, body| {
                    messages::short_line(message, body)
                })
                .await
            }
            Command::SendMessage {
                name,
                body,
                tag,
                keys,
            } => self.send(&name.topic, body, tag, keys).await,
            Command::ListDeadLetters(name) => self.dead_letters(&name.group, false).await,
            Command::ResendDeadLetters(name) => self.dead_letters(&name.group, true).await,
            Command::ListTransactions { target, inherited } => {
                self.list_transactions(&target, inherited).await
            }
            Command::SettleTransaction { id, commit, .. } => {
                self.admin.settle_transaction(&id, commit).await?;
                say!(
                    self,
                    "{} {id}",
                    if commit { "committed" } else { "rolled back" }
                );
                Ok(())
            }
            Command::GetSyncStateSet { broker_name } => {
                self.sync_state(broker_name.as_deref()).await
            }
            Command::ElectMaster {
                broker_name,
                address,
                force,
            } => {
                self.elect_master(&broker_name, address.as_deref(), force)
                    .await
            }
            Command::CheckMsg {
                log_folder,
                log_file_bytes,
                root,
                queue_file_bytes,
            } => {
                let mut settings = BrokerSettings {
                    root,
                    log_folder,
                    index_enabled: false,
                    ..BrokerSettings::default()
                };
                (settings.log_file_bytes.0, settings.queue_file_bytes.0) =
                    (log_file_bytes, queue_file_bytes);
                let report = retrorocket_store::check(settings.store_config(), &mut |_, _| {})?;
                say!(
                    self,
                    "travel {}",
                    if report.problem_count == 0 {
                        "ok"
                    } else {
                        "fail"
                    }
                );
                ensure!(report.problem_count == 0, "{}", report.problems.join("\n"));
                Ok(())
            }
        }
    }

    async fn cluster(&self, cluster: &str) -> Result<Vec<Broker>> {
        let (members, others): (Vec<_>, Vec<_>) = self
            .admin
            .brokers()
            .await?
            .into_iter()
            .partition(|it| it.cluster.as_deref() == Some(cluster));
        let known: std::collections::BTreeSet<_> = others
            .into_iter()
            .filter_map(|broker| broker.cluster)
            .collect();
        ensure!(
            !members.is_empty(),
            "there is no cluster {cluster}; the name server knows {known:?}"
        );
        Ok(members)
    }

    /// The addresses that `-b` or `-c` name. A change that would miss a master which is down is not begun.
    async fn masters(&self, target: &Target) -> Result<Vec<String>> {
        let Some(cluster) = target.cluster.as_ref().filter(|_| target.broker.is_none()) else {
            return Ok(Vec::from_iter(target.broker.clone()));
        };
        let master = |broker: &Broker| {
            broker
                .master()
                .map(String::from)
                .with_context(|| format!("{} has no master; name the others with -b", broker.name))
        };
        self.cluster(cluster).await?.iter().map(master).collect()
    }

    /// Each broker that has the topic: its master, or else a slave.
    async fn brokers_of(&self, topic: &str) -> Result<Vec<BrokerAdmin>> {
        Ok(self
            .admin
            .route(topic)
            .await?
            .brokers
            .iter()
            .filter_map(Broker::any)
            .map(|address| self.admin.at(address))
            .collect())
    }

    /// Tools find a group's brokers by its retry topic.
    async fn brokers_of_group(&self, group: &str) -> Result<Vec<BrokerAdmin>> {
        self.brokers_of(&names::retry_topic(group))
            .await
            .with_context(|| format!("cannot find the group {group}"))
    }

    pub(crate) async fn groups(&self) -> Result<Vec<String>> {
        let topics = self.admin.topics(TopicSelection::All).await?;
        Ok(topics
            .iter()
            .filter_map(|topic| topic.strip_prefix(RETRY_PREFIX))
            .map(String::from)
            .collect())
    }

    async fn plain_topics(&self) -> Result<Vec<String>> {
        let mut topics = self.admin.topics(TopicSelection::All).await?;
        topics.retain(|topic| {
            !topic.starts_with(RETRY_PREFIX) && !topic.starts_with(DEAD_LETTER_PREFIX)
        });
        Ok(topics)
    }

    async fn groups_of(&self, topic: &str) -> Result<Vec<String>> {
        let mut groups = std::collections::BTreeSet::new();
        for broker in self.brokers_of(topic).await? {
            groups.extend(broker.groups_of(topic).await?);
        }
        Ok(groups.into_iter().collect())
    }
}
