//! Three name servers and three replicas on six hosts. A host is named by its index.

use std::fs;

use retrorocket_compat_tests::{
    Broker, Driver, FIRST_FILE, Kind, NameServer, Process, Replicas, Site,
};
use rustix::process::Signal;

use super::hosts::{self, Host};

/// The hosts of the brokers. A broker has the same index among the replicas as its host has.
pub(super) const BROKERS: [usize; 3] = [0, 1, 2];
/// The hosts of the name servers, each of which runs a controller.
pub(super) const CONTROLLERS: [usize; 3] = [3, 4, 5];
pub(super) const NAME_SERVER_PORT: u16 = 9876;
pub(super) const METRICS_PORT: u16 = 5557;

pub(super) struct Servers<'a> {
    pub(super) replicas: Replicas,
    pub(super) hosts: Vec<Host<'a>>,
    site: &'a Site,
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

/// The index of the name server on this host, if the host has one.
fn name_server_index(host: usize) -> Option<usize> {
    CONTROLLERS
        .iter()
        .position(|controller| *controller == host)
}

impl<'a> Servers<'a> {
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
        Self {
            replicas,
            hosts,
            site,
        }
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

    /// The position in `CONTROLLERS` of the name server to which an application has a socket in
    /// this state, as `ss` calls it.
    pub(super) fn name_server_of(&self, app: &Driver, state: &str) -> Option<usize> {
        let list_sockets = format!("ss -Htnp state {state} dport = :{NAME_SERVER_PORT}");
        let sockets = hosts::run(self.site, &list_sockets);
        let owner = format!("pid={},", app.id());
        let socket = sockets.lines().find(|line| line.contains(&owner))?;
        CONTROLLERS
            .iter()
            .position(|host| socket.contains(&format!("{}:", self.hosts[*host].ip)))
    }

    /// Whether the kernel has stopped accepting connections for the name server on this host.
    pub(super) fn has_full_backlog(&self, host: usize) -> bool {
        let list_listener = format!("ss -Htln sport = :{NAME_SERVER_PORT}");
        let listener = self.hosts[host].within(|| hosts::run(self.site, &list_listener));
        let mut figures = listener
            .split(' ')
            .filter_map(|word| word.parse::<u32>().ok());
        let waiting = figures.next().unwrap();
        let backlog = figures.next().unwrap();
        waiting > backlog
    }

    fn total_log_bytes(&self, hosts: &[usize]) -> usize {
        hosts.iter().map(|host| self.commit_log(*host).len()).sum()
    }

    /// A host's commit log, up to its last byte that is not zero. These tests do not outgrow the
    /// first file. A host without a log gives no bytes.
    pub(super) fn commit_log(&self, host: usize) -> Vec<u8> {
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
}
