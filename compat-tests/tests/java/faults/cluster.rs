//! The servers under two Java applications that send and consume throughout.

use std::collections::BTreeSet;
use std::fs;
use std::time::Instant;

use retrorocket_compat_tests::{Driver, Site, http, wait_for, wait_until};

use super::servers::{BROKERS, CONTROLLERS, METRICS_PORT, Servers};
use crate::promises;

pub(super) struct Cluster<'a> {
    /// The first application sends, and both share the orderly queues.
    apps: [Driver; 2],
    pub(super) servers: Servers<'a>,
    /// The bodies of the delayed messages and open transactions that were sent before faults.
    pending: BTreeSet<String>,
}

/// The hosts, by what they do when a fault begins.
#[derive(Clone, Copy)]
pub(super) struct Roles {
    pub(super) master: usize,
    pub(super) followers: [usize; 2],
    /// The host of the controllers' leader.
    pub(super) leader: usize,
}

fn start_applications(site: &Site, name_servers: &str) -> [Driver; 2] {
    // The manual advises this setting. It is needed here because a name server never hangs up on a
    // client that polls every second.
    fs::write("/proc/sys/net/ipv4/tcp_retries2", "5").unwrap();
    let mut first = Driver::start_eager(site, name_servers);
    let mut second = Driver::start_eager(site, name_servers);
    first.run("consume group=g topic=T orderly=true");
    second.run("consume group=g topic=T orderly=true");
    first.run("consume group=later topic=Later");
    first.run("stream topic=T prefix=m pauseMillis=25");
    [first, second]
}

impl<'a> Cluster<'a> {
    /// `settings` are for the brokers.
    pub(super) fn start(site: &'a Site, settings: &str) -> Self {
        let servers = Servers::start(site, settings);
        let replicas = &servers.replicas;
        for (topic, queues) in [("T", 2), ("Later", 1)] {
            let master = replicas.await_in_sync(3);
            replicas.brokers[master].wire().create_topic(topic, queues);
            replicas.await_routes(topic);
        }
        Self {
            apps: start_applications(site, &replicas.name_server_list),
            servers,
            pending: BTreeSet::new(),
        }
    }

    /// Waits for full health, and leaves a delayed message and an open transaction that must
    /// survive the next fault.
    pub(super) fn prepare_for_fault(&mut self) -> Roles {
        self.servers.replicas.await_in_sync(3);
        self.await_sends(20);
        promises::await_deliveries(&self.apps);
        let leader = wait_for("a leader", || {
            CONTROLLERS.into_iter().find(|host| self.is_leader(*host))
        });
        self.send_pending("delay=1", "SENT");
        self.send_pending("transaction=UNKNOW", "PREPARED");
        let master = self.servers.replicas.await_in_sync(3);
        Roles {
            master,
            followers: [(master + 1) % 3, (master + 2) % 3],
            leader,
        }
    }

    fn is_leader(&self, host: usize) -> bool {
        let address = format!("{}:{METRICS_PORT}", self.servers.hosts[host].ip);
        let metrics = http::get(&address, "/metrics").body;
        metrics
            .lines()
            .any(|line| line == "retrorocket_controller_leader 1")
    }

    /// Sends to `Later` with this option until an event of this kind reports `SEND_OK`.
    fn send_pending(&mut self, option: &str, event_kind: &str) {
        let app = &mut self.apps[0];
        let body = wait_for("a send", || {
            let prefix = format!("later{:x}-", fastrand::u64(..));
            app.run(&format!("send topic=Later prefix={prefix} {option}"));
            let body = format!("{prefix}0");
            let is_acknowledged = app
                .events(event_kind)
                .iter()
                .any(|event| event["body"] == body && event["status"] == "SEND_OK");
            is_acknowledged.then_some(body)
        });
        self.pending.insert(body);
    }

    /// Waits until a broker that is on none of these hosts answers `SEND_OK`, and prints how long
    /// that took.
    #[track_caller]
    pub(super) fn await_master_without(&self, fault: &str, hosts: &[usize]) {
        let started = Instant::now();
        wait_until(&format!("a master after {fault}"), || {
            BROKERS
                .into_iter()
                .filter(|host| !hosts.contains(host))
                .any(|host| self.servers.replicas.brokers[host].wire().takes_sends())
        });
        let seconds = started.elapsed().as_secs_f64();
        println!("SEND_OK {seconds:.1} s after {fault}");
    }

    /// Does what [`Self::await_master_without`] does, and then waits until the Java client has
    /// found that broker.
    #[track_caller]
    pub(super) fn await_service_without(&self, fault: &str, hosts: &[usize]) {
        self.await_master_without(fault, hosts);
        self.await_sends(3);
    }

    #[track_caller]
    pub(super) fn await_sends(&self, count: usize) {
        self.apps[0].wait_for_more_sends(count);
    }

    pub(super) fn check_promises(mut self) {
        self.prepare_for_fault();
        self.apps[0].wait_to_receive("later", &self.pending);
        promises::check(&mut self.apps);
        wait_until("three equal logs", || {
            let [first, second, third] = BROKERS.map(|host| self.servers.commit_log(host));
            !first.is_empty() && first == second && first == third
        });
    }
}
