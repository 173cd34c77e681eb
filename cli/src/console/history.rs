//! What the overview remembers of the cluster. It is refreshed only while someone looks.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::cluster::Cluster;
use crate::cluster::doctor::Examination;
use crate::cluster::survey::{Server, Survey};

/// However many browsers look, the cluster is asked at most this often.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// The doctor asks much more than a refresh does, and so runs less often.
const DOCTOR_INTERVAL: Duration = Duration::from_secs(15);
const SAMPLES_KEPT_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct History {
    latest: Option<Arc<Snapshot>>,
    /// The oldest sample is first.
    pub(super) samples: VecDeque<Sample>,
}

/// The cluster at one time.
pub(super) struct Snapshot {
    pub(super) survey: Arc<Survey>,
    pub(super) notices: Vec<String>,
    /// The largest is first, and groups without one are left out.
    pub(super) backlogs: Vec<Backlog>,
    pub(super) doctor: Arc<DoctorsVisit>,
    pub(super) totals: Sample,
}

pub(super) struct DoctorsVisit {
    pub(super) examination: Result<Examination>,
    /// When these change, the examination is out of date.
    absences: Vec<String>,
    made_at: Instant,
}

pub(super) struct Backlog {
    pub(super) group: String,
    pub(super) messages: i64,
}

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) taken_at: Instant,
    pub(super) in_per_second: f64,
    pub(super) out_per_second: f64,
    pub(super) backlog: f64,
    pub(super) is_partial: bool,
}

impl History {
    pub(super) async fn refresh_if_due(&mut self, cluster: &Cluster) -> Arc<Snapshot> {
        if let Some(latest) = &self.latest
            && latest.totals.taken_at.elapsed() <= REFRESH_INTERVAL
        {
            return latest.clone();
        }
        let survey = cluster.survey().await.clone();
        // This fails only for want of a name server, which the notices say.
        let backlogs = backlogs(cluster).await.unwrap_or_default();
        let doctor = self.visit_if_due(cluster).await;
        let statuses = || survey.servers().filter_map(Server::status);
        let totals = Sample {
            taken_at: Instant::now(),
            in_per_second: statuses().map(|status| status.in_per_second()).sum(),
            out_per_second: statuses().map(|status| status.out_per_second()).sum(),
            backlog: backlogs.iter().map(|backlog| backlog.messages as f64).sum(),
            is_partial: cluster.is_partial(),
        };
        self.samples.push_back(totals);
        self.samples
            .retain(|sample| sample.taken_at.elapsed() < SAMPLES_KEPT_FOR);
        let snapshot = Snapshot {
            survey,
            notices: cluster.take_notices(),
            backlogs,
            doctor,
            totals,
        };
        self.latest.insert(Arc::new(snapshot)).clone()
    }

    async fn visit_if_due(&self, cluster: &Cluster) -> Arc<DoctorsVisit> {
        let absences = cluster.survey().await.absences();
        if let Some(latest) = &self.latest
            && latest.doctor.absences == absences
            && latest.doctor.made_at.elapsed() <= DOCTOR_INTERVAL
        {
            return latest.doctor.clone();
        }
        Arc::new(DoctorsVisit {
            examination: cluster.examine().await,
            absences,
            made_at: Instant::now(),
        })
    }
}

async fn backlogs(cluster: &Cluster) -> Result<Vec<Backlog>> {
    let mut backlogs = Vec::new();
    for group in cluster.groups(cluster.group_names().await?).await? {
        backlogs.push(Backlog {
            messages: group.progress.backlog(),
            group: group.name,
        });
    }
    backlogs.retain(|backlog| backlog.messages > 0);
    backlogs.sort_by_key(|backlog| Reverse(backlog.messages));
    Ok(backlogs)
}
