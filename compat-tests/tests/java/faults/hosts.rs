//! Hosts with a network stack and a disk of their own, so that packets can be dropped and power can be cut.
//!
//! All of it lives in namespaces of the calling thread. It has no way out, and ends with the test.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use nix::sched::{CloneFlags, setns, unshare};
use retrorocket_compat_tests::{Process, Site};

/// Where the test and its Java clients are.
pub(super) const APPLICATIONS: &str = "10.0.0.1";

/// `line` is split at blanks.
#[track_caller]
pub(super) fn run(site: &Site, line: &str) -> String {
    let mut words = line.split(' ');
    let (status, stdout, stderr) = Process::run(site.command(words.next().unwrap()).args(words));
    assert_eq!(status, Some(0), "{line}: {stderr}");
    stdout
}

pub(super) struct Host<'a> {
    site: &'a Site,
    name: String,
    network: File,
    pub(super) ip: String,
    pub(super) disk: PathBuf,
}

impl<'a> Host<'a> {
    /// Moves this thread, and whatever it starts from now on, onto a switch with this many hosts.
    pub(super) fn on_new_switch(site: &'a Site, count: usize) -> Vec<Self> {
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).expect("these tests need root");
        run(site, "mount --make-rprivate /");
        run(site, "ip link set lo up");
        run(site, "ip link add switch up type bridge");
        run(
            site,
            &format!("ip address add {APPLICATIONS}/24 dev switch"),
        );
        (0..count).map(|number| Self::new(site, number)).collect()
    }

    fn new(site: &'a Site, number: usize) -> Self {
        let network = std::thread::spawn(|| {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            File::open("/proc/thread-self/ns/net").unwrap()
        });
        let (name, ip) = (format!("host{number}"), format!("10.0.0.{}", 10 + number));
        let host = Self {
            site,
            network: network.join().unwrap(),
            disk: site.path().join(&name),
            name,
            ip,
        };
        let (name, network) = (
            &host.name,
            format!(
                "/proc/{}/fd/{}",
                std::process::id(),
                host.network.as_raw_fd()
            ),
        );
        run(
            site,
            &format!(
                "ip link add {name} up master switch type veth peer name eth0 netns {network}"
            ),
        );
        host.run(&format!("ip address add {}/24 dev eth0", host.ip));
        ["lo", "eth0"]
            .iter()
            .for_each(|link| host.run(&format!("ip link set {link} up")));
        fs::create_dir(&host.disk).unwrap();
        run(site, &format!("mkfs.ext4 -q {name}.img 256M"));
        host.mount();
        host
    }

    fn mount(&self) {
        run(self.site, &format!("mount -o loop {0}.img {0}", self.name));
    }

    /// Processes that `work` starts run on this host.
    pub(super) fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        std::thread::scope(|scope| {
            let inside = scope.spawn(|| {
                setns(&self.network, CloneFlags::CLONE_NEWNET).unwrap();
                work()
            });
            inside.join().unwrap()
        })
    }

    fn run(&self, line: &str) {
        self.within(|| run(self.site, line));
    }

    /// Silently drops the packets of an iptables chain and match.
    pub(super) fn drop_packets(&self, rule: &str) {
        self.run(&format!("iptables -w -A {rule} -j DROP"));
    }

    pub(super) fn reconnect(&self) {
        self.run("iptables -w -F");
    }

    /// No peer hears of it, and the disk keeps only what had been written to it.
    pub(super) fn cut_power(&self) {
        ["INPUT", "OUTPUT"]
            .iter()
            .for_each(|chain| self.drop_packets(chain));
        run(self.site, &format!("xfs_io -x -c shutdown {}", self.name));
    }

    pub(super) fn remount(&self) {
        run(self.site, &format!("umount {}", self.name));
        self.mount();
    }
}

impl Drop for Host<'_> {
    fn drop(&mut self) {
        Process::run(self.site.command("umount").args(["--lazy", &self.name]));
    }
}
