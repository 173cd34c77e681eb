//! The series that the exporter makes from `brokerStatus`.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;

use retrorocket_core::Core;
use retrorocket_core::stats::Stats;
use retrorocket_message::LogOffset;
use retrorocket_remoting::frame::{VERSION, version_name};
use retrorocket_service::metrics::{Labels, Page};

use crate::figures;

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
    series.add_figures(core)?;
    series.add_bands(&core.stats);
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

    fn add_figures(&mut self, core: &Core) -> io::Result<()> {
        for figures::Figure { key, metric, value } in figures::all(core)? {
            self.add(metric, &format!("{key} of brokerStatus."), value);
        }
        for (_, metric) in figures::ALWAYS_ZERO {
            self.add(metric, "Always 0: this broker has no such thing.", 0.0);
        }
        let volume = core.store.volumes()?.log;
        self.add(
            "commitlogdir_capacity_free",
            "Free bytes of the log's volume.",
            volume.free_bytes as f64,
        );
        self.add(
            "commitlogdir_capacity_total",
            "Bytes of the log's volume.",
            volume.total_bytes as f64,
        );
        self.add(
            "remain_howmanydata_toflush",
            "Bytes of the log that are not synced yet.",
            figures::unsynced_bytes(&core.store) as f64,
        );
        self.add(
            "put_message_average_size",
            "putMessageAverageSize of brokerStatus.",
            figures::average_message_bytes(core.stats.totals()),
        );
        Ok(())
    }

    fn add_bands(&mut self, stats: &Stats) {
        for band in figures::bands(stats) {
            self.add(
                &format!("pmdt_{}", band.metric),
                "Messages of the last minute whose append took this long.",
                band.messages as f64,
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
