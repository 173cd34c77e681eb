//! Steers `Driver.java`, an application on a stock Java client. That file lists its commands.

use std::collections::{BTreeSet, HashMap};
use std::process::Command;

use crate::process::Process;
use crate::site::Site;
use crate::wait::wait_until;

/// A JVM option that lengthens the clients' timeouts, for tests in which no server fails.
pub const PATIENT_CLIENTS: &str = "-DpatientClients=true";

/// The `name=value` words of a line that the application printed.
pub type Event = HashMap<String, String>;

pub struct Driver {
    process: Process,
    commands_run: usize,
}

fn parse_event(line: &str) -> Event {
    line.split(' ')
        .filter_map(|word| word.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

impl Driver {
    /// Starts an application on the 3.2.6 client.
    pub fn start(site: &Site, name_servers: &str) -> Self {
        Self::start_with(site, "original", &[], name_servers)
    }

    /// Starts an application on the 3.2.6 client that asks for routes every second, in place of
    /// every 30 seconds.
    pub fn start_eager(site: &Site, name_servers: &str) -> Self {
        Self::start_with(site, "original", &["-DpollMillis=1000"], name_servers)
    }

    /// Starts an application on the jars of `profile`, with these JVM options.
    pub fn start_with(site: &Site, profile: &str, options: &[&str], name_servers: &str) -> Self {
        let mut command = site.java(profile, options);
        Self::spawn(command.args(["Driver", name_servers]))
    }

    /// Starts any application that is steered in this way.
    pub fn spawn(command: &mut Command) -> Self {
        Self {
            process: Process::spawn("driver", command),
            commands_run: 0,
        }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Gives the application a command, and waits until it is done.
    #[track_caller]
    pub fn run(&mut self, command: &str) {
        self.commands_run += 1;
        self.process.write_line(command);
        self.process.wait_for_lines("DONE", self.commands_run);
    }

    /// The events of one kind so far. `kind` is `SENT`, `PREPARED`, `FAILED` or `GOT`.
    pub fn events(&self, kind: &str) -> Vec<Event> {
        self.process
            .stdout()
            .iter()
            .filter_map(|line| line.strip_prefix(kind))
            .map(parse_event)
            .collect()
    }

    /// The bodies of the sends that were answered `SEND_OK`.
    pub fn acknowledged(&self) -> BTreeSet<String> {
        self.events("SENT")
            .into_iter()
            .filter(|sent| sent["status"] == "SEND_OK")
            .map(|sent| sent["body"].clone())
            .collect()
    }

    /// The bodies that were delivered to a group, in the order of delivery and with any repeats.
    pub fn received(&self, group: &str) -> Vec<String> {
        self.events("GOT")
            .into_iter()
            .filter(|got| got["group"] == group)
            .map(|got| got["body"].clone())
            .collect()
    }

    #[track_caller]
    pub fn wait_to_receive(&self, group: &str, bodies: &BTreeSet<String>) {
        assert!(!bodies.is_empty(), "there is nothing to wait for");
        wait_until(&format!("{} messages for {group}", bodies.len()), || {
            bodies.is_subset(&self.received(group).into_iter().collect())
        });
    }

    /// Waits for this many more sends to be acknowledged.
    #[track_caller]
    pub fn wait_for_more_sends(&self, count: usize) {
        let before = self.acknowledged().len();
        wait_until("more sends to succeed", || {
            self.acknowledged().len() >= before + count
        });
    }
}
