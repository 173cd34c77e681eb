//! Three name servers and three replicas on six hosts, under two Java applications that send and consume throughout.

use std::collections::BTreeSet;
use std::fs;
use std::time::Instant;

use retrorocket_compat_tests::{Driver, Kind, Process, Replicas, Site, http, wait_for, wait_until};
use rustix::process::Signal;

use super::hosts::Host;
use crate::promises;

/// Hosts 0 to 2 have the replicas, and these the name servers.
pub(super) const CONTROLLERS: [usize; 3] = [3, 4, 5];
const METRICS_PORT: u16 = 5557;

pub(super) struct Cluster<'a> {
    /// The first sends, and both share the orderly queues.
    apps: [Driver; 2],
    pub(super) set: Replicas,
    pub(super) hosts: Vec<Host<'a>>,
    site: &'a Site,
    /// The delayed and the undecided messages that were sent before faults.
    pending: BTreeSet<String>,
}

/// Hosts by what they do when a fault begins.
#[derive(Clone, Copy)]
pub(super) struct Roles {
    pub(super) master: usize,
    pub(super) followers: [usize; 2],
    /// The controller that decides.
    pub(super) leader: usize,
}

impl<'a> Cluster<'a> {
    pub(super) fn start(site: &'a Site, settings: &str) -> Self {
        let hosts = Host::on_new_switch(site, 6);
        let address = |host: usize| format!("{}:9876", hosts[host].ip);
        let list = CONTROLLERS.map(address).join(";");
        let peers = CONTROLLERS
            .map(|host| format!("n{host}-{}", address(host)))
            .join(";");
        let name_servers = CONTROLLERS.map(|number| {
            let (host @ Host { ip, disk, .. }, peers) = (&hosts[number], &peers);
            let own = format!(
                "bindAddress={ip}\nlistenPort=9876\nmetricsPromExporterPort={METRICS_PORT}\nenableControllerInNamesrv=true\n\
                 controllerDLegerPeers={peers}\ncontrollerDLegerSelfId=n{number}\ncontrollerStorePath={}/data",
                disk.display()
            );
            let mut name_server = host.within(|| site.name_server_with(Kind::Ours, &own));
            name_server.address = address(number);
            name_server
        });
        let brokers = hosts[..3].iter().map(|host @ Host { ip, disk, .. }| {
            let own = format!(
                "bindAddress={ip}\nbrokerIP1={ip}\nbrokerIP2={ip}\nstorePathRootDir={0}/data\n\
                 storePathCommitLog={0}/data/commitlog\nenableControllerMode=true\nmessageDelayLevel=2s\n\
                 transactionTimeOut=2000\ntransactionCheckInterval=500\n{settings}",
                disk.display()
            );
            let mut broker = host.within(|| site.broker(Kind::Ours, &list, &own));
            broker.address = format!("{ip}:{}", broker.port);
            broker
        });
        let set = Replicas {
            brokers: brokers.collect(),
            name_servers: name_servers.into(),
            name_server_list: list,
        };
        for (topic, queues) in [("T", 2), ("Later", 1)] {
            set.brokers[set.await_in_sync(3)]
                .wire()
                .create_topic(topic, queues);
            set.name_servers
                .iter()
                .for_each(|it| wait_until("the route", || it.wire().routed(topic).len() == 3));
        }
        // As the manual advises. Clients that poll every second are never quiet, and so never hung up on.
        fs::write("/proc/sys/net/ipv4/tcp_retries2", "5").unwrap();
        let mut apps = [(); 2].map(|()| Driver::start_eager(site, &set.name_server_list));
        apps.iter_mut()
            .for_each(|app| app.run("consume group=g topic=T orderly=true"));
        apps[0].run("consume group=later topic=Later");
        apps[0].run("stream topic=T prefix=m pauseMillis=25");
        Self {
            apps,
            set,
            hosts,
            site,
            pending: BTreeSet::new(),
        }
    }

    /// Waits for full health, and leaves a delayed message and an open transaction for the next fault to meet.
    pub(super) fn calm(&mut self) -> Roles {
        self.set.await_in_sync(3);
        self.await_sends(20);
        promises::await_deliveries(&self.apps);
        let leads = |host: &usize| {
            let page = http(
                &format!("{}:{METRICS_PORT}", self.hosts[*host].ip),
                "/metrics",
                &[],
                None,
            )
            .1;
            page.lines()
                .any(|line| line == "retrorocket_controller_leader 1")
        };
        let leader = wait_for("a leader", || CONTROLLERS.into_iter().find(leads));
        for (kind, event) in [("delay=1", "SENT"), ("transaction=UNKNOW", "PREPARED")] {
            let body = wait_for("a send", || {
                let prefix = format!("later{:x}-", fastrand::u64(..));
                self.apps[0].run(&format!("send topic=Later prefix={prefix} {kind}"));
                let body = prefix + "0";
                let is_taken = self.apps[0]
                    .events(event)
                    .iter()
                    .any(|it| it["body"] == body && it["status"] == "SEND_OK");
                is_taken.then_some(body)
            });
            self.pending.insert(body);
        }
        let master = self.set.await_in_sync(3);
        Roles {
            master,
            followers: [1, 2].map(|step| (master + step) % 3),
            leader,
        }
    }

    /// Waits until a broker that is on none of these hosts answers `SEND_OK`.
    #[track_caller]
    pub(super) fn await_master_without(&self, fault: &str, hosts: &[usize]) {
        let takes_sends =
            |host: usize| self.set.brokers[host].wire().send("Probe", "", "x").code == 0;
        let started = Instant::now();
        wait_until(&format!("a master after {fault}"), || {
            (0..3).filter(|host| !hosts.contains(host)).any(takes_sends)
        });
        println!(
            "SEND_OK {:.1} s after {fault}",
            started.elapsed().as_secs_f64()
        );
    }

    /// The same, and then until the Java client has found that broker.
    #[track_caller]
    pub(super) fn await_service_without(&self, fault: &str, hosts: &[usize]) {
        self.await_master_without(fault, hosts);
        self.await_sends(3);
    }

    #[track_caller]
    pub(super) fn await_sends(&self, count: usize) {
        self.apps[0].wait_for_more_sends(count);
    }

    pub(super) fn process(&mut self, host: usize) -> &mut Process {
        match host {
            0..3 => &mut self.set.brokers[host].process,
            _ => &mut self.set.name_servers[host - 3].process,
        }
    }

    pub(super) fn restart(&mut self, host: usize) {
        self.hosts[host].within(|| match host {
            0..3 => self.set.brokers[host].restart(self.site, Kind::Ours),
            _ => self.set.name_servers[host - 3].restart(self.site, Kind::Ours),
        });
    }

    pub(super) fn empty_disk(&mut self, host: usize) {
        self.process(host).kill();
        fs::remove_dir_all(self.hosts[host].disk.join("data")).unwrap();
    }

    /// Returns how many bytes the hosts' logs lost.
    pub(super) fn cut_power(&mut self, hosts: &[usize]) -> usize {
        // Frozen first, or a server would see errors that a dead one does not.
        hosts
            .iter()
            .for_each(|host| self.process(*host).signal(Signal::STOP));
        let written = |cluster: &Self| {
            hosts
                .iter()
                .map(|host| cluster.log(*host).len())
                .sum::<usize>()
        };
        let before = written(self);
        for &host in hosts {
            self.hosts[host].cut_power();
            self.process(host).kill();
            self.hosts[host].remount();
        }
        before - written(self)
    }

    pub(super) fn boot(&mut self, host: usize) {
        self.hosts[host].reconnect();
        self.restart(host);
    }

    /// Up to its last byte that is not zero. These tests do not outgrow the first file.
    fn log(&self, host: usize) -> Vec<u8> {
        let mut log = fs::read(
            self.hosts[host]
                .disk
                .join("data/commitlog/00000000000000000000"),
        )
        .unwrap_or_default();
        let pages = log
            .chunks(4096)
            .rposition(|page| page != [0; 4096])
            .map_or(0, |last| last + 1);
        log.truncate(
            log[..pages * 4096]
                .iter()
                .rposition(|byte| *byte != 0)
                .map_or(0, |last| last + 1),
        );
        log
    }

    pub(super) fn check_promises(mut self) {
        self.calm();
        self.apps[0].wait_to_receive("later", &self.pending);
        promises::check(&mut self.apps);
        wait_until("three equal logs", || {
            let logs = [0, 1, 2].map(|host| self.log(host));
            !logs[0].is_empty() && logs.iter().all(|log| *log == logs[0])
        });
    }
}
