//! The broker's settings, each declared once.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use retrorocket_message::flags::Permission;
use retrorocket_service::access::{AllowList, AllowLists};
use retrorocket_service::accounts::{AccountFiles, GateOptions};
use retrorocket_service::cluster_secret::ClusterSecret;
use retrorocket_service::host::guess_local_address;
use retrorocket_service::resources::memory_bytes;
use retrorocket_service::settings;
use retrorocket_service::settings::{
    Address, Bounded, Host, LogFormat, LogLevel, NameServers, default_log_directory, in_home,
    java_property,
};
use retrorocket_store::{Config, FlushPolicy, Tuning};

use super::values::{BrokerRole, ConsumeMode, DelayLevels, FlushType, Hours};

const INT_MAX: u32 = i32::MAX as u32;

settings! {
    BrokerSettings {
        /// Name servers, as `host:port` joined by `;`. `-n` overrides it. Default: `NAMESRV_ADDR`.
        "namesrvAddr" [IMPORTANT DETECTED] name_servers: NameServers = "";
        /// The address that clients are told, and the host in message ids. Default: guessed, as
        /// Java does.
        "brokerIP1" [IMPORTANT DETECTED] client_host: Host = guess_local_address().to_string();
        /// The address that slaves are told. It does not follow `brokerIP1`. Default: guessed.
        "brokerIP2" [DETECTED] replication_host: Host = guess_local_address().to_string();
        /// Shared by a master and its slaves. Default: the host name.
        "brokerName" [IMPORTANT DETECTED] name: String =
            rustix::system::uname().nodename().to_string_lossy();
        /// The cluster that tools address.
        "brokerClusterName" [IMPORTANT] cluster: String = "DefaultCluster";
        /// 0 for a master, above 0 for a slave.
        "brokerId" [IMPORTANT] id: i64 = "0";
        /// `ASYNC_MASTER`, `SYNC_MASTER` or `SLAVE`.
        "brokerRole" [IMPORTANT] role: BrokerRole = "ASYNC_MASTER";
        /// When `mqadmin promoteSlave` made this the master, in Unix milliseconds. While it runs, our
        /// name servers refuse an earlier master of its name.
        "promotedAt" [OURS] promoted_at: Option<i64> = "";
        /// Take `brokerId` and `brokerRole` from the [failover](failover.md) controller in the name
        /// servers.
        "enableControllerMode" [OURS] has_failover: bool = "false";
        /// A `host:port` that always leads to this broker name's master, such as a load balancer's.
        /// Our name servers give it to clients in place of the master's own.
        "stableAddress" [OURS SHARED] stable_address: Option<Address> = "";
        /// Answer the held pulls of a master that has died, so that its consumers go on at once.
        "answerLostPulls" [OURS LIVE SHARED] answer_lost_pulls: bool = "true";
        /// 4 read, 2 write. It masks every topic's permission in the routes.
        "brokerPermission" [LIVE SHARED] permission: Bounded<0, 15> = "6";
        /// The client port. Replication uses the next, and later clients the one two below.
        "listenPort" [] port: u16 = "10911";
        /// Always `listenPort` + 1.
        "haListenPort" [] replication_port: u16 = "10912";
        /// Serve the [5.x SDKs](grpc.md) on this port. Standalone, or with `--enable-proxy`: 8081.
        "grpcServerPort" [OURS] grpc_port: Option<u16> = "";
        /// The `host:port` by which other brokers' routes name that port. Unset: `brokerIP1` and
        /// `grpcServerPort`.
        "grpcAddress" [OURS] grpc_address: Option<Address> = "";
        /// Listen on this address only.
        "bindAddress" [OURS] bind_address: Option<IpAddr> = "";
        /// Further connections are closed at once.
        "maxConnections" [OURS] max_connections: u32 = "50000";
        /// Close a connection that has been idle this long; 0 for never.
        "serverChannelMaxIdleTimeSeconds" [] idle_seconds: u32 = "120";
        /// Addresses and networks that may send and consume. Unset: everyone.
        "clientAllowList" [OURS] client_allow_list: AllowList = "";
        /// Those that may send admin requests. Unset: as `clientAllowList`.
        "adminAllowList" [OURS] admin_allow_list: AllowList = "";
        /// Those that may copy the log and metadata. Unset: as `adminAllowList`.
        "replicationAllowList" [OURS] replication_allow_list: AllowList = "";
        /// Proxies that may name their clients with the PROXY protocol, and ask for `/master`.
        /// Unset: none.
        "proxyAllowList" [OURS] proxy_allow_list: AllowList = "";
        /// Check requests against [accounts](security.md).
        "aclEnable" [OURS SHARED] has_accounts: bool = "false";
        /// Refuse nobody, and only report who would be refused.
        "aclReportOnly" [OURS LIVE SHARED] only_reports_refusals: bool = "false";
        /// The accounts, beside those in the folder `acl` next to this file. Default:
        /// `conf/plain_acl.yml` under `ROCKETMQ_HOME`.
        "aclFile" [OURS DETECTED] account_file: Option<PathBuf> = "";
        /// A file with the secret by which the cluster's servers know each other.
        "clusterSecretFile" [OURS] cluster_secret_file: Option<PathBuf> = "";
        /// Without `namesrvAddr`, ask the address server that the Java option
        /// `-Drocketmq.namesrv.domain` names.
        "fetchNamesrvAddrByAddressServer" [IMPORTANT] use_address_server: bool = "false";

        /// The most queues that an auto-created topic gets.
        "defaultTopicQueueNums" [SHARED] template_queues: Bounded<1, 16_384> = "8";
        /// Create a topic on its first send.
        "autoCreateTopicEnable" [IMPORTANT LIVE SHARED] auto_create_topics: bool = "true";
        /// Create a consumer group on first use.
        "autoCreateSubscriptionGroup" [IMPORTANT LIVE SHARED] auto_create_groups: bool = "true";
        /// The topic named after the cluster is usable.
        "clusterTopicEnable" [] cluster_topic: bool = "true";
        /// The topic named after the broker is usable.
        "brokerTopicEnable" [] broker_topic: bool = "true";
        /// Provide the topic that later clients write their traces to.
        "traceTopicEnable" [OURS] has_trace_topic: bool = "false";
        /// That topic's name.
        "msgTraceTopicName" [OURS] trace_topic: String = "RMQ_SYS_TRACE_TOPIC";
        /// Have clients trace this broker's messages, if they are set up to. Unset: as
        /// `traceTopicEnable`.
        "traceOn" [OURS LIVE SHARED] trace_on: Option<bool> = "";
        /// The region that traces name.
        "regionId" [OURS] region: String = "DefaultRegion";
        /// The largest record, in bytes, that a send may make.
        "maxMessageSize" [LIVE SHARED] max_message_bytes: Bounded<128, INT_MAX> = "524288";
        /// Delays from level 1, each a number with `s`, `m`, `h` or `d`.
        "messageDelayLevel" [SHARED] delay_levels: DelayLevels =
            "1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h";
        /// Take [timed messages](timers.md). Those that wait are delivered in either case.
        "timerWheelEnable" [OURS LIVE SHARED] takes_timers: bool = "true";
        /// How many seconds ahead a message may be timed. A year is 31622400.
        "timerMaxDelaySec" [OURS LIVE SHARED] max_timer_seconds: u32 = "259200";
        /// Let producers recall timed messages.
        "recallMessageEnable" [OURS LIVE SHARED] allows_recall: bool = "false";
        /// Keep a copy of each [reply](replies.md) in the cluster's reply topic.
        "storeReplyMessageEnable" [OURS LIVE SHARED] stores_replies: bool = "true";
        /// Refuse transactional sends.
        "rejectTransactionMessage" [IMPORTANT LIVE SHARED] reject_transactions: bool = "false";
        /// Ask producers about undecided transactions.
        "transactionCheckEnable" [OURS LIVE SHARED] check_transactions: bool = "true";
        /// Milliseconds before the first check.
        "transactionTimeOut" [OURS LIVE SHARED] first_check_after: Duration = "6000";
        /// Milliseconds between checks.
        "transactionCheckInterval" [OURS LIVE SHARED] check_interval: Duration = "10000";
        /// Checks before a transaction is left to an operator.
        "transactionCheckMax" [OURS LIVE SHARED] max_checks: u32 = "4320";

        /// Let consumers [filter by SQL92](filters.md#sql92).
        "enablePropertyFilter" [OURS LIVE SHARED] has_sql_filters: bool = "false";
        /// Above 0, the broker runs [filter classes](filters.md#filter-classes) itself.
        "filterServerNums" [LIVE SHARED] filter_servers: u32 = "0";
        /// Whether a 5.x consumer that leaves the choice to the broker pulls or [pops](pop.md), unless its group has a mode of its own.
        "defaultMessageRequestMode" [OURS LIVE SHARED] default_consume_mode: ConsumeMode = "PULL";
        /// Hold an empty pull as long as the client asks.
        "longPollingEnable" [LIVE SHARED] long_polling: bool = "true";
        /// Milliseconds to hold it otherwise.
        "shortPollingTimeMills" [LIVE SHARED] short_polling_time: Duration = "1000";
        /// Tell a group when its members change.
        "notifyConsumerIdsChangedEnable" [LIVE SHARED] notify_members: bool = "true";
        /// A slave may answer "offset moved".
        "offsetCheckInSlave" [LIVE SHARED] slave_checks_offsets: bool = "false";
        /// Bytes in a pull reply. One message always goes.
        "maxTransferBytesOnMessageInMemory" [IMPORTANT LIVE SHARED] pull_bytes: u32 = "262144";
        /// Messages in a pull reply.
        "maxTransferCountOnMessageInMemory" [IMPORTANT LIVE SHARED] pull_messages: u32 = "32";
        /// Bytes in a reply of old messages, or of any that come from disk.
        "maxTransferBytesOnMessageInDisk" [IMPORTANT LIVE SHARED] old_pull_bytes: u32 = "65536";
        /// Messages in a reply of old messages.
        "maxTransferCountOnMessageInDisk" [IMPORTANT LIVE SHARED] old_pull_messages: u32 = "8";
        /// A message is old when it lies this percentage of the memory behind the log's end. In a
        /// container, that is the container's memory.
        "accessMessageInMemoryMaxRatio" [IMPORTANT LIVE] old_after_percent: u32 = "40";
        /// Below 100, backlogs are not read ahead, and while messages arrive, reading them from disk
        /// may take only this percentage of the cores' time. So that consumers can catch up, each
        /// byte that arrives allows four more to be read.
        "coldReadCpuPercent" [OURS LIVE] cold_read_cpu_percent: Bounded<1, 100> = "100";
        /// Results of a lookup by key.
        "maxMsgsNumBatch" [LIVE SHARED] key_results: u32 = "64";
        /// Milliseconds between saves of consumer offsets.
        "flushConsumerOffsetInterval" [] offset_save_interval: Duration = "5000";
        /// Milliseconds between saves of delay progress.
        "flushDelayOffsetInterval" [] delay_save_interval: Duration = "10000";

        /// Everything but the log. Default: `~/store`.
        "storePathRootDir" [IMPORTANT DETECTED] root: PathBuf = in_home("store");
        /// The log. It does not follow the root. Default: `~/store/commitlog`.
        "storePathCommitLog" [IMPORTANT DETECTED] log_folder: PathBuf = in_home("store/commitlog");
        /// Take over a 4.x or 5.x store although its timers and open transactions are then lost.
        "abandonWaitingMessages" [OURS] abandons_waiting_messages: bool = "false";
        /// A log file's length. It must match the store.
        "mapedFileSizeCommitLog" [] log_file_bytes: Bounded<256, INT_MAX> = "1073741824";
        /// A queue file's length, rounded up to a multiple of 20. It must match the store.
        "mapedFileSizeConsumeQueue" [] queue_file_bytes: Bounded<1, INT_MAX> = "6000000";
        /// Build the key index.
        "messageIndexEnable" [IMPORTANT] index_enabled: bool = "true";
        /// Slots of an index file. It must match the store.
        "maxHashSlotNum" [] index_slots: Bounded<1, 500_000_000> = "5000000";
        /// Entries of an index file. It must match the store.
        "maxIndexNum" [] index_entries: Bounded<2, 100_000_000> = "20000000";
        /// `ASYNC_FLUSH` or `SYNC_FLUSH`.
        "flushDiskType" [IMPORTANT SHARED] flush: FlushType = "ASYNC_FLUSH";
        /// Milliseconds that a send waits for the disk and the slave.
        "syncFlushTimeout" [LIVE SHARED] durability_timeout: Duration = "5000";
        /// The most milliseconds between syncs of the log.
        "flushIntervalCommitLog" [IMPORTANT LIVE] sync_interval: Duration = "1000";
        /// Sync on that timer only.
        "flushCommitLogTimed" [IMPORTANT LIVE] sync_on_timer_only: bool = "false";
        /// Otherwise this many unsynced 4 KiB pages start a sync, at most every 50 ms.
        "flushCommitLogLeastPages" [LIVE] sync_early_pages: u32 = "4";
        /// Milliseconds between writes of the queues.
        "flushIntervalConsumeQueue" [LIVE] drain_interval: Duration = "1000";
        /// Hours to keep a log file, consumed or not.
        "fileReservedTime" [IMPORTANT LIVE SHARED] keep_hours: u32 = "72";
        /// Local hours at which expired files go, joined by `;`.
        "deleteWhen" [IMPORTANT LIVE SHARED] delete_hours: Hours = "04";
        /// Milliseconds between retention passes.
        "cleanResourceInterval" [] retention_interval: Duration = "10000";
        /// Above this percentage of the volume, expired files go at any hour. From 10 to 95.
        "diskMaxUsedSpaceRatio" [LIVE] expire_percent: u32 = "75";
        /// Delete unexpired files when the volume is nearly full.
        "cleanFileForciblyEnable" [IMPORTANT LIVE] delete_forcibly: bool = "true";
        /// The percentage for that. Default: 85, or the Java option
        /// `-Drocketmq.broker.diskSpaceCleanForciblyRatio`.
        "diskSpaceCleanForciblyRatio" [OURS DETECTED] force_percent: Bounded<1, 100> =
            percent("diskSpaceCleanForciblyRatio", 85);
        /// Above this percentage sends are refused. Default: 90, or the `-D` option of this name
        /// likewise.
        "diskSpaceWarningLevelRatio" [OURS LIVE DETECTED] refuse_percent: Bounded<1, 100> =
            percent("diskSpaceWarningLevelRatio", 90);

        /// A fixed `host:port` to copy the log from, in place of the one that name servers give.
        "haMasterAddress" [IMPORTANT] fixed_master: Option<String> = "";
        /// Milliseconds between a slave's reports. A master's heartbeats are 2 s further apart, as
        /// Java slaves need.
        "haSendHeartbeatInterval" [LIVE] replication_heartbeat: Duration = "5000";
        /// Milliseconds of silence that end a replication connection.
        "haHousekeepingInterval" [LIVE] replication_timeout: Duration = "20000";
        /// Bytes in a replication frame.
        "haTransferBatchSize" [LIVE] replication_frame_bytes: Bounded<1, 4_000_000> = "32768";
        /// A slave that lags this many bytes counts as absent.
        "haSlaveFallbehindMax" [LIVE] max_slave_lag: u32 = "268435456";

        /// Serve `/healthz`, `/readyz` and `/metrics` on this port, to those who may send admin
        /// requests. Standalone: 5557.
        "metricsPromExporterPort" [OURS] metrics_port: Option<u16> = "";
        /// `ERROR`, `WARN`, `INFO`, or `DEBUG`, which adds every connection and refused request.
        "logLevel" [OURS LIVE] log_level: LogLevel = "INFO";
        /// `TEXT` or `JSON`.
        "logFormat" [OURS] log_format: LogFormat = "TEXT";
        /// Where `broker.log` goes, beside stderr. Default: `~/logs/rocketmqlogs` when started from
        /// `bin/`, else nowhere.
        "logDirectory" [OURS DETECTED] log_directory: Option<PathBuf> = default_log_directory();
        "rocketmqHome" [IGNORED] home: String = std::env::var("ROCKETMQ_HOME").unwrap_or_default();
        "messageIndexSafe" [IMPORTANT IGNORED] index_safe: String = "false";
        "checkCRCOnRecover" [IGNORED] check_crc: String = "true";
        "flushConsumerOffsetHistoryInterval" [IGNORED] offset_history_interval: String = "60000";
        "flushConsumeQueueLeastPages" [IGNORED] queue_least_pages: String = "2";
        "flushCommitLogThoroughInterval" [IGNORED] log_thorough_interval: String = "10000";
        "flushConsumeQueueThoroughInterval" [IGNORED] queue_thorough_interval: String = "60000";
        "deleteCommitLogFilesInterval" [IGNORED] log_delete_pause: String = "100";
        "deleteConsumeQueueFilesInterval" [IGNORED] queue_delete_pause: String = "100";
        "destroyMapedFileIntervalForcibly" [IGNORED] unmap_grace: String = "120000";
        "redeleteHangedFileInterval" [IGNORED] redelete_interval: String = "120000";
        "putMsgIndexHightWater" [IGNORED] index_high_water: String = "600000";
        "sendMessageThreadPoolNums" [IGNORED] send_threads: String = "16";
        "pullMessageThreadPoolNums" [IGNORED] pull_threads: String = "16";
        "adminBrokerThreadPoolNums" [IGNORED] admin_threads: String = "16";
        "clientManageThreadPoolNums" [IGNORED] client_threads: String = "16";
        "sendThreadPoolQueueCapacity" [IGNORED] send_backlog: u32 = "100000";
        "pullThreadPoolQueueCapacity" [IGNORED] pull_backlog: u32 = "100000";
        "serverWorkerThreads" [IGNORED] server_workers: String = "8";
        "serverCallbackExecutorThreads" [IGNORED] server_callbacks: String = "0";
        "serverSelectorThreads" [IGNORED] server_selectors: String = "3";
        "serverOnewaySemaphoreValue" [IGNORED] server_one_way: String = "256";
        "serverAsyncSemaphoreValue" [IGNORED] server_async: String = "64";
        "serverSocketSndBufSize" [IGNORED] server_send_buffer: String = "131072";
        "serverSocketRcvBufSize" [IGNORED] server_receive_buffer: String = "131072";
        "serverPooledByteBufAllocatorEnable" [IGNORED] server_pooling: String = "false";
        "clientWorkerThreads" [IGNORED] client_workers: String = "4";
        "clientCallbackExecutorThreads" [IGNORED] client_callbacks: String = "4";
        "clientOnewaySemaphoreValue" [IGNORED] client_one_way: String = "2048";
        "clientAsyncSemaphoreValue" [IGNORED] client_async: String = "2048";
        "connectTimeoutMillis" [IGNORED] connect_timeout: String = "3000";
        "channelNotActiveInterval" [IGNORED] inactive_interval: String = "60000";
        "clientChannelMaxIdleTimeSeconds" [IGNORED] client_idle_seconds: String = "120";
        "clientSocketSndBufSize" [IGNORED] client_send_buffer: String = "131072";
        "clientSocketRcvBufSize" [IGNORED] client_receive_buffer: String = "131072";
        "clientPooledByteBufAllocatorEnable" [IGNORED] client_pooling: String = "false";
    }
}

/// The original takes its disk limits as system properties, written as fractions.
fn percent(name: &str, default: u32) -> String {
    let property = java_property(&format!("rocketmq.broker.{name}"));
    let percent = match property.and_then(|text| text.parse::<f64>().ok()) {
        Some(fraction) => (fraction * 100.0).round() as u32,
        None => default,
    };
    percent.clamp(1, 100).to_string()
}

impl BrokerSettings {
    /// The store gets the real disk and clock, and a supervisor of its own.
    pub fn store_config(&self) -> Config {
        const QUEUE_ENTRY_BYTES: u32 = 20;
        Config {
            root: self.root.clone(),
            log_folder: self.log_folder.clone(),
            log_file_bytes: self.log_file_bytes.0.into(),
            queue_file_entries: self.queue_file_bytes.0.div_ceil(QUEUE_ENTRY_BYTES).into(),
            index_slots: self.index_slots.0,
            index_entries: self.index_entries.0,
            index_enabled: self.index_enabled,
            flush: match self.flush {
                FlushType::Sync => FlushPolicy::BeforeVisible,
                FlushType::Async => FlushPolicy::Background,
            },
            is_replica: self.role == BrokerRole::Slave || self.has_failover,
            abandons_waiting_messages: self.abandons_waiting_messages,
            delay_levels: self.delay_levels.delays.clone(),
            disk: Default::default(),
            clock: Default::default(),
            supervisor: Default::default(),
        }
    }

    pub(crate) fn store_tuning(&self) -> Tuning {
        const PAGE_BYTES: u64 = 4096;
        let ratio = |percent: u32| f64::from(percent) / 100.0;
        let sync_early_bytes = u64::from(self.sync_early_pages) * PAGE_BYTES;
        Tuning {
            sync_interval: self.sync_interval,
            sync_early_bytes: (!self.sync_on_timer_only).then_some(sync_early_bytes),
            drain_interval: self.drain_interval,
            reads_ahead: !self.paces_cold_reads(),
            retention_interval: self.retention_interval,
            keep_for: Duration::from_hours(self.keep_hours.into()),
            delete_hours: self.delete_hours.0.clone(),
            expire_ratio: ratio(self.expire_percent),
            force_ratio: self.delete_forcibly.then(|| ratio(self.force_percent.0)),
            refuse_ratio: ratio(self.refuse_percent.0),
        }
    }

    pub(crate) fn paces_cold_reads(&self) -> bool {
        self.cold_read_cpu_percent.0 < 100
    }

    #[inline]
    pub fn is_traced(&self) -> bool {
        self.trace_on.unwrap_or(self.has_trace_topic)
    }

    /// What `brokerPermission` allows.
    #[inline]
    pub fn permitted(&self) -> Permission {
        Permission::from(self.permission.0 as i32)
    }

    /// A message is old when it lies this far behind the log's end.
    #[inline]
    pub(crate) fn old_after_bytes(&self) -> u64 {
        (memory_bytes() / 100).saturating_mul(self.old_after_percent.into())
    }

    pub fn allow_lists(&self) -> AllowLists {
        AllowLists {
            clients: self.client_allow_list.clone(),
            admins: self.admin_allow_list.clone(),
            replicas: self.replication_allow_list.clone(),
            proxies: self.proxy_allow_list.clone(),
        }
    }

    /// There are none while accounts are off.
    pub fn gate_options(&self) -> Option<GateOptions> {
        self.has_accounts.then(|| GateOptions {
            files: AccountFiles::at(self.account_file.as_deref()),
            is_report_only: self.only_reports_refusals,
            replicas: self.replication_allow_list.clone(),
        })
    }

    pub fn cluster_secret(&self) -> io::Result<Option<ClusterSecret>> {
        let file = self.cluster_secret_file.as_deref();
        file.map(ClusterSecret::read).transpose()
    }

    /// The address that clients are told.
    pub fn address(&self) -> String {
        format!("{}:{}", self.client_host.0, self.port)
    }

    /// Where this broker serves gRPC, whatever `grpcAddress` says.
    pub fn own_grpc_address(&self) -> Option<String> {
        Some(format!("{}:{}", self.client_host.0, self.grpc_port?))
    }

    /// The address for gRPC that clients are told.
    pub fn advertised_grpc_address(&self) -> Option<String> {
        let own = self.own_grpc_address()?;
        Some(self.grpc_address.clone().map_or(own, |address| address.0))
    }

    /// The address that followers are told.
    pub fn replication_address(&self) -> String {
        format!("{}:{}", self.replication_host.0, self.replication_port)
    }
}
