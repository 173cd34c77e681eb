//! Steers `Driver.java`, an application on a stock Java client.

use std::collections::{BTreeSet, HashMap};

use crate::{Process, Site, wait_until};

pub type Event = HashMap<String, String>;

pub struct Driver {
    process: Process,
    commands: usize,
}

impl Driver {
    /// With the 3.2.6 client.
    pub fn start(site: &Site, name_servers: &str) -> Self {
        Self::start_with(site, "original", &[], name_servers)
    }

    /// Its clients ask for routes every second, in place of every 30.
    pub fn start_eager(site: &Site, name_servers: &str) -> Self {
        Self::start_with(site, "original", &["-DpollMillis=1000"], name_servers)
    }

    pub fn start_with(site: &Site, profile: &str, options: &[&str], name_servers: &str) -> Self {
        Self {
            process: Process::spawn(
                "driver",
                site.java(profile, options).args(["Driver", name_servers]),
            ),
            commands: 0,
        }
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    #[track_caller]
    pub fn run(&mut self, command: &str) {
        self.commands += 1;
        self.process.say(command);
        self.process.wait_for_lines("DONE", self.commands);
    }

    /// `kind` is `SENT`, `PREPARED`, `FAILED` or `GOT`.
    pub fn events(&self, kind: &str) -> Vec<Event> {
        let parse = |line: &str| {
            line.split(' ')
                .filter_map(|word| word.split_once('='))
                .map(|(k, v)| (k.into(), v.into()))
                .collect()
        };
        self.process
            .stdout()
            .iter()
            .filter_map(|line| line.strip_prefix(kind))
            .map(parse)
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

    /// In the order of delivery, repeats included.
    pub fn received(&self, group: &str) -> Vec<String> {
        self.events("GOT")
            .into_iter()
            .filter(|got| got["group"] == group)
            .map(|got| got["body"].clone())
            .collect()
    }

    #[track_caller]
    pub fn wait_to_receive(&self, group: &str, bodies: &BTreeSet<String>) {
        assert!(!bodies.is_empty());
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
