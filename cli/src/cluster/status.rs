//! What a server says about itself. It sends a table of text, and only this file knows the keys.

use std::collections::BTreeMap;
use std::time::Duration;

use retrorocket_client::Error;
use retrorocket_remoting::requests::WAITING_TIMERS;

use super::Cluster;

/// A figure that is missing or is not a number reads as zero.
#[derive(Default)]
pub(crate) struct ServerStatus {
    table: BTreeMap<String, String>,
}

/// How many messages a server took in and gave out.
pub(crate) struct DailyTotals {
    pub(crate) in_yesterday: i64,
    pub(crate) out_yesterday: i64,
    pub(crate) in_today: i64,
    pub(crate) out_today: i64,
}

/// What one server knows of its broker's replicas, under automatic failover.
pub(crate) struct FailoverView<'a> {
    pub(crate) epoch: u64,
    /// The master's address, which is empty if there is no master.
    pub(crate) master: &'a str,
    pub(crate) replicas: Vec<&'a str>,
    pub(crate) in_sync: Vec<&'a str>,
}

impl From<BTreeMap<String, String>> for ServerStatus {
    fn from(table: BTreeMap<String, String>) -> Self {
        Self { table }
    }
}

impl ServerStatus {
    /// Every entry, under the original's names.
    pub(crate) fn table(&self) -> &BTreeMap<String, String> {
        &self.table
    }

    /// The RocketMQ version that the server is, or stands in for.
    pub(crate) fn rocketmq_version(&self) -> &str {
        self.text("brokerVersionDesc")
    }

    /// Returns `None` for a Java server.
    pub(crate) fn retrorocket_version(&self) -> Option<&str> {
        self.table.get("retrorocketVersion").map(String::as_str)
    }

    pub(crate) fn in_per_second(&self) -> f64 {
        self.number("putTps")
    }

    pub(crate) fn out_per_second(&self) -> f64 {
        self.number("getTransferedTps")
    }

    pub(crate) fn log_start_offset(&self) -> u64 {
        self.number("commitLogMinOffset") as u64
    }

    pub(crate) fn log_end_offset(&self) -> u64 {
        self.number("commitLogMaxOffset") as u64
    }

    /// How full the disk of the commit log is, where 1 is full.
    pub(crate) fn log_disk_ratio(&self) -> f64 {
        self.number("commitLogDiskRatio")
    }

    /// How full the disk of the consume queues is, where 1 is full.
    pub(crate) fn queue_disk_ratio(&self) -> f64 {
        self.number("consumeQueueDiskRatio")
    }

    pub(crate) fn daily_totals(&self) -> DailyTotals {
        let growth = |from: &str, to: &str| (self.number(to) - self.number(from)) as i64;
        DailyTotals {
            in_yesterday: growth("msgPutTotalYesterdayMorning", "msgPutTotalTodayMorning"),
            out_yesterday: growth("msgGetTotalYesterdayMorning", "msgGetTotalTodayMorning"),
            in_today: growth("msgPutTotalTodayMorning", "msgPutTotalTodayNow"),
            out_today: growth("msgGetTotalTodayMorning", "msgGetTotalTodayNow"),
        }
    }

    /// By level, how many delayed messages wait. A level without any is left out.
    pub(crate) fn waiting_delays(&self) -> BTreeMap<u32, u64> {
        let parse = |(key, value): (&String, &String)| {
            let level = key.strip_prefix("scheduleMessageOffset_")?.parse().ok()?;
            let (next, end) = value.split_once(',')?;
            let waiting = end.parse::<u64>().ok()?.checked_sub(next.parse().ok()?)?;
            (waiting > 0).then_some((level, waiting))
        };
        self.table.iter().filter_map(parse).collect()
    }

    /// How long the most overdue delayed or timed message has been due. A Java server does not say.
    pub(crate) fn longest_overdue(&self) -> Duration {
        let millis = self
            .number("delayOverdueMillis")
            .max(self.number("timerOverdueMillis"));
        Duration::from_millis(millis as u64)
    }

    pub(crate) fn waiting_timers(&self) -> u64 {
        self.number(WAITING_TIMERS) as u64
    }

    /// Returns `None` for a Java server, which keeps no track of them.
    pub(crate) fn open_transactions(&self) -> Option<u64> {
        self.table.get("openTransactions")?.parse().ok()
    }

    pub(crate) fn oldest_transaction_age(&self) -> Duration {
        Duration::from_millis(self.number("oldestTransactionMillis") as u64)
    }

    /// Returns `None` unless the server runs under automatic failover.
    pub(crate) fn failover(&self) -> Option<FailoverView<'_>> {
        if !self.table.contains_key("failoverEpoch") {
            return None;
        }
        Some(FailoverView {
            epoch: self.number("failoverEpoch") as u64,
            master: self.text("failoverMaster"),
            replicas: self.list("failoverReplicas"),
            in_sync: self.list("failoverInSync"),
        })
    }

    /// Whether a rollback has had it refuse new transactions.
    pub(crate) fn is_paused_for_rollback(&self) -> bool {
        self.table.contains_key("paused_transactions")
    }

    /// Whether a replica that was elected takes writes by now. The first release does not say.
    pub(crate) fn has_taken_over(&self) -> bool {
        self.text("failoverLeads") != "false"
    }

    fn text(&self, key: &str) -> &str {
        self.table.get(key).map_or("", String::as_str)
    }

    fn list(&self, key: &str) -> Vec<&str> {
        self.text(key).split_terminator(';').collect()
    }

    /// A rate comes as several numbers, for longer and longer windows. This reads the first.
    fn number(&self, key: &str) -> f64 {
        let first = self.text(key).split(' ').next().unwrap_or_default();
        first.parse().unwrap_or(0.0)
    }
}

impl Cluster {
    pub(crate) async fn server_status(&self, address: &str) -> Result<ServerStatus, Error> {
        Ok(self.admin.at(address).status().await?.into())
    }
}
