//! The real servers, as the programs of simulated hosts.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use retrorocket_broker::{BrokerSettings, Environment, Monitor, RunningBroker};
use retrorocket_controller::Controller;
use retrorocket_namesrv::{NameServer, NameServerSettings};
use retrorocket_remoting::net::{Network, Peer};
use retrorocket_service::settings::{Settings, file};
use retrorocket_store::{FlushPolicy, Store};
use tokio_util::sync::CancellationToken;

use crate::network::{HostId, address_of};

pub(crate) const REPLICAS: [HostId; 3] = [1, 2, 3];
pub(crate) const CONTROLLERS: [HostId; 3] = [4, 5, 6];
pub(crate) const BROKER_NAME: &str = "broker-a";
pub(crate) const FIRST_MAX_MESSAGE_SIZE: u32 = 10_000;

pub(crate) fn replica_address(host: HostId) -> SocketAddr {
    address_of(host, 10911)
}

pub(crate) fn controller_address(host: HostId) -> SocketAddr {
    address_of(host, 9876)
}

/// What the simulation may look at, or do, from outside a running broker.
#[derive(Clone)]
pub(crate) struct Inside {
    pub(crate) store: Arc<Store>,
    pub(crate) monitor: Monitor,
}

pub(crate) fn broker_settings(host: HostId, root: &Path, flush: FlushPolicy) -> BrokerSettings {
    let name_servers = CONTROLLERS
        .map(|host| controller_address(host).to_string())
        .join(";");
    let ip = replica_address(host).ip();
    let flush = match flush {
        FlushPolicy::Background => "ASYNC_FLUSH",
        FlushPolicy::BeforeVisible => "SYNC_FLUSH",
    };
    let root = root.display();
    let text = format!(
        "enableControllerMode=true\nbrokerName={BROKER_NAME}\nnamesrvAddr={name_servers}\n\
         brokerIP1={ip}\nbrokerIP2={ip}\nstorePathRootDir={root}\nflushDiskType={flush}\n\
         storePathCommitLog={root}/commitlog\nmapedFileSizeCommitLog=8192\n\
         mapedFileSizeConsumeQueue=400\nmaxHashSlotNum=16\nmaxIndexNum=64\n\
         messageDelayLevel=1s 3s\nmaxMessageSize={FIRST_MAX_MESSAGE_SIZE}\n\
         autoCreateTopicEnable=false\nrecallMessageEnable=true\ndiskSpaceWarningLevelRatio=100\n"
    );
    let mut settings = BrokerSettings::default();
    settings
        .resolve(&file::parse(text.as_bytes()).unwrap())
        .unwrap();
    settings
}

pub(crate) async fn run_broker(
    environment: Environment,
    settings: BrokerSettings,
    inside: Arc<Mutex<Option<Inside>>>,
    stop: CancellationToken,
) -> Result<(), String> {
    let started = RunningBroker::start_in(environment, settings, None).await;
    let broker = started.map_err(|error| format!("cannot start: {error}"))?;
    let store = broker.store().clone();
    *inside.lock() = Some(Inside {
        store: store.clone(),
        monitor: broker.monitor(),
    });
    let upkeep = tokio::spawn(keep_up(store));
    tokio::select! {
        failure = broker.failure() => return Err(failure.to_string()),
        () = stop.cancelled() => {}
    }
    let stopped = broker.stop().await;
    upkeep.abort();
    stopped.map_err(|error| format!("cannot stop: {error}"))
}

/// Does the work of the store's threads, at random moments.
async fn keep_up(store: Arc<Store>) {
    let syncs_often = store.config().flush == FlushPolicy::BeforeVisible;
    loop {
        tokio::time::sleep(Duration::from_millis(if syncs_often { 20 } else { 100 })).await;
        // A failure that matters reaches the broker's supervisor.
        _ = match fastrand::u8(..100) {
            0..=1 => store.checkpoint(),
            2..=9 => store.drain(),
            10..=19 => store.sync(),
            _ if syncs_often => store.sync(),
            _ => Ok(()),
        };
    }
}

pub(crate) async fn run_controller(
    host: HostId,
    folder: PathBuf,
    network: Network,
    stop: CancellationToken,
) -> Result<(), String> {
    let peers = CONTROLLERS
        .map(|host| format!("n{host}-{}", controller_address(host)))
        .join(";");
    let text = format!(
        "enableControllerInNamesrv=true\ncontrollerDLegerPeers={peers}\n\
         controllerDLegerSelfId=n{host}\nkvConfigPath={}/kv.json\n",
        folder.display()
    );
    let mut settings = NameServerSettings::default();
    settings
        .apply(&file::parse(text.as_bytes()).unwrap())
        .unwrap();
    let peers = &settings.controller_peers.0;
    let started =
        Controller::start(network.clone(), &folder, &settings.controller_name, peers).await;
    let controller = started.map_err(|error| format!("cannot start: {error}"))?;
    let shared = controller.clone();
    let open_session = move |peer: &Peer| shared.session(peer);
    let server = NameServer::start(&network, settings, Box::new(open_session)).unwrap();
    tokio::select! {
        failure = controller.failure() => return Err(failure.to_string()),
        failure = server.failure() => return Err(failure.to_string()),
        () = stop.cancelled() => {}
    }
    controller.stop().await;
    server.stop().await;
    Ok(())
}
