//! A name server and a broker in one process.

use std::io;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use retrorocket_broker::{BrokerSettings, RunningBroker};
use retrorocket_namesrv::{NameServer, NameServerSettings};
use retrorocket_remoting::net::NoRequests;
use retrorocket_service::settings::{Host, NameServers};
use retrorocket_store::SIDE_FOLDER;

pub struct Standalone {
    pub name_server: NameServer,
    pub broker: RunningBroker,
}

impl Standalone {
    /// On loopback, with all data under `root`.
    pub fn default_settings(root: &Path) -> BrokerSettings {
        let loopback = Host(Ipv4Addr::LOCALHOST.to_string());
        BrokerSettings {
            name_servers: NameServers(vec!["127.0.0.1:9876".into()]),
            client_host: loopback.clone(),
            replication_host: loopback,
            bind_address: Some(Ipv4Addr::LOCALHOST.into()),
            name: "broker-a".into(),
            root: root.into(),
            log_folder: root.join("commitlog"),
            ..BrokerSettings::default()
        }
    }

    /// The name server listens on the port of the first `namesrvAddr`, and shares the broker's address and lists.
    pub async fn start(mut settings: BrokerSettings, file: Option<PathBuf>) -> io::Result<Self> {
        if settings.has_failover {
            return Err(io::Error::other(
                "enableControllerMode needs several brokers; run `namesrv` and `broker` apart",
            ));
        }
        let port = settings
            .name_servers
            .0
            .first()
            .and_then(|address| address.rsplit_once(':')?.1.parse().ok());
        let name_server = NameServer::start(
            NameServerSettings {
                port: port.unwrap_or(9876),
                kv_path: settings.root.join(SIDE_FOLDER).join("kvConfig.json"),
                bind_address: settings.bind_address,
                client_allow_list: settings.client_allow_list.clone(),
                admin_allow_list: settings.admin_allow_list.clone(),
                replication_allow_list: settings.replication_allow_list.clone(),
                ..NameServerSettings::default()
            },
            |_| Box::new(NoRequests),
        )?;
        let others = settings.name_servers.0.iter().skip(1).cloned();
        settings.name_servers.0 = [local_address(&name_server)]
            .into_iter()
            .chain(others)
            .collect();
        match RunningBroker::start(settings, file).await {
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

    pub fn name_server(&self) -> String {
        local_address(&self.name_server)
    }

    pub async fn stop(self) -> io::Result<()> {
        let stopped = self.broker.stop().await;
        self.name_server.stop().await;
        stopped
    }
}

fn local_address(name_server: &NameServer) -> String {
    let address = name_server.address();
    if address.ip().is_unspecified() {
        format!("127.0.0.1:{}", address.port())
    } else {
        address.to_string()
    }
}
