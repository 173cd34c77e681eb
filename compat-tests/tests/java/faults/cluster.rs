//! Three name servers and three replicas on six hosts, under two Java applications that send and
//! consume throughout. A host is named by its index.

use std::collections::BTreeSet;
use std::fs;
use std::time::Instant;

use retrorocket_compat_tests::{
    Broker, Driver, FIRST_FILE, Kind, NameServer, Process, Replicas, Site, http, wait_for,
    wait_until,
};
use rustix::process::Signal;

use super::hosts::Host;
use crate::promises;

/// The hosts of the brokers. A broker has the same index among the replicas as its host has.
const BROKERS: [usize; 3] = [0, 1, 2];
/// The hosts of the name servers, each of which runs a controller.
pub(super) const CONTROLLERS: [usize; 3] = [3, 4, 5];
pub(super) const NAME_SERVER_PORT: u16 = 9876;
const METRICS_PORT: u16 = 5557;

pub(super) struct Cluster<'a> {
    /// The first application sends, and both share the orderly queues.
    apps: [Driver; 2],
    pub(super) replicas: Replicas,
    pub(super) hosts: Vec<Host<'a>>,
    site: &'a Site,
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

fn name_server_address(host: &Host<'_>) -> String {
    format!("{}:{NAME_SERVER_PORT}", host.ip)
}

fn start_name_server(site: &Site, hosts: &[Host<'_>], number: usize) -> NameServer {
    let peers = CONTROLLERS.map(|peer| format!("n{peer}-{}", name_server_address(&hosts[peer])));
    let host = &hosts[number];
    let settings = format!(
        "bindAddress={ip}\n\
         listenPort={NAME_SERVER_PORT}\n\
         metricsPromExporterPort={METRICS_PORT}\n\
         enableControllerInNamesrv=true\n\
         controllerDLegerPeers={peers}\n\
         controllerDLegerSelfId=n{number}\n\
         controllerStorePath={disk}/data",
        ip = host.ip,
        peers = peers.join(";"),
        disk = host.disk.display()
    );
    let mut name_server = host.within(|| site.name_server_with(Kind::Ours, &settings));
    name_server.address = name_server_address(host);
    name_server
}

fn start_broker(site: &Site, host: &Host<'_>, name_servers: &str, settings: &str) -> Broker {
    let settings = format!(
        "bindAddress={ip}\n\
         brokerIP1={ip}\n\
         brokerIP2={ip}\n\
         storePathRootDir={disk}/data\n\
         storePathCommitLog={disk}/data/commitlog\n\
         enableControllerMode=true\n\
         messageDelayLevel=2s\n\
         transactionTimeOut=2000\n\
         transactionCheckInterval=500\n\
         {settings}",
        ip = host.ip,
        disk = host.disk.display()
    );
    let mut broker = host.within(|| site.broker(Kind::Ours, name_servers, &settings));
    broker.address = format!("{}:{}", host.ip, broker.port);
    broker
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

/// The index of the name server on this host, if the host has one.
fn name_server_index(host: usize) -> Option<usize> {
    CONTROLLERS
        .iter()
        .position(|controller| *controller == host)
}

impl<'a> Cluster<'a> {
    /// `settings` are for the brokers.
    pub(super) fn start(site: &'a Site, settings: &str) -> Self {
        let hosts = Host::on_new_switch(site, BROKERS.len() + CONTROLLERS.len());
        let mut name_servers = Vec::new();
        for host in CONTROLLERS {
            name_servers.push(start_name_server(site, &hosts, host));
        }
        let mut replicas = Replicas::new(name_servers, Vec::new());
        for host in BROKERS {
            let broker = start_broker(site, &hosts[host], &replicas.name_server_list, settings);
            replicas.brokers.push(broker);
        }
        for (topic, queues) in [("T", 2), ("Later", 1)] {
            let master = replicas.await_in_sync(3);
            replicas.brokers[master].wire().create_topic(topic, queues);
            replicas.await_routes(topic);
        }
        Self {
            apps: start_applications(site, &replicas.name_server_list),
            replicas,
            hosts,
            site,
            pending: BTreeSet::new(),
        }
    }

    /// Waits for full health, and leaves a delayed message and an open transaction that must
    /// survive the next fault.
    pub(super) fn prepare_for_fault(&mut self) -> Roles {
        self.replicas.await_in_sync(3);
        self.await_sends(20);
        promises::await_deliveries(&self.apps);
        let leader = wait_for("a leader", || {
            CONTROLLERS.into_iter().find(|host| self.is_leader(*host))
        });
        self.send_pending("delay=1", "SENT");
        self.send_pending("transaction=UNKNOW", "PREPARED");
        let master = self.replicas.await_in_sync(3);
        Roles {
            master,
            followers: [(master + 1) % 3, (master + 2) % 3],
            leader,
        }
    }

    fn is_leader(&self, host: usize) -> bool {
        let address = format!("{}:{METRICS_PORT}", self.hosts[host].ip);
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
                .any(|host| self.replicas.brokers[host].wire().takes_sends())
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

    /// The server on a host.
    pub(super) fn process(&mut self, host: usize) -> &mut Process {
        match name_server_index(host) {
            Some(index) => &mut self.replicas.name_servers[index].process,
            None => &mut self.replicas.brokers[host].process,
        }
    }

    /// Starts the server on a host again, after it was killed.
    pub(super) fn restart(&mut self, host: usize) {
        self.hosts[host].within(|| match name_server_index(host) {
            Some(index) => self.replicas.name_servers[index].restart(self.site, Kind::Ours),
            None => self.replicas.brokers[host].restart(self.site, Kind::Ours),
        });
    }

    /// Kills the server on a host, and deletes its data.
    pub(super) fn empty_disk(&mut self, host: usize) {
        self.process(host).kill();
        fs::remove_dir_all(self.hosts[host].disk.join("data")).unwrap();
    }

    /// Cuts the power of these hosts at once, and returns how many bytes their commit logs lost.
    pub(super) fn cut_power(&mut self, hosts: &[usize]) -> usize {
        // The servers are frozen first, or they would see errors that a dead server does not see.
        for &host in hosts {
            self.process(host).signal(Signal::STOP);
        }
        let bytes_before = self.total_log_bytes(hosts);
        for &host in hosts {
            self.hosts[host].cut_power();
            self.process(host).kill();
            self.hosts[host].remount();
        }
        bytes_before - self.total_log_bytes(hosts)
    }

    /// Brings a host back after a power cut.
    pub(super) fn boot(&mut self, host: usize) {
        self.hosts[host].reconnect();
        self.restart(host);
    }

    fn total_log_bytes(&self, hosts: &[usize]) -> usize {
        hosts.iter().map(|host| self.commit_log(*host).len()).sum()
    }

    /// A host's commit log, up to its last byte that is not zero. These tests do not outgrow the
    /// first file. A host without a log gives no bytes.
    fn commit_log(&self, host: usize) -> Vec<u8> {
        const EMPTY_PAGE: [u8; 4096] = [0; 4096];
        let path = self.hosts[host]
            .disk
            .join("data/commitlog")
            .join(FIRST_FILE);
        let mut log = fs::read(path).unwrap_or_default();
        // Whole pages go first, since a debug build is slow to look at megabytes one by one.
        while log.ends_with(&EMPTY_PAGE) {
            log.truncate(log.len() - EMPTY_PAGE.len());
        }
        while log.ends_with(&[0]) {
            log.pop();
        }
        log
    }

    pub(super) fn check_promises(mut self) {
        self.prepare_for_fault();
        self.apps[0].wait_to_receive("later", &self.pending);
        promises::check(&mut self.apps);
        wait_until("three equal logs", || {
            let [first, second, third] = BROKERS.map(|host| self.commit_log(host));
            !first.is_empty() && first == second && first == third
        });
    }
}
