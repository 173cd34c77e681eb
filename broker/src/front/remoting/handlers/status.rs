//! The broker's own figures and complaints.

use std::io;
use std::time::Duration;

use retrorocket_core::stats::{Event, Rate, Stats, Window};
use retrorocket_failover::Roster;
use retrorocket_remoting::bodies::{Findings, KvTable, StatsWindow, StatsWindows};
use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::frame::{LAST_3_X, VERSION, version_name};
use retrorocket_remoting::requests::{
    GetFindings, GetGrpcAddresses, GetRuntimeInfo, GetStats, GrpcAddresses, WAITING_TIMERS,
};
use retrorocket_service::metrics::Histogram;

use super::settings::name_of_pause;
use crate::figures;
use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;

/// The upper ends of the bands in 3.2.6's `putMessageDistributeTime`.
const APPEND_BANDS_MILLIS: [u64; 6] = [1, 10, 100, 500, 1000, 10_000];

/// What `mqadmin brokerStatus` prints.
#[derive(Default)]
struct RuntimeInfo(KvTable);

pub(crate) fn runtime_info(call: &Call, _: GetRuntimeInfo) -> Result<KvTable, Refused> {
    let mut info = RuntimeInfo::default();
    info.add_broker(call);
    info.add_store(call)?;
    info.add_traffic(&call.core.stats, call.version);
    for figure in figures::all(&call.core)? {
        info.put(figure.key, figure.value);
    }
    for (key, _) in figures::ALWAYS_ZERO {
        info.put(key, 0);
    }
    if let Some(roster) = call.replication.roster() {
        info.add_roster(&roster);
        info.put("failoverLeads", call.role.is_leader());
    }
    Ok(info.0)
}

impl RuntimeInfo {
    fn put(&mut self, key: &str, value: impl ToString) {
        self.0.table.insert(key.into(), value.to_string());
    }

    fn add_broker(&mut self, call: &Call) {
        let core = &call.core;
        self.put("brokerVersion", VERSION);
        self.put("brokerVersionDesc", version_name(VERSION));
        self.put("retrorocketVersion", env!("CARGO_PKG_VERSION"));
        self.put("bootTimestamp", core.stats.boot_time());
        self.put("runtime", describe_uptime(core.stats.uptime()));
        self.put("heldPulls", core.consume.reader.held_count());
        self.put("copiedParkedPulls", core.consume.lost_pulls.count());
        if let Some(term) = call.role.term() {
            for pause in term.pauses.in_force() {
                self.put(&format!("paused_{}", name_of_pause(pause)), true);
            }
        }
        self.put("connectedSlaves", core.slaves.count());
    }

    fn add_store(&mut self, call: &Call) -> io::Result<()> {
        let store = &call.core.store;
        let volume = store.volumes()?.log;
        let gibibytes = |bytes: u64| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30));
        let capacity = format!(
            "Total : {}, Free : {}.",
            gibibytes(volume.total_bytes),
            gibibytes(volume.free_bytes)
        );
        self.put("commitLogDirCapacity", capacity);
        self.put("commitLogSyncedOffset", store.log().synced_end());
        // The exporter takes the number for bytes, whatever unit follows it.
        self.put(
            "remainHowManyDataToFlush",
            format!("{} B", figures::unsynced_bytes(store)),
        );
        self.put("openTransactions", store.transactions().open_count());
        let oldest = call.core.transactions.oldest_age();
        self.put("oldestTransactionMillis", oldest.as_millis());
        let delay_progress = &call.core.state.delay_progress;
        for (level, waiting) in delay_progress.waiting() {
            self.put(
                &format!("scheduleMessageOffset_{level}"),
                format!("{},{}", waiting.start, waiting.end),
            );
        }
        self.put(
            "delayOverdueMillis",
            delay_progress.longest_overdue().as_millis(),
        );
        self.put("hiddenMessages", call.core.state.hidden.count());
        let timers = &call.core.timers;
        self.put(WAITING_TIMERS, timers.waiting_count());
        self.put("timerOverdueMillis", timers.longest_overdue().as_millis());
        Ok(())
    }

    fn add_traffic(&mut self, stats: &Stats, callers_version: i32) {
        for throughput in figures::throughputs(stats) {
            let rates = throughput.per_second.map(|rate| format!("{rate:.2}"));
            self.put(&format!("{}Tps", throughput.name), rates.join(" "));
        }
        let average_bytes = figures::average_message_bytes(stats.totals());
        self.put("putMessageAverageSize", format!("{average_bytes:.1}"));
        let bands = if callers_version > LAST_3_X {
            describe_later_bands(stats)
        } else {
            describe_bands(&stats.latencies().appends)
        };
        self.put("putMessageDistributeTime", bands);
        self.put("appendMicros", stats.latencies().append_time.as_micros());
    }

    fn add_roster(&mut self, roster: &Roster) {
        let address = |store| roster.address_of(store).unwrap_or("lost");
        let replicas: Vec<&str> = roster.replicas.keys().copied().map(address).collect();
        let in_sync: Vec<&str> = roster.in_sync.iter().copied().map(address).collect();
        let master = if roster.has_had_election() {
            address(roster.master)
        } else {
            ""
        };
        self.put("failoverEpoch", roster.epoch);
        self.put("failoverMaster", master);
        self.put("failoverReplicas", replicas.join(";"));
        self.put("failoverInSync", in_sync.join(";"));
    }
}

fn describe_uptime(uptime: Duration) -> String {
    let seconds = uptime.as_secs();
    let minutes = seconds / 60;
    let hours = minutes / 60;
    format!(
        "[ {} days, {} hours, {} minutes, {} seconds ]",
        hours / 24,
        hours % 24,
        minutes % 60,
        seconds % 60
    )
}

fn describe_bands(appends: &Histogram) -> String {
    let counts = appends.regroup(&APPEND_BANDS_MILLIS);
    let total = counts.iter().sum::<u64>().max(1);
    let mut text = String::new();
    for count in counts {
        let percent = count as f64 * 100.0 / total as f64;
        text += &format!("\r\n\t\t{count}({percent:.1}%)");
    }
    text
}

/// The form of 4.x and later, which the exporter parses.
fn describe_later_bands(stats: &Stats) -> String {
    let describe = |band: figures::Band| format!("[{}]:{} ", band.label, band.messages);
    figures::bands(stats).map(describe).collect()
}

/// The key is a topic, `topic@group` or the cluster's name.
pub(crate) fn stats(call: &Call, request: GetStats) -> Result<StatsWindows, Refused> {
    let GetStats { name, key } = &request;
    let stats = &call.core.stats;
    let (topic, group) = key.split_once('@').unwrap_or((key, ""));
    let is_cluster = *key == call.settings.cluster;
    let figures_of = |window: Window| {
        let rate = match name.as_str() {
            "TOPIC_PUT_NUMS" | "TOPIC_PUT_SIZE" => stats.rate(Event::Put, topic, group, window),
            "GROUP_GET_NUMS" | "GROUP_GET_SIZE" => stats.rate(Event::Get, topic, group, window),
            "SNDBCK_PUT_NUMS" => stats.rate(Event::SendBack, topic, group, window),
            "BROKER_PUT_NUMS" if is_cluster => Some(stats.broker_rate(Event::Put, window)),
            "BROKER_GET_NUMS" if is_cluster => Some(stats.broker_rate(Event::Get, window)),
            _ => None,
        };
        match rate {
            Some(rate) => Ok(to_window(name, rate)),
            None => Err(Refused::system(format_args!(
                "The stats <{name}> <{key}> not exist"
            ))),
        }
    };
    Ok(StatsWindows {
        stats_minute: figures_of(Window::MINUTE)?,
        stats_hour: figures_of(Window::HOUR)?,
        stats_day: figures_of(Window::DAY)?,
    })
}

fn to_window(name: &str, rate: Rate) -> StatsWindow {
    let sum = if name.ends_with("_SIZE") {
        rate.counts.bytes
    } else {
        rate.counts.messages
    };
    StatsWindow {
        sum: sum as i64,
        tps: sum as f64 / rate.seconds,
        avgpt: sum as f64 / rate.counts.calls.max(1) as f64,
    }
}

pub(crate) fn findings(call: &Call, _: GetFindings) -> Result<Findings, Refused> {
    let mut findings = call.replication.findings();
    for finding in call.core.admin.findings.list(&call.role, &call.settings) {
        // A finding quotes what clients have sent, so it is cut to the length of a remark.
        findings.push(Refusal::system(finding).remark);
    }
    Ok(Findings { findings })
}

pub(crate) fn grpc_addresses(call: &Call, _: GetGrpcAddresses) -> Result<GrpcAddresses, Refused> {
    Ok(GrpcAddresses {
        own: call.settings.own_grpc_address(),
        for_clients: call.settings.advertised_grpc_address(),
    })
}
