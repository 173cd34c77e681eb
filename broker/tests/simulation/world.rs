//! All hosts and the wires between them, and the steps that move time on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use retrorocket_broker::{BrokerSettings, Environment};
use retrorocket_service::clock::Clock;
use retrorocket_store::FlushPolicy;
use tempfile::TempDir;

use crate::disk::Volume;
use crate::host::{Host, Process};
use crate::ledger::SharedLedger;
use crate::link::Link;
use crate::network::{HostId, Wires, network_of};
use crate::servers::{self, CONTROLLERS, Inside, REPLICAS};

const TICK: Duration = Duration::from_millis(10);
const APPLICATIONS: HostId = 7;

pub(crate) struct World {
    pub(crate) random: fastrand::Rng,
    pub(crate) ledger: SharedLedger,
    pub(crate) wires: Arc<Mutex<Wires>>,
    flush: FlushPolicy,
    applications: Process,
    hosts: BTreeMap<HostId, Host>,
    insides: BTreeMap<HostId, Arc<Mutex<Option<Inside>>>>,
    _folder: TempDir,
}

impl World {
    pub(crate) fn new(mut random: fastrand::Rng) -> Self {
        // In memory a sync costs nothing. The name must not come from the seed, which two runs
        // share.
        let prefix = format!("retrorocket-{}-", std::process::id());
        let mut builder = tempfile::Builder::new();
        builder.prefix(&prefix);
        let folder = builder
            .tempdir_in("/dev/shm")
            .or_else(|_| builder.tempdir())
            .unwrap();
        let host = |id: HostId| (id, Host::new(folder.path().join(format!("host-{id}"))));
        let flush = if random.u8(..4) == 0 {
            FlushPolicy::BeforeVisible
        } else {
            FlushPolicy::Background
        };
        Self {
            random,
            ledger: SharedLedger::default(),
            wires: Arc::default(),
            flush,
            applications: Process::start(|_| std::future::pending()),
            hosts: REPLICAS.into_iter().chain(CONTROLLERS).map(host).collect(),
            insides: BTreeMap::new(),
            _folder: folder,
        }
    }

    pub(crate) fn host(&mut self, id: HostId) -> &mut Host {
        self.hosts.get_mut(&id).unwrap()
    }

    pub(crate) fn flush(&self) -> FlushPolicy {
        self.flush
    }

    pub(crate) fn broker_settings(&self, id: HostId) -> BrokerSettings {
        servers::broker_settings(id, &self.hosts[&id].folder, self.flush)
    }

    /// A broker that is running, and not frozen.
    pub(crate) fn inside(&self, id: HostId) -> Option<Inside> {
        self.hosts[&id]
            .process
            .as_ref()
            .filter(|process| process.frozen_for.is_none())?;
        self.insides.get(&id)?.lock().clone()
    }

    /// A new application's way to the cluster.
    pub(crate) fn link(&self) -> Link {
        Link::new(&network_of(APPLICATIONS, &self.wires), self.ledger.clone())
    }

    pub(crate) fn spawn(&self, application: impl Future<Output = ()> + Send + 'static) {
        self.applications.runtime.spawn(application);
    }

    /// Runs the world until an application's work is done.
    pub(crate) fn finish<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> T {
        let task = self.applications.runtime.spawn(work);
        while !task.is_finished() {
            self.tick();
        }
        self.applications.runtime.block_on(task).unwrap()
    }

    /// Does nothing if the host's process is running.
    pub(crate) fn start(&mut self, id: HostId) {
        if self.hosts[&id].process.is_some() {
            return;
        }
        self.wires.lock().power_on(id);
        let network = network_of(id, &self.wires);
        let host = &self.hosts[&id];
        let process = if REPLICAS.contains(&id) {
            let environment = Environment {
                clock: Clock::of(host.wall_clock.clone()),
                disk: Volume::disk(&host.volume),
                network,
                is_upkeep_by_caller: true,
                is_grpc_port_optional: false,
            };
            let settings = self.broker_settings(id);
            let inside = self.insides.entry(id).or_default().clone();
            Process::start(|stop| servers::run_broker(environment, settings, inside, stop))
        } else {
            Process::start(|stop| servers::run_controller(id, host.folder.clone(), network, stop))
        };
        self.host(id).process = Some(process);
    }

    /// Ends the host's process at once, and with it the host's power if that is failing.
    pub(crate) fn kill(&mut self, id: HostId) {
        let seed = self.random.u64(..);
        let host = self.hosts.get_mut(&id).unwrap();
        let loses_power = std::mem::take(&mut host.is_power_failing);
        if loses_power {
            self.wires.lock().power_off(id);
        }
        host.process = None;
        self.insides.remove(&id);
        let mut volume = host.volume.lock();
        volume.revive();
        if loses_power {
            volume.lose_power(&host.folder, seed);
        }
    }

    pub(crate) fn run_for(&mut self, time: Duration) {
        for _ in 0..time.as_millis() / TICK.as_millis() {
            self.tick();
        }
    }

    /// Returns whether the condition came to hold in time.
    pub(crate) fn run_until(
        &mut self,
        limit: Duration,
        mut holds: impl FnMut(&mut Self) -> bool,
    ) -> bool {
        let deadline = self.ledger.lock().now + limit;
        while !holds(self) {
            if self.ledger.lock().now > deadline {
                return false;
            }
            self.run_for(TICK * 10);
        }
        true
    }

    fn tick(&mut self) {
        self.ledger.lock().now += TICK;
        for id in REPLICAS.into_iter().chain(CONTROLLERS) {
            self.run_host(id);
        }
        self.applications.run_for(TICK);
        self.wires.lock().tick(&mut self.random);
        self.ledger.lock().assert_no_violation();
    }

    fn run_host(&mut self, id: HostId) {
        let _span = tracing::error_span!("host", id).entered();
        let host = self.host(id);
        host.wall_clock.step(TICK.as_millis() as i64);
        let Some(process) = &mut host.process else {
            return;
        };
        process.run_for(if host.is_hasty {
            TICK + TICK / 10
        } else {
            TICK
        });
        if host.volume.lock().has_died() {
            tracing::error!("== died within a change of its files");
            // What the process has sent since its last real change never left it.
            self.wires.lock().reset(id);
            self.kill(id);
        } else if process.main.is_finished() {
            let result = process.runtime.block_on(&mut process.main).unwrap();
            assert_eq!(result, Ok(()), "host {id} failed");
            self.kill(id);
        }
    }
}
