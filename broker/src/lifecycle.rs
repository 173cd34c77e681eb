//! Starting and stopping, and the periodic work in between.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use retrorocket_message::now_millis;
use retrorocket_remoting::bodies::{DataVersion, GroupConfig, TopicConfig};
use retrorocket_remoting::net::{self, Limits, Server};
use retrorocket_service::warn_throttled;
use retrorocket_store::{Config, Store, Upkeep};
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet, block_in_place};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::catalog::Catalog;
use crate::failover::{self, Failover, Identity};
use crate::offsets::Offsets;
use crate::replication::{master, metadata, slave};
use crate::restart::Grace;
use crate::session::Session;
use crate::settings::Role;
use crate::stats::Stats;
use crate::{Broker, BrokerSettings, delay, registration, transactions};

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// Time for the answers to held pulls to arrive, and for requests that were already on their way to be answered.
const LINGER: Duration = Duration::from_millis(250);
const SLAVE_CATCH_UP: Duration = Duration::from_millis(500);

struct Metadata {
    topics: Catalog<TopicConfig>,
    groups: Catalog<GroupConfig>,
    offsets: Offsets,
    delay: delay::Progress,
}

impl Metadata {
    fn load(config: &Config) -> io::Result<Self> {
        Ok(Self {
            topics: Catalog::load(config)?,
            groups: Catalog::load(config)?,
            offsets: Offsets::load(config)?,
            delay: delay::Progress::load(config)?,
        })
    }
}

/// Reads a store's topics, groups and offsets, changing nothing.
pub fn check_metadata(config: &Config) -> io::Result<()> {
    Metadata::load(config).map(drop)
}

/// Writes what only the side folder's journals hold into the files that Java reads.
pub fn settle_metadata(config: &Config) -> io::Result<()> {
    let Metadata { topics, groups, .. } = Metadata::load(config)?;
    topics.save().and(groups.save())
}

pub struct RunningBroker {
    broker: Arc<Broker>,
    server: Server,
    upkeep: Upkeep,
    stop: CancellationToken,
    registration: JoinHandle<()>,
    /// Tasks that end by themselves once `stop` is cancelled.
    workers: JoinSet<()>,
    /// Tasks that are dropped last, so that slaves get the whole log.
    replication: JoinSet<()>,
}

impl RunningBroker {
    /// Returns once the ports are open and each name server has been tried. Needs a multi-threaded runtime.
    ///
    /// `file` is where run-time changes of settings are saved. A `listenPort` of 0 takes any free ports.
    pub async fn start(mut settings: BrokerSettings, file: Option<PathBuf>) -> io::Result<Self> {
        if settings.has_failover && settings.name_servers.0.is_empty() {
            return Err(io::Error::other(
                "enableControllerMode needs the controllers' addresses in namesrvAddr, -n or NAMESRV_ADDR",
            ));
        }
        let host = resolve(&settings.client_host.0).await;
        // Ports and metadata first: a start that is going to fail must leave the store alone.
        let config = settings.store_config();
        check_metadata(&config)?;
        let (main, replication_listener) = listen(&mut settings)?;
        let store = Arc::new(block_in_place(|| Store::open(config))?);
        let broker = Arc::new(block_in_place(|| {
            Broker::open(store.clone(), settings.clone(), file, host)
        })?);
        let upkeep = Upkeep::start(&store)?;

        let idle = Duration::from_secs(settings.idle_seconds.into());
        let files = retrorocket_store::open_file_limit();
        let server = Server::new(Limits {
            connections: settings.max_connections as usize,
            files,
            idle,
        });
        let vip = net::bind(settings.bind_address, settings.port.saturating_sub(2));
        let vip = vip.inspect_err(|error| {
            tracing::warn!("{error}; clients from 3.5.8 to 4.4 need vipChannelEnabled=false")
        });
        for listener in [main].into_iter().chain(vip) {
            let broker = broker.clone();
            server.listen(listener, move |peer| Session::open(&broker, peer));
        }

        let (stop, mut workers, mut replication) =
            (CancellationToken::new(), JoinSet::new(), JoinSet::new());
        replication.spawn(master::serve(broker.clone(), replication_listener));
        workers.spawn(every(
            settings.offset_save_interval,
            broker.clone(),
            stop.clone(),
            |it| it.offsets.save(&it.store),
        ));
        workers.spawn(every(
            settings.delay_save_interval,
            broker.clone(),
            stop.clone(),
            |it| it.delay.save(&it.store),
        ));
        workers.spawn(every(
            SWEEP_INTERVAL,
            broker.clone(),
            stop.clone(),
            Broker::sweep,
        ));
        let first_tries = TaskTracker::new();
        let registration = tokio::spawn(registration::run(
            broker.clone(),
            first_tries.clone(),
            first_tries.token(),
            stop.clone(),
        ));
        first_tries.close();
        first_tries.wait().await;
        if settings.has_failover {
            replication.spawn(failover::role::run(broker.clone(), stop.clone()));
            for address in settings.name_servers.0 {
                replication.spawn(failover::reports::run(broker.clone(), address));
            }
        } else if settings.is_slave() {
            replication.spawn(slave::follow(broker.clone()));
            replication.spawn(metadata::follow(broker.clone()));
        } else {
            workers.spawn(delay::deliver(broker.clone(), stop.clone()));
            workers.spawn(transactions::check_back(broker.clone(), stop.clone()));
        }
        Ok(Self {
            broker,
            server,
            upkeep,
            stop,
            registration,
            workers,
            replication,
        })
    }

    pub fn settings(&self) -> Arc<BrokerSettings> {
        self.broker.settings()
    }

    pub fn monitor(&self) -> crate::Monitor {
        crate::Monitor(self.broker.clone())
    }

    /// Resolves, with the reason, if the store's writes can no longer be trusted.
    pub async fn failure(&self) -> String {
        std::future::poll_fn(|cx| {
            self.broker.store.wake_on_failure(cx.waker());
            self.broker
                .store
                .failure()
                .map_or(Poll::Pending, |reason| Poll::Ready(reason.into()))
        })
        .await
    }

    /// Unregisters, answers what is in flight, and leaves the store as a clean Java broker would.
    pub async fn stop(mut self) -> io::Result<()> {
        let broker = &self.broker;
        failover::before_stop(broker, || self.server.connection_count() > 0).await;
        self.stop.cancel();
        _ = self.registration.await;
        self.server.stop_accepting();
        broker.stopping.store(true, SeqCst);
        broker.holders.lock().values().for_each(Waker::wake_by_ref);
        let clients_saved = block_in_place(|| broker.save_clients());
        if self.server.connection_count() > 0 {
            tokio::time::sleep(LINGER).await;
        }
        self.workers.join_all().await;
        let caught_up = std::future::poll_fn(|cx| {
            broker.replication.on_report.add(cx.waker());
            let lags = broker
                .replication
                .slaves()
                .values()
                .any(|held| *held < broker.store.log_end());
            if lags { Poll::Pending } else { Poll::Ready(()) }
        });
        _ = tokio::time::timeout(SLAVE_CATCH_UP, caught_up).await;
        self.server.close().await;
        broker.deferred_work.close();
        broker.deferred_work.wait().await;
        self.replication.shutdown().await;
        block_in_place(|| {
            drop(self.upkeep);
            let saved = [
                broker.offsets.save(&broker.store),
                broker.delay.save(&broker.store),
                broker.topics.save(),
                broker.groups.save(),
            ];
            broker
                .store
                .close()
                .and(saved.into_iter().collect::<io::Result<()>>())
                .and(clients_saved)?;
            broker
                .failover
                .as_ref()
                .map_or(Ok(()), |failover| failover.identity.close(&broker.store))
        })
    }
}

impl Broker {
    fn open(
        store: Arc<Store>,
        mut settings: BrokerSettings,
        file: Option<PathBuf>,
        host: Ipv4Addr,
    ) -> io::Result<Self> {
        // Read again, now that the store's lock is held.
        let Metadata {
            topics,
            groups,
            offsets,
            delay,
        } = Metadata::load(store.config())?;
        let (grace, locks) = Grace::begin(store.config(), topics.all().is_empty())?;
        store.tune(settings.store_tuning());
        store.watch_space()?;
        let (failover, may_found) = (
            settings
                .has_failover
                .then(|| Failover::open(&store))
                .transpose()?,
            !settings.is_slave(),
        );
        match failover {
            Some(_) => (settings.role, settings.id) = (Role::Slave, BrokerSettings::UNASSIGNED_ID),
            None => Identity::retire(&store)?,
        }
        let broker = Self {
            failover,
            may_found,
            name: settings.name.clone(),
            host: SocketAddrV4::new(host, settings.port),
            memory_bytes: memory_bytes(),
            settings: RwLock::new(Arc::new(settings)),
            settings_file: Mutex::new((
                file,
                DataVersion {
                    counter: 0,
                    time: now_millis(),
                },
            )),
            filters: crate::filters::Filters::load(store.config()),
            store,
            topics,
            groups,
            offsets,
            clients: Mutex::default(),
            locks: Mutex::new(locks),
            delay,
            stats: Mutex::new(Stats::new()),
            registration: Default::default(),
            replication: Default::default(),
            grace,
            held_pulls: Default::default(),
            damage: Mutex::default(),
            disk_readers: crate::pull::DiskReaders::new()?,
            deferred_work: TaskTracker::new(),
            stopping: Default::default(),
            ignored_credentials: std::sync::Once::new(),
            holders: Mutex::default(),
        };
        broker.add_built_in_topics();
        broker.add_built_in_groups();
        if !broker.is_slave() {
            broker.clamp_progress()?;
        }
        Ok(broker)
    }

    /// Saved at once, or a second crash would bring the old positions back among new messages.
    pub(crate) fn clamp_progress(&self) -> io::Result<()> {
        self.offsets.clamp(&self.store);
        self.delay.clamp(&self.store);
        self.offsets
            .save(&self.store)
            .and(self.delay.save(&self.store))
    }

    fn sweep(&self) -> io::Result<()> {
        self.expire_members(Instant::now());
        self.end_grace();
        self.replication.on_report.wake();
        self.failover.iter().for_each(Failover::wake_all);
        // A follower's are the master's, which alone hears of renewals.
        if self.failover.is_none() || !self.is_slave() {
            self.locks.lock().expire(now_millis());
        }
        self.drop_filter_servers(|_| false);
        self.stats.lock().turn_day(jiff::Zoned::now().date());
        self.topics.save().and(self.groups.save())
    }
}

async fn every(
    interval: Duration,
    broker: Arc<Broker>,
    stop: CancellationToken,
    work: fn(&Broker) -> io::Result<()>,
) {
    while stop
        .run_until_cancelled(tokio::time::sleep(interval.max(Duration::from_millis(100))))
        .await
        .is_some()
    {
        if let Err(error) = block_in_place(|| work(&broker)) {
            warn_throttled!("cannot save: {error}");
        }
    }
}

/// The client and replication listeners.
fn listen(settings: &mut BrokerSettings) -> io::Result<(TcpListener, TcpListener)> {
    let mut attempts = if settings.port == 0 { 100 } else { 1 };
    loop {
        let main = net::bind(settings.bind_address, settings.port)?;
        let port = main.local_addr()?.port();
        attempts -= 1;
        match net::bind(settings.bind_address, port.wrapping_add(1)) {
            Ok(replication) => {
                (settings.port, settings.replication_port) = (port, port.wrapping_add(1));
                return Ok((main, replication));
            }
            Err(error) if attempts == 0 => return Err(error),
            Err(_) => {}
        }
    }
}

/// Message ids hold an IPv4 address, whatever name clients are told.
async fn resolve(host: &str) -> Ipv4Addr {
    let mut addresses = tokio::net::lookup_host((host, 0))
        .await
        .into_iter()
        .flatten();
    addresses
        .find_map(|address| if let SocketAddr::V4(address) = address { Some(*address.ip()) } else { None })
        .unwrap_or_else(|| {
            tracing::warn!(
                "brokerIP1: {host} has no IPv4 address here, so lookups by message id will not find this broker"
            );
            Ipv4Addr::UNSPECIFIED
        })
}

fn memory_bytes() -> u64 {
    let info = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let kibibytes = info
        .split_whitespace()
        .nth(1)
        .and_then(|total| total.parse::<u64>().ok());
    kibibytes.map_or(8 << 30, |kibibytes| kibibytes << 10)
}
