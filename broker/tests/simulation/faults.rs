//! One history: episodes of faults, after each of which the cluster has to heal.
//!
//! Within the promise, an episode has any number of kills, stops, pauses, partitions and steps of
//! clocks, but destroys the data of one host at most. Every fourth seed goes beyond that.

use std::time::Duration;

use retrorocket_store::{FlushPolicy, Tuning};

use crate::disk::{damage_a_message, replace_folder};
use crate::network::HostId;
use crate::servers::{CONTROLLERS, REPLICAS};
use crate::world::World;
use crate::{applications, judge, operator};

const EPISODES: usize = 6;

pub(crate) fn run_history(seed: u64) -> String {
    let mut world = World::new(fastrand::Rng::with_seed(seed));
    judge::log_if_verbose(&world);
    world.ledger.lock().is_beyond_promise = seed % 4 == 3;
    judge::heal(&mut world);
    world.finish(operator::create_topics(world.link()));
    applications::start(&world);
    let mut has_hidden_damage = false;
    for _ in 0..EPISODES {
        let mut episode = Episode {
            world: &mut world,
            victim: None,
            has_hidden_damage: &mut has_hidden_damage,
        };
        episode.run();
        judge::heal(&mut world);
    }
    judge::conclude(&mut world)
}

/// The controller that shares a machine with a replica.
fn controller_beside(replica: HostId) -> HostId {
    replica + REPLICAS.len() as HostId
}

struct Episode<'a> {
    world: &'a mut World,
    /// The replica whose machine has lost data.
    victim: Option<HostId>,
    /// Damage that nobody has read yet goes on counting as a loss, so a history has it only once.
    has_hidden_damage: &'a mut bool,
}

impl Episode<'_> {
    fn run(&mut self) {
        if self.world.random.bool() {
            self.world
                .spawn(applications::send_to_quiet_queue(self.world.link()));
        }
        if self.world.random.u8(..3) == 0 {
            self.back_up();
        }
        self.wait(0..3000);
        match self.world.random.u8(..12) {
            0 => self.leave_master_alone_and_end_it(),
            1 => self.let_stale_host_meet_emptied_one(),
            2 => self.expire_and_renew_replica(),
            3 => self.cut_off_master(),
            4 => self.restore_controller(),
            _ => {
                for _ in 0..self.world.random.u8(1..8) {
                    self.any_fault();
                    let longest = *self.world.random.choice(&[100, 1000, 5000]).unwrap();
                    self.wait(0..longest);
                }
            }
        }
    }

    fn wait(&mut self, millis: std::ops::Range<u64>) {
        let time = Duration::from_millis(self.world.random.u64(millis));
        self.world.run_for(time);
    }

    fn any_replica(&mut self) -> HostId {
        self.world.random.choice(REPLICAS).unwrap()
    }

    fn any_host(&mut self) -> HostId {
        let hosts = if self.world.random.u8(..3) == 0 {
            CONTROLLERS
        } else {
            REPLICAS
        };
        self.world.random.choice(hosts).unwrap()
    }

    /// The master and its two followers, as far as the cluster is whole.
    fn replicas_by_role(&mut self) -> [HostId; 3] {
        let master = judge::master(self.world).unwrap_or(REPLICAS[0]);
        let mut replicas = REPLICAS;
        self.world.random.shuffle(&mut replicas);
        replicas.sort_by_key(|replica| *replica != master);
        replicas
    }

    /// Returns whether the machine of this replica may lose data.
    fn may_lose_data(&mut self, replica: HostId) -> bool {
        *self.victim.get_or_insert(replica) == replica || self.world.ledger.lock().is_beyond_promise
    }

    fn any_fault(&mut self) {
        let host = self.any_host();
        let replica = self.any_replica();
        match self.world.random.u8(..24) {
            0..=2 => self.kill(host),
            3 => self.stop(host),
            4..=7 => self.start(host),
            8..=9 => self.freeze(host),
            10..=11 => self.partition(host),
            12 => self.mend(),
            13 => self.reset_connections(host),
            14 => self.skew_clock(replica),
            15 => self.hand_over(replica),
            16 => self.expire(&[replica]),
            17 => self.expire(&REPLICAS),
            18 => self.die_while_writing(replica),
            19 => self.cut_power(replica),
            20 => self.empty(replica),
            21 => self.restore(replica),
            22 => self.damage(replica),
            _ => self.kill_all(),
        }
    }

    fn kill(&mut self, host: HostId) {
        tracing::error!(host, "== kill");
        self.world.kill(host);
    }

    fn kill_all(&mut self) {
        // With `SYNC_FLUSH`, even a power cut of every host is promised to lose nothing.
        let loses_power = self.world.flush() == FlushPolicy::BeforeVisible;
        for replica in REPLICAS {
            self.world.host(replica).is_power_failing |= loses_power;
            self.kill(replica);
        }
    }

    fn stop(&mut self, host: HostId) {
        tracing::error!(host, "== stop");
        if let Some(process) = &self.world.host(host).process {
            process.stop.cancel();
        }
    }

    /// Stops a host, and kills it if that takes long.
    fn shut_down(&mut self, host: HostId) {
        self.stop(host);
        self.world.run_until(Duration::from_secs(2), |world| {
            world.host(host).process.is_none()
        });
        self.world.kill(host);
    }

    fn start(&mut self, host: HostId) {
        tracing::error!(host, "== start or thaw");
        match &mut self.world.host(host).process {
            Some(process) => process.thaw(),
            None => self.world.start(host),
        }
    }

    fn freeze(&mut self, host: HostId) {
        tracing::error!(host, "== freeze");
        if let Some(process) = &mut self.world.host(host).process {
            process.frozen_for.get_or_insert_default();
        }
    }

    fn partition(&mut self, host: HostId) {
        let World { wires, random, .. } = self.world;
        let is_total = random.bool();
        for other in REPLICAS
            .into_iter()
            .chain(CONTROLLERS)
            .filter(|other| *other != host)
        {
            for (from, to) in [(host, other), (other, host)] {
                if is_total || random.u8(..3) == 0 {
                    tracing::error!(from, to, "== cut");
                    wires.lock().cut(from, to);
                }
            }
        }
    }

    fn mend(&mut self) {
        tracing::error!("== mend the network");
        self.world.wires.lock().mend();
    }

    fn reset_connections(&mut self, host: HostId) {
        tracing::error!(host, "== reset connections");
        self.world.wires.lock().reset(host);
    }

    fn skew_clock(&mut self, replica: HostId) {
        let millis = *self
            .world
            .random
            .choice(&[-3_600_000, -3000, 61_000, 3_600_000])
            .unwrap();
        tracing::error!(replica, millis, "== step the clock");
        self.world.ledger.lock().has_clock_stepped = true;
        let host = self.world.host(replica);
        host.wall_clock.step(millis);
        host.is_hasty = !host.is_hasty;
    }

    fn hand_over(&mut self, to: HostId) {
        tracing::error!(to, "== hand over");
        let link = self.world.link();
        self.world.spawn(async move {
            operator::hand_over(link, to).await;
        });
    }

    /// Has retention delete all that it may.
    fn expire(&mut self, replicas: &[HostId]) {
        for &replica in replicas {
            let Some(inside) = self.world.inside(replica) else {
                continue;
            };
            let store = inside.store;
            store.tune(Tuning {
                force_ratio: Some(-1.0),
                ..Tuning::default()
            });
            // The process may die on the way.
            _ = store.checkpoint().and_then(|()| store.delete_expired());
            tracing::error!(replica, start = %store.log().start(), "== retention");
            let mut ledger = self.world.ledger.lock();
            ledger.expired_before = ledger.expired_before.max(store.log().start());
            ledger.last_retention = ledger.now;
        }
    }

    fn die_while_writing(&mut self, replica: HostId) {
        let changes = self.world.random.u32(..60);
        let loses_power = self.world.random.bool() && self.may_lose_data(replica);
        tracing::error!(replica, changes, loses_power, "== die soon");
        let host = self.world.host(replica);
        host.volume.lock().die_after(changes);
        host.is_power_failing |= loses_power;
    }

    fn cut_power(&mut self, replica: HostId) {
        if self.may_lose_data(replica) {
            tracing::error!(replica, "== cut the power");
            self.world.host(replica).is_power_failing = true;
            self.world.kill(replica);
        }
    }

    fn empty(&mut self, replica: HostId) {
        if !self.may_lose_data(replica) {
            return;
        }
        let hosts = [
            vec![replica],
            vec![controller_beside(replica)],
            vec![replica, controller_beside(replica)],
        ];
        for host in self.world.random.choice(hosts).unwrap() {
            self.empty_host(host);
        }
    }

    fn empty_host(&mut self, host: HostId) {
        tracing::error!(host, "== empty the disk");
        self.world.kill(host);
        let host = self.world.host(host);
        replace_folder(&host.folder, None);
        host.volume.lock().forget();
    }

    /// Copies a replica's store, while it runs or after a stop.
    fn back_up(&mut self) {
        let [_, follower, _] = self.replicas_by_role();
        let replica = if self.world.random.bool() {
            self.shut_down(follower);
            follower
        } else {
            self.any_replica()
        };
        tracing::error!(replica, "== back up");
        let host = self.world.host(replica);
        replace_folder(&host.backup_folder(), Some(&host.folder));
        judge::heal(self.world);
    }

    fn restore(&mut self, replica: HostId) {
        if self.may_lose_data(replica) {
            self.restore_host(replica);
        }
    }

    fn restore_host(&mut self, host: HostId) {
        tracing::error!(host, "== restore");
        self.world.kill(host);
        let host = self.world.host(host);
        replace_folder(&host.folder, Some(&host.backup_folder()));
        host.volume.lock().forget();
    }

    fn damage(&mut self, replica: HostId) {
        if !self.may_lose_data(replica) {
            return;
        }
        self.shut_down(replica);
        let is_repaired = *self.has_hidden_damage || self.world.random.bool();
        tracing::error!(replica, is_repaired, "== damage");
        let config = self.world.broker_settings(replica).store_config();
        damage_a_message(&config.root, &mut self.world.random);
        // The operator's tool syncs what it writes.
        self.world.host(replica).volume.lock().forget();
        if !is_repaired {
            *self.has_hidden_damage = true;
        } else if config.log_folder.exists() {
            let clock =
                retrorocket_service::clock::Clock::of(self.world.host(replica).wall_clock.clone());
            let config = retrorocket_store::Config { clock, ..config };
            retrorocket_store::repair(config, &mut |_, _| {}).unwrap();
        }
    }

    /// The master shows messages and grants locks that nobody else has, and then loses them.
    fn leave_master_alone_and_end_it(&mut self) {
        let [master, first, second] = self.replicas_by_role();
        self.freeze(first);
        self.freeze(second);
        self.wait(7000..10_000);
        self.world
            .spawn(applications::send_to_quiet_queue(self.world.link()));
        self.wait(2000..6000);
        match self.world.random.u8(..3) {
            0 => self.kill(master),
            1 => self.cut_power(master),
            _ => self.empty_host(master),
        }
        judge::heal(self.world);
        self.world
            .spawn(applications::send_to_quiet_queue(self.world.link()));
        self.wait(0..1000);
        let successor = self.any_replica();
        self.hand_over(successor);
    }

    /// Two machines make a majority, though neither knows the latest messages.
    fn let_stale_host_meet_emptied_one(&mut self) {
        let [master, emptied, stale] = self.replicas_by_role();
        self.shut_down(stale);
        self.shut_down(controller_beside(stale));
        self.wait(3000..6000);
        self.kill(master);
        self.kill(controller_beside(master));
        self.empty_host(emptied);
        self.empty_host(controller_beside(emptied));
        for host in [
            stale,
            controller_beside(stale),
            emptied,
            controller_beside(emptied),
        ] {
            self.start(host);
        }
        self.wait(8000..12_000);
    }

    /// A replica that has never seen the quiet queue's messages, or has just lost its last, leads.
    fn expire_and_renew_replica(&mut self) {
        let [master, first, second] = self.replicas_by_role();
        self.wait(3000..5000);
        self.expire(&REPLICAS);
        let renewed = if self.world.random.bool() {
            self.empty_host(first);
            first
        } else {
            for follower in [first, second] {
                self.world.wires.lock().cut(master, follower);
            }
            self.world
                .spawn(applications::send_to_quiet_queue(self.world.link()));
            self.wait(1000..1500);
            self.kill(master);
            self.world.wires.lock().reset(master);
            self.wait(1000..2000);
            judge::heal(self.world);
            self.shut_down(master);
            master
        };
        judge::heal(self.world);
        self.hand_over(renewed);
        self.wait(1000..2000);
        self.world
            .spawn(applications::send_to_quiet_queue(self.world.link()));
    }

    /// The master reaches the controllers and the applications, but no replica.
    fn cut_off_master(&mut self) {
        let [master, first, second] = self.replicas_by_role();
        tracing::error!(master, "== cut off the master");
        for follower in [first, second] {
            self.world.wires.lock().cut(master, follower);
            self.world.wires.lock().cut(follower, master);
        }
        let has_given_way = |world: &mut World| {
            world
                .inside(first)
                .into_iter()
                .chain(world.inside(second))
                .filter(|inside| inside.monitor.unreadiness().is_none())
                .count()
                == 2
                && judge::master(world).is_some_and(|new| new != master)
        };
        let limit = Duration::from_secs(15);
        assert!(
            self.world.run_until(limit, has_given_way),
            "a master that was cut off did not give way"
        );
        self.wait(0..3000);
    }

    /// A controller's backup is promised to do no harm only while the other two are running.
    fn restore_controller(&mut self) {
        let restored = if self.world.ledger.lock().is_beyond_promise {
            CONTROLLERS.to_vec()
        } else {
            vec![self.world.random.choice(CONTROLLERS).unwrap()]
        };
        for &controller in &restored {
            self.kill(controller);
            let host = self.world.host(controller);
            replace_folder(&host.backup_folder(), Some(&host.folder));
            self.start(controller);
        }
        let replica = self.any_replica();
        self.kill(replica);
        judge::heal(self.world);
        for controller in restored {
            self.restore_host(controller);
        }
        judge::await_new_roster(self.world);
    }
}
