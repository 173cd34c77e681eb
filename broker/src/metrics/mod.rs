//! Readiness and metrics. Names that start with `rocketmq_` are the exporter's, odd spellings included.

mod traffic;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use retrorocket_service::metrics::{Labels, Page};

use crate::Broker;
use crate::stats::MINUTE;

/// The exporter's name after `rocketmq_brokeruntime_`, and the key of request 28 that it reads.
const RUNTIME_FIGURES: [(&str, &str); 13] = [
    ("commitlog_disk_ratio", "commitLogDiskRatio"),
    ("commitlog_maxoffset", "commitLogMaxOffset"),
    ("commitlog_minoffset", "commitLogMinOffset"),
    ("consumequeue_disk_ratio", "consumeQueueDiskRatio"),
    ("earliest_message_timestamp", "earliestMessageTimeStamp"),
    ("msg_put_total_today_now", "msgPutTotalTodayNow"),
    ("msg_gettotal_today_now", "msgGetTotalTodayNow"),
    ("msg_puttotal_todaymorning", "msgPutTotalTodayMorning"),
    ("msg_gettotal_todaymorning", "msgGetTotalTodayMorning"),
    (
        "msg_puttotal_yesterdaymorning",
        "msgPutTotalYesterdayMorning",
    ),
    (
        "msg_gettotal_yesterdaymorning",
        "msgGetTotalYesterdayMorning",
    ),
    ("put_message_average_size", "putMessageAverageSize"),
    ("put_message_size_total", "putMessageSizeTotal"),
];
const RATES: [&str; 5] = [
    "putTps",
    "getFoundTps",
    "getMissTps",
    "getTotalTps",
    "getTransferedTps",
];
/// The boards show these, and this broker has no such queues.
const ABSENT_QUEUES: [&str; 4] = [
    "dispatch_behind_bytes",
    "send_threadpoolqueue_headwait_timemills",
    "pull_threadpoolqueue_headwait_timemills",
    "query_threadpoolqueue_headwait_timemills",
];
const BAND_NAMES: &str = "0ms 0to10ms 10to50ms 50to100ms 100to200ms 200to500ms 500to1s 1to2s 2to3s 3to4s 4to5s 5to10s 10stomore";
const BAND_MILLIS: [u64; 12] = [
    1, 10, 50, 100, 200, 500, 1000, 2000, 3000, 4000, 5000, 10_000,
];

/// Looks at a running broker.
#[derive(Clone)]
pub struct Monitor(pub(crate) Arc<Broker>);

impl Monitor {
    /// Why clients cannot use this broker for what its role offers.
    pub fn unreadiness(&self) -> Option<String> {
        let (broker, settings) = (&self.0, self.0.settings());
        let wants_name_server = !settings.name_servers.0.is_empty() || settings.use_address_server;
        match () {
            () if broker.is_stopping() => Some("the broker is stopping".into()),
            () if wants_name_server && broker.registration.link_count() == 0 => {
                Some("no name server has taken its registration; its log says why".into())
            }
            () => {
                let is_following = broker.replication.is_confirmed.load(Relaxed);
                let lasting = broker
                    .store
                    .failure()
                    .or_else(|| broker.failover.as_ref()?.unreadiness(is_following));
                lasting.map(String::from).or_else(|| broker.store.refusal())
            }
        }
    }

    /// No lock that sends need is held for more than one series.
    pub async fn scrape(&self, mut page: Page) -> std::io::Result<Page> {
        let (broker, is_ready) = (self.0.clone(), self.unreadiness().is_none());
        let is_master = !broker.settings().is_slave();
        if is_master {
            traffic::add_consumers_own(&broker, &mut page).await;
        }
        let gather = move || {
            add_runtime(&broker, &mut page)?;
            add_ours(&broker, &mut page, is_ready);
            // A slave's would double every sum.
            if is_master {
                traffic::add(&broker, &mut page);
            }
            Ok(page)
        };
        tokio::task::spawn_blocking(gather).await?
    }
}

fn add_runtime(broker: &Broker, page: &mut Page) -> std::io::Result<()> {
    let (settings, info, [volume, _]) = (
        broker.settings(),
        broker.runtime_info()?.table,
        broker.store.usage()?,
    );
    let address = settings.address();
    let labels: &Labels<'_> = &[
        ("cluster", &settings.cluster),
        ("brokerIP", &address),
        ("brokerHost", ""),
        ("des", &info["brokerVersionDesc"]),
        ("boottime", &info["bootTimestamp"]),
        ("broker_version", &info["brokerVersion"]),
    ];
    let mut add = |name: &str, help: &str, value: f64| {
        page.gauge(
            &format!("rocketmq_brokeruntime_{name}"),
            help,
            labels,
            value,
        )
    };
    for (name, key) in RUNTIME_FIGURES {
        add(
            name,
            &format!("{key} of brokerStatus."),
            info[key].parse().unwrap_or(f64::NAN),
        );
    }
    for key in RATES {
        for (seconds, rate) in [10, 60, 600].into_iter().zip(info[key].split(' ')) {
            let name = format!(
                "{}_tps{seconds}",
                key.trim_end_matches("Tps").to_lowercase()
            );
            add(
                &name,
                &format!("{key} of brokerStatus, over {seconds} s."),
                rate.parse().unwrap_or(f64::NAN),
            );
        }
    }
    ABSENT_QUEUES
        .iter()
        .for_each(|name| add(name, "Always 0: nothing queues here.", 0.0));
    add(
        "commitlogdir_capacity_free",
        "Free bytes of the log's volume.",
        volume.free_bytes as f64,
    );
    add(
        "commitlogdir_capacity_total",
        "Bytes of the log's volume.",
        volume.total_bytes as f64,
    );
    let bands = broker.stats.lock().appends.bands(&BAND_MILLIS);
    for (name, count) in BAND_NAMES.split(' ').zip(bands) {
        add(
            &format!("pmdt_{name}"),
            "Messages whose append took this long.",
            count as f64,
        );
    }

    let of = |address| {
        [
            ("cluster", &*settings.cluster),
            ("brokerIP", address),
            ("broker", &*broker.name),
        ]
    };
    if !settings.is_slave() {
        let stats = broker.stats.lock();
        let [puts, gets] = [&stats.puts, &stats.gets].map(|meter| meter.over(MINUTE, stats.age()));
        drop(stats);
        page.gauge(
            "rocketmq_broker_tps",
            "Messages stored a second.",
            &of(&address),
            puts.0.messages as f64 / puts.1,
        );
        page.gauge(
            "rocketmq_broker_qps",
            "Messages served a second.",
            &of(&address),
            gets.0.messages as f64 / gets.1,
        );
    }
    // The stream does not say which port a slave serves on, so those on one host count as their slowest.
    let mut slaves = BTreeMap::new();
    broker
        .replication
        .slaves()
        .into_iter()
        .for_each(|(slave, held)| {
            _ = slaves
                .entry(slave.ip())
                .and_modify(|least| *least = held.min(*least))
                .or_insert(held)
        });
    for (slave, held) in slaves {
        let labels = [
            ("cluster", &*settings.cluster),
            ("brokerIP", &slave.to_string()),
            ("broker", &broker.name),
        ];
        let lag = broker.store.log_end().saturating_sub(held) as f64;
        page.gauge(
            "rocketmq_broker_commitlog_diff",
            "Bytes that a slave is behind.",
            &labels,
            lag,
        );
    }
    Ok(())
}

fn add_ours(broker: &Broker, page: &mut Page, is_ready: bool) {
    let (settings, store, slaves) = (
        broker.settings(),
        &broker.store,
        broker.replication.slaves(),
    );
    let labels: &Labels<'_> = &[("cluster", &settings.cluster), ("broker", &broker.name)];
    let lag = slaves
        .values()
        .map(|held| store.log_end().saturating_sub(*held))
        .max()
        .unwrap_or(0);
    let gauges = [
        ("ready", "1 while /readyz succeeds.", is_ready.into()),
        ("master", "1 on a master.", (!settings.is_slave()).into()),
        ("slaves", "Slaves that are connected.", slaves.len() as u64),
        (
            "replication_lag_bytes",
            "How far the slowest connected slave is behind.",
            lag,
        ),
        (
            "replication_trouble",
            "1 while a slave is not copying, or a master has turned one away.",
            broker.replication.trouble().is_some().into(),
        ),
        (
            "unsynced_bytes",
            "What a power loss could take.",
            store.log_end().saturating_sub(store.synced_end()),
        ),
        (
            "held_pulls",
            "Pulls that wait for a message.",
            broker.held_pulls.load(Relaxed) as u64,
        ),
        (
            "open_transactions",
            "Prepared messages that are undecided.",
            store.open_transaction_count() as u64,
        ),
        (
            "name_servers",
            "Name servers that it is registered with.",
            broker.registration.link_count() as u64,
        ),
    ];
    for (name, help, value) in gauges {
        page.gauge(
            &format!("retrorocket_broker_{name}"),
            help,
            labels,
            value as f64,
        );
    }
    broker
        .failover
        .iter()
        .for_each(|failover| failover.add_metrics(page, labels));
    let stats = broker.stats.lock();
    let histograms = [
        ("append", "Storing a message.", stats.appends.clone()),
        (
            "durability_wait",
            "A send's wait for the disk and for slaves.",
            stats.durability_waits.clone(),
        ),
        (
            "pull",
            "Reading for a pull, without the time that it is held.",
            stats.pulls.clone(),
        ),
    ];
    drop(stats);
    for (name, help, histogram) in histograms {
        page.histogram(
            &format!("retrorocket_broker_{name}_seconds"),
            help,
            labels,
            &histogram,
        );
    }
}
