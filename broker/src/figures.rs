//! Figures that both `brokerStatus` and the metrics show.

use std::io;

use retrorocket_core::Core;
use retrorocket_core::stats::{Event, Rate, Stats, Totals, Window};
use retrorocket_message::UnixMillis;
use retrorocket_store::Store;

/// A number under its key in `brokerStatus`, and under the exporter's name for it.
pub(crate) struct Figure {
    pub(crate) key: &'static str,
    /// This comes after `rocketmq_brokeruntime_`.
    pub(crate) metric: &'static str,
    pub(crate) value: f64,
}

/// The keys and metrics of queues and buffers that this broker does not have. The exporter drops
/// all of a broker's figures if one is missing.
#[rustfmt::skip]
pub(crate) const ALWAYS_ZERO: [(&str, &str); 13] = [
    ("dispatchBehindBytes",                   "dispatch_behind_bytes"),
    ("dispatchMaxBuffer",                     "dispatch_maxbuffer"),
    ("pageCacheLockTimeMills",                "pagecache_lock_time_mills"),
    ("pullThreadPoolQueueCapacity",           "pull_threadpoolqueue_capacity"),
    ("pullThreadPoolQueueHeadWaitTimeMills",  "pull_threadpoolqueue_headwait_timemills"),
    ("pullThreadPoolQueueSize",               "pull_threadpoolqueue_size"),
    ("queryThreadPoolQueueCapacity",          "query_threadpool_queue_capacity"),
    ("queryThreadPoolQueueHeadWaitTimeMills", "query_threadpoolqueue_headwait_timemills"),
    ("queryThreadPoolQueueSize",              "query_threadpoolqueue_size"),
    ("remainTransientStoreBufferNumbs",       "remain_transientstore_buffer_numbs"),
    ("sendThreadPoolQueueHeadWaitTimeMills",  "send_threadpoolqueue_headwait_timemills"),
    ("sendThreadPoolQueueSize",               "send_threadpool_queue_size"),
    ("startAcceptSendRequestTimeStamp",       "start_accept_sendrequest_time"),
];

/// A range of append times, which ends where the next begins.
pub(crate) struct Band {
    pub(crate) label: &'static str,
    /// This comes after `rocketmq_brokeruntime_pmdt_`.
    pub(crate) metric: &'static str,
    pub(crate) messages: u64,
}

const BAND_ENDS_MILLIS: [u64; 12] = [
    1, 10, 50, 100, 200, 500, 1000, 2000, 3000, 4000, 5000, 10_000,
];
const BAND_NAMES: [(&str, &str); 13] = [
    ("<=0ms", "0ms"),
    ("0~10ms", "0to10ms"),
    ("10~50ms", "10to50ms"),
    ("50~100ms", "50to100ms"),
    ("100~200ms", "100to200ms"),
    ("200~500ms", "200to500ms"),
    ("500ms~1s", "500to1s"),
    ("1~2s", "1to2s"),
    ("2~3s", "2to3s"),
    ("3~4s", "3to4s"),
    ("4~5s", "4to5s"),
    ("5~10s", "5to10s"),
    ("10s~", "10stomore"),
];

/// The windows of a [`Throughput`], each with its length in seconds.
pub(crate) const WINDOWS: [(Window, u32); 3] = [
    (Window::TEN_SECONDS, 10),
    (Window::MINUTE, 60),
    (Window::TEN_MINUTES, 600),
];

/// Something that happens so many times a second, over each of the [`WINDOWS`].
pub(crate) struct Throughput {
    /// The original's name for it, without the `Tps`.
    pub(crate) name: &'static str,
    pub(crate) per_second: [f64; 3],
}

#[rustfmt::skip]
pub(crate) fn all(core: &Core) -> io::Result<Vec<Figure>> {
    let Core { store, stats, .. } = core;
    let volumes = store.volumes()?;
    let log = store.log();
    let now = stats.totals();
    let today = stats.totals_this_morning();
    let yesterday = stats.totals_yesterday_morning();
    let latencies = stats.latencies();
    let recent = stats.appends_of_last_minute();
    let send_backlog = core.settings.get().send_backlog;

    let rows = [
        ("commitLogDiskRatio",          "commitlog_disk_ratio",          volumes.log.ratio()),
        ("consumeQueueDiskRatio",       "consumequeue_disk_ratio",       volumes.queues.ratio()),
        ("commitLogMinOffset",          "commitlog_minoffset",           log.start().get() as f64),
        ("commitLogMaxOffset",          "commitlog_maxoffset",           log.end().get() as f64),
        ("earliestMessageTimeStamp",    "earliest_message_timestamp",    earliest_millis(store)? as f64),
        ("msgPutTotalTodayNow",         "msg_put_total_today_now",       now.puts.messages as f64),
        ("msgGetTotalTodayNow",         "msg_gettotal_today_now",        now.gets.messages as f64),
        ("msgPutTotalTodayMorning",     "msg_puttotal_todaymorning",     today.puts.messages as f64),
        ("msgGetTotalTodayMorning",     "msg_gettotal_todaymorning",     today.gets.messages as f64),
        ("msgPutTotalYesterdayMorning", "msg_puttotal_yesterdaymorning", yesterday.puts.messages as f64),
        ("msgGetTotalYesterdayMorning", "msg_gettotal_yesterdaymorning", yesterday.gets.messages as f64),
        ("putMessageTimesTotal",        "putmessage_times_total",        now.puts.messages as f64),
        ("putMessageSizeTotal",         "put_message_size_total",        now.puts.bytes as f64),
        ("putMessageEntireTimeMax",     "putmessage_entire_time_max",    latencies.appends.slowest.as_millis() as f64),
        ("getMessageEntireTimeMax",     "getmessage_entire_time_max",    latencies.pulls.slowest.as_millis() as f64),
        ("putLatency99",                "put_latency_99",                recent.quantile_millis(0.99)),
        ("putLatency999",               "put_latency_999",               recent.quantile_millis(0.999)),
        ("sendThreadPoolQueueCapacity", "send_threadpoolqueue_capacity", send_backlog.into()),
    ];
    Ok(rows.map(|(key, metric, value)| Figure { key, metric, value }).into())
}

/// The last minute's appends, by how long they took.
pub(crate) fn bands(stats: &Stats) -> impl Iterator<Item = Band> {
    let counts = stats.appends_of_last_minute().regroup(&BAND_ENDS_MILLIS);
    let band = |((label, metric), messages)| Band {
        label,
        metric,
        messages,
    };
    BAND_NAMES.into_iter().zip(counts).map(band)
}

pub(crate) fn throughputs(stats: &Stats) -> [Throughput; 5] {
    let throughput = |name, events: &[Event], count: fn(Rate) -> f64| {
        let sum = |window| {
            events
                .iter()
                .map(|event| count(stats.broker_rate(*event, window)))
                .sum()
        };
        Throughput {
            name,
            per_second: WINDOWS.map(|(window, _)| sum(window)),
        }
    };
    [
        throughput("put", &[Event::Put], Rate::messages_per_second),
        throughput("getTransfered", &[Event::Get], Rate::messages_per_second),
        throughput("getFound", &[Event::Get], Rate::calls_per_second),
        throughput("getMiss", &[Event::Miss], Rate::calls_per_second),
        throughput(
            "getTotal",
            &[Event::Get, Event::Miss],
            Rate::calls_per_second,
        ),
    ]
}

pub(crate) fn average_message_bytes(totals: Totals) -> f64 {
    totals.puts.bytes as f64 / totals.puts.messages.max(1) as f64
}

pub(crate) fn unsynced_bytes(store: &Store) -> u64 {
    store.log().end().distance_from(store.log().synced_end())
}

/// When the log's first message was stored. Like the original, this gives -1 for an empty log.
fn earliest_millis(store: &Store) -> io::Result<i64> {
    let log = store.log();
    Ok(log.store_time_at(log.start())?.map_or(-1, UnixMillis::get))
}
