//! Hosts with a network stack and a disk of their own, so that packets can be dropped and power can
//! be cut.
//!
//! All hosts live in namespaces that belong to the calling thread. Their network has no way out,
//! and ends with the test.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use nix::sched::{CloneFlags, setns, unshare};
use retrorocket_compat_tests::{Output, Site};

/// The address of the test itself and of its Java clients.
pub(super) const APPLICATIONS: &str = "10.0.0.1";

/// Runs a command that must succeed, and returns its stdout. `line` is split at blanks.
#[track_caller]
pub(super) fn run(site: &Site, line: &str) -> String {
    let mut words = line.split(' ');
    let program = words.next().unwrap();
    let output = Output::of(site.command(program).args(words));
    assert!(output.is_ok(), "{line}: {}", output.stderr);
    output.stdout
}

/// Makes a network namespace, which lasts as long as the file stays open.
fn new_network() -> File {
    let thread = std::thread::spawn(|| {
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        File::open("/proc/thread-self/ns/net").unwrap()
    });
    thread.join().unwrap()
}

pub(super) struct Host<'a> {
    site: &'a Site,
    /// This also names the host's port on the switch, its disk image and its mount point.
    name: String,
    network: File,
    pub(super) ip: String,
    pub(super) disk: PathBuf,
}

impl<'a> Host<'a> {
    /// Moves this thread, and whatever it starts afterwards, onto a switch with this many hosts.
    pub(super) fn on_new_switch(site: &'a Site, count: usize) -> Vec<Self> {
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).expect("these tests need root");
        run(site, "mount --make-rprivate /");
        run(site, "ip link set lo up");
        run(site, "ip link add switch up type bridge");
        run(
            site,
            &format!("ip address add {APPLICATIONS}/24 dev switch"),
        );
        let mut hosts = Vec::new();
        for number in 0..count {
            hosts.push(Self::new(site, number));
        }
        hosts
    }

    fn new(site: &'a Site, number: usize) -> Self {
        let name = format!("host{number}");
        let host = Self {
            site,
            network: new_network(),
            ip: format!("10.0.0.{}", 10 + number),
            disk: site.path().join(&name),
            name,
        };
        host.connect_to_switch();
        fs::create_dir(&host.disk).unwrap();
        run(site, &format!("mkfs.ext4 -q {}.img 256M", host.name));
        host.mount();
        host
    }

    fn connect_to_switch(&self) {
        let name = &self.name;
        let network = format!(
            "/proc/{}/fd/{}",
            std::process::id(),
            self.network.as_raw_fd()
        );
        let add_link =
            format!("ip link add {name} up master switch type veth peer name eth0 netns {network}");
        run(self.site, &add_link);
        self.run(&format!("ip address add {}/24 dev eth0", self.ip));
        self.run("ip link set lo up");
        self.run("ip link set eth0 up");
    }

    fn mount(&self) {
        run(self.site, &format!("mount -o loop {0}.img {0}", self.name));
    }

    /// Does `work` on this host's network, where any process that it starts stays.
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

    /// Silently drops packets. `rule` is an iptables chain, and optionally a match.
    pub(super) fn drop_packets(&self, rule: &str) {
        self.run(&format!("iptables -w -A {rule} -j DROP"));
    }

    /// Stops dropping packets.
    pub(super) fn reconnect(&self) {
        self.run("iptables -w -F");
    }

    /// Silences the host without a word to its peers, and discards the writes that have not yet
    /// reached its disk.
    pub(super) fn cut_power(&self) {
        self.drop_packets("INPUT");
        self.drop_packets("OUTPUT");
        run(self.site, &format!("xfs_io -x -c shutdown {}", self.name));
    }

    pub(super) fn remount(&self) {
        run(self.site, &format!("umount {}", self.name));
        self.mount();
    }
}

impl Drop for Host<'_> {
    fn drop(&mut self) {
        Output::of(self.site.command("umount").args(["--lazy", &self.name]));
    }
}
