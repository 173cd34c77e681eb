//! The name server's settings.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use retrorocket_service::access::{AllowList, AllowLists};
use retrorocket_service::accounts::{AccountFiles, GateOptions};
use retrorocket_service::files::folder_of;
use retrorocket_service::settings;
use retrorocket_service::settings::file::Line;
use retrorocket_service::settings::{
    Diagnostic, LogFormat, LogLevel, NameServers, SettingValue, default_log_directory,
    first_releases_place, in_home, stays_in_place,
};

settings! {
    NameServerSettings {
        /// The key-value table's file. Default: `~/namesrv/kvConfig.json`.
        "kvConfigPath" [DETECTED] kv_path: PathBuf = in_home("namesrv/kvConfig.json");
        /// The port to serve on.
        "listenPort" [] port: u16 = "9876";
        /// Close a connection that has been idle this long; 0 for never. With several controllers,
        /// an application's is closed within 2 s unless this is 0.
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
        /// Take changes only from an admin [account](security.md), and registrations only from
        /// servers that know the cluster's secret or are in `replicationAllowList`.
        "aclEnable" [OURS] has_accounts: bool = "false";
        /// Refuse nobody, and only report who would be refused.
        "aclReportOnly" [OURS] only_reports_refusals: bool = "false";
        /// With `aclEnable`, routes and lists need an account too.
        "aclClosesRoutes" [OURS] closes_routes: bool = "false";
        /// The accounts, beside those in the folder `acl` next to this file. Default:
        /// `conf/plain_acl.yml` under `ROCKETMQ_HOME`.
        "aclFile" [OURS DETECTED] account_file: Option<PathBuf> = "";
        /// A file with the secret by which the cluster's servers know each other.
        "clusterSecretFile" [OURS] cluster_secret_file: Option<PathBuf> = "";
        /// Run a [failover](failover.md) controller.
        "enableControllerInNamesrv" [OURS] has_controller: bool = "false";
        /// Every name server with a controller, as `n0-host:port;n1-host:port`, by its
        /// `listenPort`. Unset: only this one.
        "controllerDLegerPeers" [OURS] controller_peers: ControllerPeers = "";
        /// This one's name in that list.
        "controllerDLegerSelfId" [OURS] controller_name: String = "";
        /// The controller's folder. Default: `controller`, beside `kvConfigPath`.
        "controllerStorePath" [OURS DETECTED] controller_folder: Option<PathBuf> = "";
        /// Serve `/healthz`, `/readyz` and `/metrics` on this port, to those who may send admin
        /// requests.
        "metricsPromExporterPort" [OURS] metrics_port: Option<u16> = "";
        /// `ERROR`, `WARN`, `INFO`, or `DEBUG`, which adds every connection and refused request.
        "logLevel" [OURS] log_level: LogLevel = "INFO";
        /// `TEXT` or `JSON`.
        "logFormat" [OURS] log_format: LogFormat = "TEXT";
        /// Where `namesrv.log` goes, beside stderr. Default: `~/logs/rocketmqlogs` when started
        /// from `bin/`, else nowhere.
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

/// Addresses by name.
#[derive(Clone, Debug)]
pub struct ControllerPeers(pub BTreeMap<String, String>);

/// Splits `name-host:port`.
fn parse_peer(text: &str) -> Option<(&str, String)> {
    let (name, address) = text.split_once('-')?;
    let NameServers(mut addresses) = NameServers::parse(address).ok()?;
    Some((name, addresses.pop()?))
}

impl SettingValue for ControllerPeers {
    fn parse(text: &str) -> Result<Self, String> {
        const EXPECTED: &str = "a list like n0-10.0.0.1:9876;n1-10.0.0.2:9876, with each name once";
        let mut peers = BTreeMap::new();
        for item in text
            .split(';')
            .map(str::trim)
            .filter(|item| !item.is_empty())
        {
            let (name, address) = parse_peer(item).ok_or(EXPECTED)?;
            if peers.insert(name.into(), address).is_some() {
                return Err(EXPECTED.into());
            }
        }
        Ok(Self(peers))
    }

    fn show(&self) -> String {
        let items: Vec<String> = self
            .0
            .iter()
            .map(|(name, address)| format!("{name}-{address}"))
            .collect();
        items.join(";")
    }
}

impl NameServerSettings {
    /// The first release took `-Duser.home` only from `JAVA_OPT`, and what it stored must stay in use.
    pub fn keep_first_releases_place(&mut self, lines: &[Line]) -> Option<Diagnostic> {
        const KEY: &str = "kvConfigPath";
        let former = first_releases_place(&self.kv_path)?;
        let has_data = |path: &Path| path.exists() || folder_of(path).join("controller").is_dir();
        if !has_data(&former) || has_data(&self.kv_path) || lines.iter().any(|line| line.key == KEY)
        {
            return None;
        }
        let warning = stays_in_place(KEY, &former, &self.kv_path);
        self.kv_path = former;
        Some(warning)
    }

    /// Checks the settings against each other, and fills in the controller's defaults.
    pub fn resolve(&mut self) -> Result<(), Diagnostic> {
        self.check_accounts()?;
        self.controller_folder
            .get_or_insert(folder_of(&self.kv_path).join("controller"));
        if !self.has_controller {
            return Ok(());
        }
        let ControllerPeers(peers) = &mut self.controller_peers;
        if peers.is_empty() {
            self.controller_name = "n0".into();
            peers.insert("n0".into(), format!("127.0.0.1:{}", self.port));
        }
        if !peers.contains_key(&self.controller_name) {
            return Err(Diagnostic::new(
                "controllerDLegerSelfId",
                "it must be one of the names in controllerDLegerPeers",
            ));
        }
        Ok(())
    }

    fn check_accounts(&self) -> Result<(), Diagnostic> {
        if self.closes_routes && !self.has_accounts {
            return Err(Diagnostic::new("aclClosesRoutes", "it needs aclEnable"));
        }
        let needs_secret = self.has_controller || self.replication_allow_list.is_unset();
        if self.has_accounts && needs_secret && self.cluster_secret_file.is_none() {
            let text = "with aclEnable, brokers and controllers need it in order to be known";
            return Err(Diagnostic::new("clusterSecretFile", text));
        }
        Ok(())
    }

    /// There are none while accounts are off.
    pub fn gate_options(&self) -> Option<GateOptions> {
        self.has_accounts.then(|| GateOptions {
            files: AccountFiles::at(self.account_file.as_deref()),
            is_report_only: self.only_reports_refusals,
            replicas: self.replication_allow_list.clone(),
        })
    }

    /// A Java client never leaves a name server that has fallen silent, and so would not hear of a
    /// failover. One that is hung up on between its polls connects anew, and passes over a dead
    /// host.
    pub(crate) fn hangs_up_on_applications(&self) -> bool {
        self.has_controller && self.controller_peers.0.len() > 1 && self.idle_seconds > 0
    }

    pub fn allow_lists(&self) -> AllowLists {
        AllowLists {
            clients: self.client_allow_list.clone(),
            admins: self.admin_allow_list.clone(),
            replicas: self.replication_allow_list.clone(),
            proxies: AllowList::default(),
        }
    }
}
