//! The name server's settings.

use std::net::IpAddr;
use std::path::PathBuf;

use retrorocket_remoting::settings;
use retrorocket_remoting::settings::{AllowList, LogFormat, LogLevel, default_log_directory, in_home};

settings! {
    NameServerSettings {
        /// The key-value table's file. Default: `~/namesrv/kvConfig.json`.
        "kvConfigPath" [DETECTED] kv_path: PathBuf = in_home("namesrv/kvConfig.json");
        /// The port to serve on.
        "listenPort" [] port: u16 = "9876";
        /// Close a connection that has been idle this long; 0 for never.
        "serverChannelMaxIdleTimeSeconds" [] idle_seconds: u32 = "120";
        /// Listen on this address only.
        "bindAddress" [OURS] bind_address: Option<IpAddr> = "";
        /// Further connections are closed at once.
        "maxConnections" [OURS] max_connections: u32 = "50000";
        /// Addresses and networks that may look up routes. Unset: everyone.
        "clientAllowList" [OURS] client_allow_list: AllowList = "";
        /// Those that may list and change things. Unset: as `clientAllowList`.
        "adminAllowList" [OURS] admin_allow_list: AllowList = "";
        /// Those that may register as brokers. Unset: as `adminAllowList`.
        "replicationAllowList" [OURS] replication_allow_list: AllowList = "";
        /// Serve `/healthz`, `/readyz` and `/metrics` on this port, to those who may send admin requests.
        "metricsPromExporterPort" [OURS] metrics_port: Option<u16> = "";
        /// `ERROR`, `WARN` or `INFO`.
        "logLevel" [OURS] log_level: LogLevel = "INFO";
        /// `TEXT` or `JSON`.
        "logFormat" [OURS] log_format: LogFormat = "TEXT";
        /// Where `namesrv.log` goes, beside stderr. Default: `~/logs/rocketmqlogs` when started from `bin/`, else nowhere.
        "logDirectory" [OURS DETECTED] log_directory: Option<PathBuf> = default_log_directory();
        "rocketmqHome" [IGNORED] home: String = std::env::var("ROCKETMQ_HOME").unwrap_or_default();
        "serverWorkerThreads" [IGNORED] worker_threads: String = "8";
        "serverCallbackExecutorThreads" [IGNORED] callback_threads: String = "0";
        "serverSelectorThreads" [IGNORED] selector_threads: String = "3";
        "serverOnewaySemaphoreValue" [IGNORED] one_way_semaphore: String = "256";
        "serverAsyncSemaphoreValue" [IGNORED] async_semaphore: String = "64";
        "serverSocketSndBufSize" [IGNORED] send_buffer: String = "2048";
        "serverSocketRcvBufSize" [IGNORED] receive_buffer: String = "1024";
        "serverPooledByteBufAllocatorEnable" [IGNORED] pooled_buffers: String = "false";
    }
}

impl NameServerSettings {
    pub fn allow_lists(&self) -> [&AllowList; 3] {
        [&self.client_allow_list, &self.admin_allow_list, &self.replication_allow_list]
    }
}
