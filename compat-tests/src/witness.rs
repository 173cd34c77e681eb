//! An application on a stock Java client that shows how long a master's death holds it up.
//!
//! It sends to the topic `Busy` with a selector, a few hundred times a second. It consumes that and
//! the topic `Quiet`, each in a concurrent and in an orderly group.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use retrorocket_remoting::bodies::ConsumerConnections;
use rustix::time::{ClockId, clock_gettime};
use serde_json::json;

use crate::codes::{request, send_field};
use crate::driver::{Driver, Event};
use crate::servers::Broker;
use crate::site::Site;
use crate::wait::wait_until;

/// The profiles of the clients whose pulls a follower answers.
pub const ANSWERED_CLIENTS: [&str; 2] = ["original", "client-4.9.8"];

/// The clock that `Driver.java` prints its times by.
pub fn host_clock() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap()
}

fn time_of(event: &Event, key: &str) -> Duration {
    Duration::from_nanos(event[key].parse().unwrap())
}

pub struct Witness {
    pub app: Driver,
}

impl Witness {
    pub const TOPICS: [&str; 2] = ["Quiet", "Busy"];
    pub const QUEUES: usize = 4;
    const GROUPS: [(&str, &str); 4] = [
        ("quiet", "topic=Quiet"),
        ("quiet-orderly", "topic=Quiet orderly=true"),
        ("busy", "topic=Busy"),
        ("busy-orderly", "topic=Busy orderly=true"),
    ];

    pub fn create_topics(master: &Broker) {
        for topic in Self::TOPICS {
            master.wire().create_topic(topic, Self::QUEUES as i32);
        }
    }

    /// Returns once every group has read from every queue, and has pulled again. `options` are for
    /// the JVM.
    pub fn start(
        site: &Site,
        profile: &str,
        options: &[&str],
        name_servers: &str,
        replicas: &[Broker],
        master: usize,
    ) -> Self {
        let mut app = Driver::start_with(site, profile, options, name_servers);
        for (group, words) in Self::GROUPS {
            // A consumer that loses its offset then skips messages, where another would repeat them.
            app.run(&format!("consume group={group} {words} defaultStart=true"));
        }
        app.run("stream topic=Busy prefix=m byKey=true pauseMillis=2");
        for (group, _) in Self::GROUPS {
            for replica in replicas {
                wait_until("a heartbeat", || has_member(replica, group));
            }
        }

        let witness = Self { app };
        Self::mark(&replicas[master], "before");
        for (group, _) in Self::GROUPS {
            witness.await_mark(group, "before");
        }
        witness.app.wait_for_more_sends(100);
        witness
    }

    /// Stores a message with this body in every queue.
    pub fn mark(master: &Broker, body: &str) {
        let mut wire = master.wire();
        for topic in Self::TOPICS {
            for queue in 0..Self::QUEUES {
                let queue_id = json!({send_field::QUEUE_ID: queue});
                wait_until("a mark to be stored", || {
                    let answer = wire.send_with(topic, "", queue_id.clone(), body.as_bytes());
                    answer.is_ok()
                });
            }
        }
    }

    /// For each queue from which the group has got this mark, when it first did.
    pub fn marks(&self, group: &str, body: &str) -> Vec<Duration> {
        let mut times = BTreeMap::new();
        for got in self.app.events("GOT") {
            if got["group"] == group && got["body"] == body {
                let time = time_of(&got, "from");
                times.entry(got["queue"].clone()).or_insert(time);
            }
        }
        times.into_values().collect()
    }

    /// Waits until the group has got the mark from every queue, and returns when that was.
    #[track_caller]
    pub fn await_mark(&self, group: &str, body: &str) -> Duration {
        wait_until(&format!("{body:?} for {group}"), || {
            self.marks(group, body).len() == Self::QUEUES
        });
        self.marks(group, body).into_iter().max().unwrap()
    }

    /// When the first send that began after `time` was answered `SEND_OK`.
    pub fn first_send_after(&self, time: Duration) -> Option<Duration> {
        let sends = self.app.events("SENT");
        let first = sends
            .iter()
            .find(|sent| sent["status"] == "SEND_OK" && time_of(sent, "from") > time)?;
        Some(time_of(first, "until"))
    }

    /// Checks that no group has passed over a message, and that the orderly ones kept the order.
    #[track_caller]
    pub fn assert_nothing_skipped(&self) {
        let mut offsets: BTreeMap<(String, String), Vec<u64>> = BTreeMap::new();
        for got in self.app.events("GOT") {
            let reader = (got["group"].clone(), got["queue"].clone());
            let offset = got["offset"].parse().unwrap();
            offsets.entry(reader).or_default().push(offset);
        }
        for (reader, offsets) in offsets {
            let distinct: BTreeSet<u64> = offsets.iter().copied().collect();
            let span = distinct.last().unwrap() - distinct.first().unwrap() + 1;
            assert_eq!(distinct.len() as u64, span, "{reader:?} got {offsets:?}");
            if reader.0.ends_with("orderly") {
                let is_in_order = offsets.windows(2).all(|pair| pair[1] <= pair[0] + 1);
                assert!(is_in_order, "{reader:?} got {offsets:?}");
            }
        }
    }
}

fn has_member(replica: &Broker, group: &str) -> bool {
    let fields = json!({"consumerGroup": group});
    let mut wire = replica.wire();
    let answer = wire.call(request::GET_CONSUMER_CONNECTION_LIST, fields, b"");
    answer.if_ok().is_some_and(|answer| {
        !answer
            .json::<ConsumerConnections>()
            .connection_set
            .is_empty()
    })
}
