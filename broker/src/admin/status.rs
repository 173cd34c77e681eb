//! The broker's own figures and complaints.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use retrorocket_message::names::SCHEDULE_TOPIC;
use retrorocket_remoting::bodies::{Findings, KvTable, StatsWindow, StatsWindows};
use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::frame::{VERSION, version_name};
use retrorocket_remoting::requests::GetStats;

use crate::Broker;
use crate::settings::Role;
use crate::stats::{Counts, DAY, Event, HOUR, MINUTE, Meter, TEN_MINUTES, TEN_SECONDS};

const MAX_FINDINGS: usize = 200;

impl Broker {
    /// The original's keys, then ours.
    pub(crate) fn runtime_info(&self) -> io::Result<KvTable> {
        let (settings, store, [log_volume, queue_volume]) =
            (self.settings(), &self.store, self.store.usage()?);
        let mut info = KvTable::default();
        let mut put =
            |key: &str, value: &dyn ToString| _ = info.table.insert(key.into(), value.to_string());
        put("brokerVersion", &VERSION);
        put("brokerVersionDesc", &version_name(VERSION));
        put("commitLogMinOffset", &store.log_start());
        put("commitLogMaxOffset", &store.log_end());
        put("commitLogDiskRatio", &log_volume.ratio());
        put("consumeQueueDiskRatio", &queue_volume.ratio());
        put(
            "earliestMessageTimeStamp",
            &store.store_time_at(store.log_start())?.unwrap_or(-1),
        );
        // Nothing queues between reading a send and filing its message.
        put("dispatchMaxBuffer", &0);
        put("sendThreadPoolQueueSize", &0);
        put("sendThreadPoolQueueCapacity", &settings.send_backlog);
        for (level, next) in self.delay.table().offset_table {
            put(
                &format!("scheduleMessageOffset_{level}"),
                &format!(
                    "{next},{}",
                    self.queue_range(SCHEDULE_TOPIC, level.wrapping_sub(1) as i32)
                        .end
                ),
            );
        }
        put("retrorocketVersion", &env!("CARGO_PKG_VERSION"));
        put("commitLogSyncedOffset", &store.synced_end());
        put("heldPulls", &self.held_pulls.load(Relaxed));
        put("openTransactions", &store.open_transaction_count());
        put("connectedSlaves", &self.replication.slaves().len());

        self.failover
            .iter()
            .flat_map(|failover| failover.figures())
            .for_each(|(key, value)| put(key, &value));

        let stats = self.stats.lock();
        let (age, puts, gets) = (stats.age(), stats.puts.total, stats.gets.total);
        let rates = |meters: &[&Meter], count: fn(Counts) -> u64| {
            let rate = |window| {
                meters
                    .iter()
                    .map(|meter| meter.over(window, age))
                    .map(|(counts, seconds)| count(counts) as f64 / seconds)
                    .sum()
            };
            [TEN_SECONDS, MINUTE, TEN_MINUTES]
                .map(|window| format!("{:.2}", f64::abs(rate(window))))
                .join(" ")
        };
        put("putTps", &rates(&[&stats.puts], |counts| counts.messages));
        put(
            "getTransferedTps",
            &rates(&[&stats.gets], |counts| counts.messages),
        );
        put("getFoundTps", &rates(&[&stats.gets], |counts| counts.calls));
        put(
            "getMissTps",
            &rates(&[&stats.misses], |counts| counts.calls),
        );
        put(
            "getTotalTps",
            &rates(&[&stats.gets, &stats.misses], |counts| counts.calls),
        );
        let [today, yesterday] = stats.mornings.1;
        for (when, (put_total, get_total)) in [
            ("TodayNow", (puts.messages, gets.messages)),
            ("TodayMorning", today),
            ("YesterdayMorning", yesterday),
        ] {
            put(&format!("msgPutTotal{when}"), &put_total);
            put(&format!("msgGetTotal{when}"), &get_total);
        }
        put("putMessageTimesTotal", &puts.messages);
        put("putMessageSizeTotal", &puts.bytes);
        put(
            "putMessageAverageSize",
            &format!("{:.1}", puts.bytes as f64 / puts.messages.max(1) as f64),
        );
        put(
            "putMessageEntireTimeMax",
            &stats.appends.slowest.as_millis(),
        );
        put("getMessageEntireTimeMax", &stats.pulls.slowest.as_millis());
        let bands = stats.appends.bands(&[1, 10, 100, 500, 1000, 10_000]);
        let timed = bands.iter().sum::<u64>().max(1) as f64;
        put(
            "putMessageDistributeTime",
            &String::from_iter(
                bands
                    .iter()
                    .map(|count| format!("\r\n\t\t{count}({:.1}%)", *count as f64 * 100.0 / timed)),
            ),
        );
        put("bootTimestamp", &stats.boot_time);
        let seconds = age.as_secs();
        let (days, hours, minutes) = (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60);
        put(
            "runtime",
            &format!(
                "[ {days} days, {hours} hours, {minutes} minutes, {} seconds ]",
                seconds % 60
            ),
        );
        Ok(info)
    }

    pub(super) fn stats_windows(&self, request: GetStats) -> Result<StatsWindows, Refusal> {
        let (is_cluster, stats) = (request.key == self.settings().cluster, self.stats.lock());
        let (topic, group) = request.key.split_once('@').unwrap_or((&request.key, ""));
        let meter = match request.name.as_str() {
            "TOPIC_PUT_NUMS" | "TOPIC_PUT_SIZE" => stats.meter(Event::Put, topic, group),
            "GROUP_GET_NUMS" | "GROUP_GET_SIZE" => stats.meter(Event::Get, topic, group),
            "SNDBCK_PUT_NUMS" => stats.meter(Event::SendBack, topic, group),
            "BROKER_PUT_NUMS" => is_cluster.then_some(&stats.puts),
            "BROKER_GET_NUMS" => is_cluster.then_some(&stats.gets),
            _ => None,
        };
        let meter = meter.ok_or_else(|| {
            Refusal::system(format!(
                "The stats <{}> <{}> not exist",
                request.name, request.key
            ))
        })?;
        let [stats_minute, stats_hour, stats_day] = [MINUTE, HOUR, DAY].map(|window| {
            let (counts, seconds) = meter.over(window, stats.age());
            let sum = if request.name.ends_with("_SIZE") {
                counts.bytes
            } else {
                counts.messages
            };
            StatsWindow {
                avgpt: sum as f64 / counts.calls.max(1) as f64,
                sum: sum as i64,
                tps: sum as f64 / seconds,
            }
        });
        Ok(StatsWindows {
            stats_day,
            stats_hour,
            stats_minute,
        })
    }

    pub(super) fn findings(&self) -> Findings {
        let mut findings = Vec::from_iter(
            self.store
                .refusal()
                .into_iter()
                .chain(self.replication.trouble()),
        );
        findings.extend(self.damage.lock().clone());
        if self.settings().role == Role::SyncMaster && self.replication.slaves().is_empty() {
            findings.push("this SYNC_MASTER has no slave connected, so sends are answered SLAVE_NOT_AVAILABLE".into());
        }
        let of_clients = self.clients.lock().findings();
        findings.extend(
            self.filter_findings()
                .into_iter()
                .chain(of_clients)
                .take(MAX_FINDINGS)
                .map(|finding| Refusal::system(finding).remark),
        );
        Findings { findings }
    }
}
