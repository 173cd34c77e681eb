//! The order in which a broker starts and stops. Only this module sees every part.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddrV4;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use retrorocket_core::settings::BrokerSettings;
use retrorocket_core::table::Table;
use retrorocket_core::{Core, Maintenance, check_metadata};
use retrorocket_service::tasks::{Failure, Task, abort_all, blocking};
use retrorocket_service::warn_throttled;
use retrorocket_store::{Config, Store, Upkeep};

use crate::environment::Environment;
use crate::front::{ClientPorts, Fronts};
use crate::monitor::Monitor;
use crate::ports::{self, Ports};
use crate::registration::{KnownMaster, Registrar, Registration};
use crate::replication::Replication;
use crate::vip_port::{self, Ownership};

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
const MIN_SAVE_INTERVAL: Duration = Duration::from_millis(100);
/// At a stop, this leaves time for the answers to held pulls to arrive, and for requests that were
/// already on their way to be answered.
const LINGER: Duration = Duration::from_millis(250);

pub struct RunningBroker {
    core: Arc<Core>,
    upkeep: Option<Upkeep>,
    front: Fronts,
    registration: Registration,
    replication: Arc<Replication>,
    replication_tasks: Vec<Task>,
    periodic_tasks: Vec<Task>,
    port_ownership: [Ownership; 2],
}

impl RunningBroker {
    /// Returns once the ports are open and each name server has been tried. This needs a
    /// multi-threaded runtime.
    ///
    /// Changes of settings are saved in `file`. A `listenPort` of 0 takes any free ports.
    ///
    /// The future is boxed so that the broker's tasks are compiled in this crate, with its
    /// optimization, and not in each crate that awaits it.
    pub fn start(
        settings: BrokerSettings,
        file: Option<PathBuf>,
    ) -> BoxFuture<'static, io::Result<Self>> {
        Self::start_in(Environment::default(), settings, file)
    }

    pub fn start_in(
        environment: Environment,
        settings: BrokerSettings,
        file: Option<PathBuf>,
    ) -> BoxFuture<'static, io::Result<Self>> {
        Self::start_parts(environment, settings, file).boxed()
    }

    async fn start_parts(
        environment: Environment,
        mut settings: BrokerSettings,
        file: Option<PathBuf>,
    ) -> io::Result<Self> {
        // A start that is going to fail must leave the store alone, so all checks come first.
        Replication::check_settings(&settings)?;
        let Environment {
            clock,
            disk,
            network,
            is_upkeep_by_caller,
            is_grpc_port_optional,
        } = environment;
        let config = Config {
            clock,
            disk,
            ..settings.store_config()
        };
        check_metadata(&config)?;
        if let Some(options) = settings.gate_options() {
            options.check()?;
        }
        let mut ports = Ports::bind(&network, &mut settings, is_grpc_port_optional).await?;
        let host = SocketAddrV4::new(
            ports::resolve_ipv4(&settings.client_host.0).await,
            settings.port,
        );

        let store = Arc::new(blocking(|| Replication::open_store(&settings, config))?);
        let core = Arc::new(blocking(|| Core::open(store, settings, file, host))?);
        let known_master = Arc::new(KnownMaster::default());
        let replication = Arc::new(blocking(|| {
            Replication::open(&core, &network, known_master.clone())
        })?);
        let upkeep = if is_upkeep_by_caller {
            None
        } else {
            Some(Upkeep::start(&core.store)?)
        };

        for ownership in &mut ports.ownership {
            ownership.confirm().await;
        }
        let vip_port = vip_port::open(&network, &core.settings.get(), core.store.config()).await;
        let registrar = Registrar::new(&core, &network, known_master, replication.store_id());
        let front = Fronts::start(
            core.clone(),
            replication.clone(),
            registrar.clone(),
            network,
            ClientPorts {
                main: ports.clients,
                vip: vip_port,
                grpc: ports.grpc,
            },
        );
        let mut replication_tasks = vec![replication.start_serving(ports.replication)];
        let periodic_tasks = start_periodic_tasks(&core);
        let registration = Registration::start(registrar, &core.store.config().supervisor).await;
        replication_tasks.extend(replication.start());
        Ok(Self {
            core,
            upkeep,
            front,
            registration,
            replication,
            replication_tasks,
            periodic_tasks,
            port_ownership: ports.ownership,
        })
    }

    pub fn settings(&self) -> Arc<BrokerSettings> {
        self.core.settings.get()
    }

    /// Calls `watcher` with the settings now, and after each change.
    pub fn watch_settings(&self, watcher: impl Fn(&BrokerSettings) + Send + Sync + 'static) {
        self.core.settings.watch(watcher);
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.core.store
    }

    pub fn monitor(&self) -> Monitor {
        Monitor::new(
            self.core.clone(),
            self.replication.clone(),
            self.registration.registrar(),
        )
    }

    /// Resolves if the broker cannot go on. The caller must then stop it, or end the process.
    pub async fn failure(&self) -> Failure {
        self.core.store.config().supervisor.wait_for_failure().await
    }

    /// Unregisters, answers what is in flight, and leaves the store as a clean Java broker would.
    pub fn stop(self) -> BoxFuture<'static, io::Result<()>> {
        self.stop_parts().boxed()
    }

    async fn stop_parts(self) -> io::Result<()> {
        let Self {
            core,
            upkeep,
            front,
            registration,
            replication,
            replication_tasks,
            periodic_tasks,
            port_ownership: _port_ownership,
        } = self;

        // First the clients are sent elsewhere.
        replication.before_stop(&|| front.has_clients()).await;
        registration.stop().await;
        front.stop_accepting();

        // Then the broker stores nothing more, and its followers get the whole log.
        core.role.begin_stop();
        let clients_saved = blocking(|| {
            core.store.make_room_to_stop();
            core.maintenance.save_clients()
        });
        stop_duties(&core).await;
        abort_all(periodic_tasks).await;
        if front.has_clients() {
            tokio::time::sleep(LINGER).await;
        }
        replication.let_followers_catch_up().await;

        front.close().await;
        core.consume.reader.finish_reads().await;
        abort_all(replication_tasks).await;
        // This replica may have been elected in the meantime.
        stop_duties(&core).await;

        blocking(|| {
            drop(upkeep);
            core.maintenance.close()?;
            clients_saved?;
            replication.close()
        })
    }
}

async fn stop_duties(core: &Core) {
    if let Some(term) = core.role.get().term() {
        term.stop_duties().await;
    }
}

fn start_periodic_tasks(core: &Core) -> Vec<Task> {
    let supervisor = &core.store.config().supervisor;
    let settings = core.settings.get();
    let notices = core.consume.membership.clone().notify_for_ever();
    let restarts = core.consume.stalls.clone().end_restarts_for_ever();
    let mut tasks = vec![
        supervisor.spawn("sweep", sweep_for_ever(core.maintenance.clone())),
        supervisor.spawn("notifying of groups", notices),
        supervisor.spawn("restarting of groups", restarts),
        supervisor.spawn("following of timers", core.timers.clone().follow_for_ever()),
    ];
    if let Some(gate) = core.state.accounts.gate() {
        let following = gate.clone().follow_files_for_ever();
        tasks.push(supervisor.spawn("reading of accounts", following));
    }
    for table in core.state.tables.shared() {
        let interval = table.save_interval(&settings).max(MIN_SAVE_INTERVAL);
        tasks.push(supervisor.spawn("saving of a table", save_for_ever(table, interval)));
    }
    tasks
}

async fn sweep_for_ever(maintenance: Arc<Maintenance>) -> Infallible {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        blocking(|| maintenance.sweep());
    }
}

async fn save_for_ever(table: Arc<dyn Table>, interval: Duration) -> Infallible {
    loop {
        tokio::time::sleep(interval).await;
        if let Err(error) = blocking(|| table.save()) {
            warn_throttled!(
                table = table.name(),
                %error,
                "cannot save a table, and will try again"
            );
        }
    }
}
