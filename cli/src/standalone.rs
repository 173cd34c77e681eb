//! A name server and a broker in one process.

use std::io;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use retrorocket_broker::{BrokerSettings, Environment, RunningBroker};
use retrorocket_namesrv::{NameServer, NameServerSettings};
use retrorocket_remoting::net::NoRequests;
use retrorocket_service::cluster_secret::ClusterSecret;
use retrorocket_service::settings::{Host, NameServers};
use retrorocket_service::tasks::Failure;
use retrorocket_store::SIDE_FOLDER;

const DEFAULT_NAME_SERVER_PORT: u16 = 9876;

pub struct Standalone {
    pub name_server: NameServer,
    pub broker: RunningBroker,
}

impl Standalone {
    /// Settings that listen on loopback and keep all data under `root`.
    pub fn default_settings(root: &Path) -> BrokerSettings {
        let loopback = Host(Ipv4Addr::LOCALHOST.to_string());
        BrokerSettings {
            name_servers: NameServers(vec![format!("127.0.0.1:{DEFAULT_NAME_SERVER_PORT}")]),
            client_host: loopback.clone(),
            replication_host: loopback,
            bind_address: Some(Ipv4Addr::LOCALHOST.into()),
            name: "broker-a".into(),
            root: root.into(),
            log_folder: root.join("commitlog"),
            ..BrokerSettings::default()
        }
    }

    /// Starts both servers. The name server takes the place of the first `namesrvAddr`.
    pub async fn start(
        mut environment: Environment,
        mut settings: BrokerSettings,
        file: Option<PathBuf>,
    ) -> io::Result<Self> {
        if settings.has_failover {
            return Err(io::Error::other(
                "enableControllerMode needs several brokers; run `namesrv` and `broker` apart",
            ));
        }
        if settings.has_accounts && environment.network.cluster_secret().is_none() {
            // The broker has only its own name server to prove itself to.
            environment.network = environment.network.in_cluster(ClusterSecret::random()?);
        }
        let name_server = NameServer::start(
            &environment.network,
            name_server_settings(&settings),
            Box::new(|_| Box::new(NoRequests)),
        )?;

        let mut addresses = vec![local_address(&name_server)];
        addresses.extend(settings.name_servers.0.into_iter().skip(1));
        settings.name_servers = NameServers(addresses);

        match RunningBroker::start_in(environment, settings, file).await {
            Ok(broker) => Ok(Self {
                name_server,
                broker,
            }),
            Err(error) => {
                name_server.stop().await;
                Err(error)
            }
        }
    }

    /// The `host:port` at which clients on this host reach the name server.
    pub fn name_server_address(&self) -> String {
        local_address(&self.name_server)
    }

    /// Resolves if either server cannot go on.
    pub async fn failure(&self) -> Failure {
        tokio::select! {
            failure = self.broker.failure() => failure,
            failure = self.name_server.failure() => failure,
        }
    }

    pub async fn stop(self) -> io::Result<()> {
        let stopped = self.broker.stop().await;
        self.name_server.stop().await;
        stopped
    }
}

/// The name server shares the broker's bind address, allow lists, files of accounts and store folder.
fn name_server_settings(broker: &BrokerSettings) -> NameServerSettings {
    NameServerSettings {
        port: first_port(&broker.name_servers).unwrap_or(DEFAULT_NAME_SERVER_PORT),
        kv_path: broker.root.join(SIDE_FOLDER).join("kvConfig.json"),
        bind_address: broker.bind_address,
        client_allow_list: broker.client_allow_list.clone(),
        admin_allow_list: broker.admin_allow_list.clone(),
        replication_allow_list: broker.replication_allow_list.clone(),
        has_accounts: broker.has_accounts,
        only_reports_refusals: broker.only_reports_refusals,
        account_file: broker.account_file.clone(),
        ..NameServerSettings::default()
    }
}

fn first_port(name_servers: &NameServers) -> Option<u16> {
    let (_host, port) = name_servers.0.first()?.rsplit_once(':')?;
    port.parse().ok()
}

fn local_address(name_server: &NameServer) -> String {
    let address = name_server.address();
    if address.ip().is_unspecified() {
        format!("127.0.0.1:{}", address.port())
    } else {
        address.to_string()
    }
}
