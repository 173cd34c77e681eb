//! The series that the exporter makes from `brokerStatus`.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;

use retrorocket_core::Core;
use retrorocket_core::stats::Stats;
use retrorocket_message::LogOffset;
use retrorocket_remoting::frame::{VERSION, version_name};
use retrorocket_service::metrics::{Labels, Page};
use retrorocket_store::Store;

use crate::figures;

/// The dashboards show these, and this broker has no such queues.
const ABSENT_QUEUES: [&str; 4] = [
    "dispatch_behind_bytes",
    "send_threadpoolqueue_headwait_timemills",
    "pull_threadpoolqueue_headwait_timemills",
    "query_threadpoolqueue_headwait_timemills",
];
/// The upper ends of the bands of append times. The last of the names is for all that took longer.
const BAND_MILLIS: [u64; 12] = [
    1, 10, 50, 100, 200, 500, 1000, 2000, 3000, 4000, 5000, 10_000,
];
const BAND_NAMES: [&str; 13] = [
    "0ms",
    "0to10ms",
    "10to50ms",
    "50to100ms",
    "100to200ms",
    "200to500ms",
    "500to1s",
    "1to2s",
    "2to3s",
    "3to4s",
    "4to5s",
    "5to10s",
    "10stomore",
];

struct Series<'a> {
    page: &'a mut Page,
    labels: &'a Labels<'a>,
}

pub(super) fn add(core: &Core, page: &mut Page) -> io::Result<()> {
    let settings = core.settings.get();
    let labels: &Labels<'_> = &[
        ("cluster", &settings.cluster),
        ("brokerIP", &settings.address()),
        ("brokerHost", ""),
        ("des", &version_name(VERSION)),
        ("boottime", &core.stats.boot_time().to_string()),
        ("broker_version", &VERSION.to_string()),
    ];
    let mut series = Series { page, labels };
    series.add_store(&core.store)?;
    series.add_totals(&core.stats);
    series.add_rates(&core.stats);
    add_slave_lags(core, page);
    Ok(())
}

impl Series<'_> {
    fn add(&mut self, name: &str, help: &str, value: f64) {
        self.page.gauge(
            &format!("rocketmq_brokeruntime_{name}"),
            help,
            self.labels,
            value,
        );
    }

    /// Adds a series that `brokerStatus` shows under `key`.
    fn add_figure(&mut self, name: &str, key: &str, value: f64) {
        self.add(name, &format!("{key} of brokerStatus."), value);
    }

    fn add_store(&mut self, store: &Store) -> io::Result<()> {
        let volumes = store.volumes()?;
        let log = store.log();
        self.add_figure(
            "commitlog_disk_ratio",
            "commitLogDiskRatio",
            volumes.log.ratio(),
        );
        self.add_figure(
            "consumequeue_disk_ratio",
            "consumeQueueDiskRatio",
            volumes.queues.ratio(),
        );
        self.add_figure(
            "commitlog_minoffset",
            "commitLogMinOffset",
            log.start().get() as f64,
        );
        self.add_figure(
            "commitlog_maxoffset",
            "commitLogMaxOffset",
            log.end().get() as f64,
        );
        self.add_figure(
            "earliest_message_timestamp",
            "earliestMessageTimeStamp",
            figures::earliest_millis(store)? as f64,
        );
        self.add(
            "commitlogdir_capacity_free",
            "Free bytes of the log's volume.",
            volumes.log.free_bytes as f64,
        );
        self.add(
            "commitlogdir_capacity_total",
            "Bytes of the log's volume.",
            volumes.log.total_bytes as f64,
        );
        for name in ABSENT_QUEUES {
            self.add(name, "Always 0: nothing queues here.", 0.0);
        }
        Ok(())
    }

    fn add_totals(&mut self, stats: &Stats) {
        let now = stats.totals();
        let today = stats.totals_this_morning();
        let yesterday = stats.totals_yesterday_morning();
        for (name, key, total) in [
            (
                "msg_put_total_today_now",
                "msgPutTotalTodayNow",
                now.puts.messages,
            ),
            (
                "msg_gettotal_today_now",
                "msgGetTotalTodayNow",
                now.gets.messages,
            ),
            (
                "msg_puttotal_todaymorning",
                "msgPutTotalTodayMorning",
                today.puts.messages,
            ),
            (
                "msg_gettotal_todaymorning",
                "msgGetTotalTodayMorning",
                today.gets.messages,
            ),
            (
                "msg_puttotal_yesterdaymorning",
                "msgPutTotalYesterdayMorning",
                yesterday.puts.messages,
            ),
            (
                "msg_gettotal_yesterdaymorning",
                "msgGetTotalYesterdayMorning",
                yesterday.gets.messages,
            ),
            (
                "put_message_size_total",
                "putMessageSizeTotal",
                now.puts.bytes,
            ),
        ] {
            self.add_figure(name, key, total as f64);
        }
        self.add_figure(
            "put_message_average_size",
            "putMessageAverageSize",
            figures::average_message_bytes(now),
        );
        let counts = stats.latencies().appends.regroup(&BAND_MILLIS);
        for (band, count) in BAND_NAMES.into_iter().zip(counts) {
            self.add(
                &format!("pmdt_{band}"),
                "Messages whose append took this long.",
                count as f64,
            );
        }
    }

    fn add_rates(&mut self, stats: &Stats) {
        for figures::Throughput { name, per_second } in figures::throughputs(stats) {
            for ((_, seconds), rate) in figures::WINDOWS.into_iter().zip(per_second) {
                let help = format!("{name}Tps of brokerStatus, over {seconds} s.");
                self.add(
                    &format!("{}_tps{seconds}", name.to_lowercase()),
                    &help,
                    rate,
                );
            }
        }
    }
}

/// The stream does not say which port a slave serves on, so those on one host count as their
/// slowest.
fn add_slave_lags(core: &Core, page: &mut Page) {
    let settings = core.settings.get();
    let mut by_host: BTreeMap<IpAddr, LogOffset> = BTreeMap::new();
    for (slave, end) in core.slaves.log_ends() {
        let slowest = by_host.entry(slave.ip()).or_insert(end);
        *slowest = end.min(*slowest);
    }
    for (host, end) in by_host {
        let labels: &Labels<'_> = &[
            ("cluster", &settings.cluster),
            ("brokerIP", &host.to_string()),
            ("broker", &settings.name),
        ];
        let lag = core.store.log().end().distance_from(end);
        page.gauge(
            "rocketmq_broker_commitlog_diff",
            "Bytes that a slave is behind.",
            labels,
            lag as f64,
        );
    }
}
