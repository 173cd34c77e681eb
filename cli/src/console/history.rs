//! What the overview remembers of the cluster. It is refreshed only while someone looks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::cluster::Cluster;
use crate::cluster::doctor::Finding;
use crate::cluster::survey::{BrokerStatus, ServerAnswer};

/// However many browsers look, the cluster is asked at most this often.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// The doctor asks much more than a refresh does, and so runs less often.
const DOCTOR_INTERVAL: Duration = Duration::from_secs(15);
const SAMPLES_KEPT_FOR: Duration = Duration::from_secs(600);
const DEPARTED_SERVERS_KEPT_FOR: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct History {
    pub(super) brokers: Vec<BrokerStatus>,
    /// The largest backlog is first.
    pub(super) backlogs: Vec<Backlog>,
    pub(super) findings: Vec<Finding>,
    /// The oldest sample is first.
    pub(super) samples: VecDeque<Sample>,
    doctor_ran_at: Option<Instant>,
    /// Every server that has been registered lately, by address.
    known_servers: BTreeMap<String, KnownServer>,
}

pub(super) struct Backlog {
    pub(super) group: String,
    pub(super) messages: i64,
}

/// The totals of the whole cluster at one time.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) taken_at: Instant,
    pub(super) in_per_second: f64,
    pub(super) out_per_second: f64,
    pub(super) backlog: f64,
}

impl Sample {
    pub(super) fn zero() -> Self {
        Self {
            taken_at: Instant::now(),
            in_per_second: 0.0,
            out_per_second: 0.0,
            backlog: 0.0,
        }
    }
}

pub(super) struct KnownServer {
    pub(super) address: String,
    pub(super) broker_name: String,
    last_registered_at: Instant,
}

impl History {
    pub(super) fn servers(&self) -> impl Iterator<Item = &ServerAnswer> {
        self.brokers.iter().flat_map(|broker| &broker.servers)
    }

    /// The servers that were registered lately and are not any more.
    pub(super) fn departed_servers(&self) -> Vec<&KnownServer> {
        let is_registered = |address: &str| self.servers().any(|server| server.address == address);
        self.known_servers
            .values()
            .filter(|known| !is_registered(&known.address))
            .collect()
    }

    /// After a failure, the parts that were not reached keep their older values.
    pub(super) async fn refresh_if_due(&mut self, cluster: &Cluster) -> Result<()> {
        if let Some(latest) = self.samples.back()
            && latest.taken_at.elapsed() <= REFRESH_INTERVAL
        {
            return Ok(());
        }
        self.brokers = cluster.broker_statuses().await?;
        self.remember_servers();
        self.refresh_backlogs(cluster).await?;
        self.run_doctor_if_due(cluster).await?;
        self.add_sample();
        Ok(())
    }

    fn remember_servers(&mut self) {
        for status in &self.brokers {
            for server in &status.servers {
                let known = KnownServer {
                    address: server.address.clone(),
                    broker_name: status.broker.name.clone(),
                    last_registered_at: Instant::now(),
                };
                self.known_servers.insert(server.address.clone(), known);
            }
        }
        self.known_servers
            .retain(|_, known| known.last_registered_at.elapsed() < DEPARTED_SERVERS_KEPT_FOR);
    }

    async fn refresh_backlogs(&mut self, cluster: &Cluster) -> Result<()> {
        let mut reachable = Vec::new();
        for status in &self.brokers {
            if status.first_status().is_some() {
                reachable.push(status.broker.clone());
            }
        }
        let names = cluster.group_names().await?;
        let mut backlogs = Vec::new();
        for group in cluster.groups_on(&reachable, names).await {
            backlogs.push(Backlog {
                messages: group.progress.backlog(),
                group: group.name,
            });
        }
        backlogs.sort_by_key(|backlog| Reverse(backlog.messages));
        self.backlogs = backlogs;
        Ok(())
    }

    async fn run_doctor_if_due(&mut self, cluster: &Cluster) -> Result<()> {
        if let Some(ran_at) = self.doctor_ran_at
            && ran_at.elapsed() <= DOCTOR_INTERVAL
        {
            return Ok(());
        }
        let started = Instant::now();
        self.findings = cluster.findings().await?;
        self.doctor_ran_at = Some(started);
        Ok(())
    }

    fn add_sample(&mut self) {
        let mut sample = Sample::zero();
        for server in self.servers() {
            if let Ok(status) = &server.status {
                sample.in_per_second += status.in_per_second();
                sample.out_per_second += status.out_per_second();
            }
        }
        for backlog in &self.backlogs {
            sample.backlog += backlog.messages as f64;
        }
        self.samples.push_back(sample);
        self.samples
            .retain(|sample| sample.taken_at.elapsed() < SAMPLES_KEPT_FOR);
    }
}
