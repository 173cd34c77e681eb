//! The subcommands, spelt as the original spells them, and the function that runs each. Their
//! order is that of `--help`.

use anyhow::Result;
use clap::Subcommand;
use futures_util::future::LocalBoxFuture;

use super::{
    accounts, arguments, brokers, canary, consumer_status, doctor, failover, groups, messages,
    migration, name_servers, offsets, queries, quotas, scaling, snapshots, timers, topics,
    transactions,
};
use crate::cluster::Cluster;
use crate::output::Output;

#[derive(Subcommand)]
#[command(rename_all = "camelCase")]
pub(super) enum Command {
    /// Name what is wrong with the cluster. Fails if anything is
    Doctor,
    /// List brokers with their versions and rates
    ClusterList(arguments::ClusterList),
    /// Show a broker's running figures
    BrokerStatus(arguments::BrokerStatus),
    /// Show rates by topic and group
    StatsAll(arguments::StatsAll),
    /// Print each group's backlog, the doctor's findings and moved offsets, every minute
    StartMonitoring,

    /// List topics
    TopicList(arguments::TopicList),
    /// Show which brokers have a topic
    TopicRoute(arguments::TopicName),
    /// Show what a topic's queues hold
    TopicStatus(arguments::TopicName),
    /// Create a topic, or replace its whole configuration
    UpdateTopic(arguments::UpdateTopic),
    /// Change a topic's permission, and nothing else
    UpdateTopicPerm(arguments::UpdateTopicPerm),
    /// Delete a topic with its messages and offsets
    DeleteTopic(arguments::DeleteTopic),
    /// Set, show or remove an order topic's fixed queues
    UpdateOrderConf(arguments::UpdateOrderConf),
    /// Limit how fast a topic is written, in place of any earlier quota
    UpdateTopicQuota(arguments::UpdateTopicQuota),
    /// Lift that limit
    DeleteTopicQuota(arguments::TopicName),
    /// List the quotas, and how many sends they have held back
    ListTopicQuotas,

    /// Show a group's backlog by queue, or every group's in total
    ConsumerProgress(arguments::ConsumerProgress),
    /// Show a consumer group's members and subscriptions
    ConsumerConnection(arguments::GroupName),
    /// Ask a group's members about themselves
    ConsumerStatus(arguments::ConsumerStatus),
    /// Show a producer group's connections
    ProducerConnection(arguments::ProducerConnection),
    /// List the producers of every group on one broker
    Producer(arguments::Producer),
    /// Show a consumer group's configuration on each broker
    GetConsumerConfig(arguments::GroupName),
    /// Create a consumer group, or replace its whole configuration
    UpdateSubGroup(arguments::UpdateGroup),
    /// Delete a consumer group; with -c, its retry and dead-letter topics too
    DeleteSubGroup(arguments::DeleteSubGroup),
    /// Move a group to a time, whether it is online or not
    ResetOffsetByTime(arguments::ResetOffsetByTime),
    /// Move a group past its whole backlog in a topic
    SkipAccumulatedMessage(arguments::SkipAccumulatedMessage),
    /// Step one queue of a group past the message that it is stuck at
    SkipMessage(arguments::SkipMessage),
    /// Copy one group's offsets to another
    CloneGroupOffset(arguments::CloneGroupOffset),
    /// List a group's dead letters that have been neither resent nor discarded
    ListDeadLetters(arguments::GroupName),
    /// Deliver those dead letters again, to that group alone
    ResendDeadLetters(arguments::GroupName),

    /// Send a message
    SendMessage(arguments::SendMessage),
    /// Print a topic's messages, one short line each, without moving any group
    ConsumeMessage(arguments::PrintMessages),
    /// Print a topic's messages in the original's form
    PrintMsg(arguments::PrintMessages),
    /// Show a message and who has consumed it, or hand it to one consumer
    QueryMsgById(arguments::QueryMsgById),
    /// Show the message at a queue offset
    QueryMsgByOffset(arguments::QueryMsgByOffset),
    /// List the messages with a key
    QueryMsgByKey(arguments::QueryMsgByKey),
    /// Show a message by the id that a later producer has given it
    QueryMsgByUniqueKey(arguments::QueryMsgByUniqueKey),
    /// List the timed messages that wait, the soonest first
    ListTimers(arguments::ListTimers),
    /// List transactions that are neither committed nor rolled back
    ListTransactions(arguments::ListTransactions),
    /// Commit or roll back an open transaction
    SettleTransaction(arguments::SettleTransaction),

    /// Show the settings of running brokers
    GetBrokerConfig(arguments::TargetOptions),
    /// Change a setting of running brokers
    UpdateBrokerConfig(arguments::UpdateBrokerConfig),
    /// Steer producers away from a broker
    WipeWritePerm(arguments::BrokerName),
    /// Undo that, by making all of the broker's routes writable
    AddWritePerm(arguments::BrokerName),
    /// Give a new broker the topics, groups and quotas of its cluster
    AddBroker(arguments::BrokerName),
    /// Stop sends to a broker, and wait until it is safe to remove
    DrainBroker(arguments::DrainBroker),
    /// Make a slave the master, once that is gone. This is for brokers without failover
    PromoteSlave(arguments::PromoteSlave),
    /// Forget a server, or a whole broker name, that is gone for good
    ForgetBroker(arguments::ForgetBroker),
    /// Drop queue data whose messages have expired
    #[command(name = "cleanExpiredCQ")]
    CleanExpiredQueues(arguments::CleanExpiredQueues),
    /// Check a stopped broker's queues against its log; `retrorocket store check` takes the
    /// broker's file instead
    CheckMsg(arguments::CheckMsg),
    /// Set a value in the name servers' table
    UpdateKvConfig(arguments::UpdateKvConfig),
    /// Remove a value from the name servers' table
    DeleteKvConfig(arguments::KvKey),

    /// List the accounts, without their secrets
    #[command(alias = "getAccessConfigSubCommand")]
    GetAclConfig(arguments::TargetOptions),
    /// Create an account, or change what is given of it
    UpdateAclConfig(arguments::UpdateAclConfig),
    /// Delete an account
    #[command(alias = "deleteAccessConfig")]
    DeleteAclConfig(arguments::DeleteAclConfig),
    /// Replace the list of addresses that may do anything without an account
    UpdateGlobalWhiteAddr(arguments::UpdateGlobalWhiteAddr),
    /// Show when each master's accounts last changed
    ClusterAclConfigVersion(arguments::TargetOptions),
    /// List who is refused, or would be. Fails if anybody is
    AclReport(arguments::AclReport),

    /// Say what a swap to Retrorocket would change for a running cluster. Fails if anything blocks it
    MigrationReport(arguments::MigrationReport),
    /// Send numbered messages through every broker, and report loss, duplicates, order and pauses
    Canary(arguments::Canary),
    /// Write topics, groups, offsets and a checksum of each message to a file
    Snapshot(arguments::Snapshot),
    /// Check that a later snapshot has all that an earlier one had
    CompareSnapshots(arguments::CompareSnapshots),
    /// Check that a broker's slaves have all that its master has
    CompareReplicas(arguments::CompareReplicas),
    /// Wait until every name server lists every server
    AwaitRoutes(arguments::AwaitRoutes),
    /// Bring a master's transactions and timed messages to an end, so that Java can take its store back
    PrepareRollback(arguments::PrepareRollback),

    /// Show each broker's epoch, master, in-sync set and lag
    GetSyncStateSet(arguments::GetSyncStateSet),
    /// Hand a master over to another replica
    ElectMaster(arguments::ElectMaster),
    /// Show the controllers and their leader
    ListControllers,
    /// Make a running name server with an empty folder a controller
    AddController(arguments::AddController),
    /// Take a controller out of the quorum
    RemoveController(arguments::ControllerName),
}

impl Command {
    /// Each command is boxed, so that the compiler does not build one state machine for them all.
    pub(super) fn run<'a>(
        self,
        cluster: &'a Cluster,
        out: &'a Output,
    ) -> LocalBoxFuture<'a, Result<()>> {
        match self {
            Self::UpdateTopic(args) => Box::pin(topics::update(cluster, out, args)),
            Self::DeleteTopic(args) => Box::pin(topics::delete(cluster, out, args)),
            Self::UpdateSubGroup(args) => Box::pin(groups::update(cluster, out, args)),
            Self::DeleteSubGroup(args) => Box::pin(groups::delete(cluster, out, args)),
            Self::GetBrokerConfig(args) => Box::pin(brokers::settings(cluster, out, args)),
            Self::UpdateBrokerConfig(args) => Box::pin(brokers::update_setting(cluster, out, args)),
            Self::UpdateKvConfig(args) => Box::pin(name_servers::put_kv(cluster, out, args)),
            Self::DeleteKvConfig(args) => Box::pin(name_servers::delete_kv(cluster, out, args)),
            Self::UpdateOrderConf(args) => Box::pin(name_servers::order_list(cluster, out, args)),
            Self::WipeWritePerm(args) => {
                Box::pin(name_servers::wipe_write_permission(cluster, out, args))
            }
            Self::CleanExpiredQueues(args) => {
                Box::pin(brokers::clean_expired_queues(cluster, out, args))
            }
            Self::ResetOffsetByTime(args) => Box::pin(offsets::reset(cluster, out, args)),
            Self::CloneGroupOffset(args) => Box::pin(offsets::copy(cluster, out, args)),
            Self::ClusterList(args) => Box::pin(brokers::list(cluster, out, args)),
            Self::TopicList(args) => Box::pin(topics::list(cluster, out, args)),
            Self::TopicRoute(args) => Box::pin(topics::route(cluster, out, args)),
            Self::TopicStatus(args) => Box::pin(topics::status(cluster, out, args)),
            Self::BrokerStatus(args) => Box::pin(brokers::status(cluster, out, args)),
            Self::StatsAll(args) => Box::pin(topics::traffic(cluster, out, args)),
            Self::ConsumerProgress(args) => Box::pin(offsets::progress(cluster, out, args)),
            Self::ConsumerConnection(args) => Box::pin(groups::consumers(cluster, out, args)),
            Self::ProducerConnection(args) => Box::pin(groups::producers(cluster, out, args)),
            Self::ConsumerStatus(args) => Box::pin(consumer_status::run(cluster, out, args)),
            Self::Doctor => Box::pin(doctor::run(cluster, out)),
            Self::StartMonitoring => Box::pin(doctor::monitor(cluster, out)),
            Self::QueryMsgById(args) => Box::pin(queries::by_id(cluster, out, args)),
            Self::QueryMsgByOffset(args) => Box::pin(queries::by_offset(cluster, out, args)),
            Self::QueryMsgByKey(args) => Box::pin(queries::by_key(cluster, out, args)),
            Self::PrintMsg(args) => Box::pin(messages::print_in_full(cluster, out, args)),
            Self::ConsumeMessage(args) => Box::pin(messages::print_briefly(cluster, out, args)),
            Self::SendMessage(args) => Box::pin(messages::send(cluster, out, args)),
            Self::ListDeadLetters(args) => {
                Box::pin(messages::list_dead_letters(cluster, out, args))
            }
            Self::ResendDeadLetters(args) => {
                Box::pin(messages::resend_dead_letters(cluster, out, args))
            }
            Self::ListTimers(args) => Box::pin(timers::list(cluster, out, args)),
            Self::ListTransactions(args) => Box::pin(transactions::list(cluster, out, args)),
            Self::SettleTransaction(args) => Box::pin(transactions::end(cluster, out, args)),
            Self::GetSyncStateSet(args) => Box::pin(failover::sync_states(cluster, out, args)),
            Self::ElectMaster(args) => Box::pin(failover::elect_master(cluster, out, args)),
            Self::ForgetBroker(args) => Box::pin(brokers::forget(cluster, out, args)),
            Self::ListControllers => Box::pin(failover::list_controllers(cluster, out)),
            Self::AddController(args) => Box::pin(failover::add_controller(cluster, out, args)),
            Self::RemoveController(args) => {
                Box::pin(failover::remove_controller(cluster, out, args))
            }
            Self::UpdateTopicPerm(args) => Box::pin(topics::set_permission(cluster, out, args)),
            Self::UpdateTopicQuota(args) => Box::pin(quotas::update(cluster, out, args)),
            Self::DeleteTopicQuota(args) => Box::pin(quotas::delete(cluster, out, args)),
            Self::ListTopicQuotas => Box::pin(quotas::list(cluster, out)),
            Self::Producer(args) => Box::pin(groups::all_producers(cluster, out, args)),
            Self::GetConsumerConfig(args) => Box::pin(groups::configs(cluster, out, args)),
            Self::SkipAccumulatedMessage(args) => {
                Box::pin(offsets::skip_backlog(cluster, out, args))
            }
            Self::SkipMessage(args) => Box::pin(offsets::skip_message(cluster, out, args)),
            Self::QueryMsgByUniqueKey(args) => Box::pin(queries::by_unique_key(cluster, out, args)),
            Self::AddWritePerm(args) => {
                Box::pin(name_servers::add_write_permission(cluster, out, args))
            }
            Self::AddBroker(args) => Box::pin(scaling::add(cluster, out, args)),
            Self::DrainBroker(args) => Box::pin(scaling::drain(cluster, out, args)),
            Self::PromoteSlave(args) => Box::pin(scaling::promote(cluster, out, args)),
            Self::GetAclConfig(args) => Box::pin(accounts::list(cluster, out, args)),
            Self::UpdateAclConfig(args) => Box::pin(accounts::update(cluster, out, args)),
            Self::DeleteAclConfig(args) => Box::pin(accounts::delete(cluster, out, args)),
            Self::UpdateGlobalWhiteAddr(args) => {
                Box::pin(accounts::update_white_list(cluster, out, args))
            }
            Self::ClusterAclConfigVersion(args) => Box::pin(accounts::versions(cluster, out, args)),
            Self::AclReport(args) => Box::pin(accounts::report(cluster, out, args)),
            Self::MigrationReport(args) => Box::pin(migration::report(cluster, out, args)),
            Self::Canary(args) => Box::pin(canary::run(cluster, out, args)),
            Self::Snapshot(args) => Box::pin(snapshots::take(cluster, out, args)),
            Self::CompareSnapshots(args) => Box::pin(async move { snapshots::compare(out, &args) }),
            Self::CompareReplicas(args) => {
                Box::pin(snapshots::compare_replicas(cluster, out, args))
            }
            Self::AwaitRoutes(args) => Box::pin(migration::await_routes(cluster, out, args)),
            Self::PrepareRollback(args) => {
                Box::pin(migration::prepare_rollback(cluster, out, args))
            }
            Self::CheckMsg(args) => Box::pin(async { brokers::check_store(out, args) }),
        }
    }
}
