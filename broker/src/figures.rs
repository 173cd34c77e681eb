//! Figures that both `brokerStatus` and the metrics show.

use std::io;

use retrorocket_core::stats::{Event, Rate, Stats, Totals, Window};
use retrorocket_message::UnixMillis;
use retrorocket_store::Store;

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

/// When the log's first message was stored. Like the original, this gives -1 for an empty log.
pub(crate) fn earliest_millis(store: &Store) -> io::Result<i64> {
    let log = store.log();
    Ok(log.store_time_at(log.start())?.map_or(-1, UnixMillis::get))
}
