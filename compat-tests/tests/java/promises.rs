//! What failover promises, judged by what Java applications saw.
//!
//! The first application sends to the topic `T`. All of them consume it in order, in the group `g`.

use std::collections::{BTreeMap, BTreeSet};

use retrorocket_compat_tests::{Driver, Event, wait_until};

/// Where a message is stored.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub(crate) queue: i64,
    offset: i64,
}

impl Place {
    fn of(event: &Event) -> Self {
        Self {
            queue: number(event, "queue"),
            offset: number(event, "offset"),
        }
    }
}

fn number(event: &Event, key: &str) -> i64 {
    event[key].parse().unwrap()
}

fn deliveries(apps: &[Driver], group: &str) -> Vec<Event> {
    apps.iter()
        .flat_map(|app| app.events("GOT"))
        .filter(|got| got["group"] == group)
        .collect()
}

fn acknowledged_sends(app: &Driver) -> Vec<Event> {
    app.events("SENT")
        .into_iter()
        .filter(|sent| sent["topic"] == "T" && sent["status"] == "SEND_OK")
        .collect()
}

/// Waits until the group has been delivered a message from the place of each of these events.
#[track_caller]
fn await_places(apps: &[Driver], group: &str, events: &[Event]) {
    let wanted: BTreeSet<Place> = events.iter().map(Place::of).collect();
    assert!(!wanted.is_empty(), "there is nothing to wait for");
    wait_until(&format!("deliveries to {group}"), || {
        wanted.is_subset(&deliveries(apps, group).iter().map(Place::of).collect())
    });
}

/// Waits until every message that has been acknowledged so far has been delivered.
#[track_caller]
pub(crate) fn await_deliveries(apps: &[Driver]) {
    await_places(apps, "g", &acknowledged_sends(&apps[0]));
}

/// Stops the sends, checks every promise, and returns the bodies that the topic holds in the end.
pub(crate) fn check(apps: &mut [Driver]) -> BTreeMap<Place, String> {
    apps[0].run("pause");
    await_deliveries(apps);
    let sends = acknowledged_sends(&apps[0]);
    let mut delivered = deliveries(apps, "g");
    delivered.sort_by_key(|got| number(got, "from"));

    // A new group reads what the topic holds after all the faults.
    apps[0].run("consume group=afterwards topic=T");
    await_places(apps, "afterwards", &delivered);
    let mut stored = BTreeMap::new();
    for got in deliveries(apps, "afterwards") {
        stored.insert(Place::of(&got), got["body"].clone());
    }

    for sent in &sends {
        assert_eq!(
            stored.get(&Place::of(sent)),
            Some(&sent["body"]),
            "lost: {sent:?}"
        );
    }
    for got in &delivered {
        assert_eq!(
            stored.get(&Place::of(got)),
            Some(&got["body"]),
            "withdrawn: {got:?}"
        );
    }
    let queues: BTreeSet<i64> = stored.keys().map(|place| place.queue).collect();
    for queue in queues {
        let send_offsets = in_queue(&sends, queue).map(|sent| number(sent, "offset"));
        assert!(
            send_offsets.is_sorted(),
            "queue {queue} was stored out of order"
        );
        check_orderly_delivery(in_queue(&delivered, queue));
    }
    stored
}

fn in_queue(events: &[Event], queue: i64) -> impl Iterator<Item = &Event> {
    events
        .iter()
        .filter(move |event| Place::of(event).queue == queue)
}

/// The deliveries of one queue may repeat, but must neither skip ahead nor overlap in time. `from`
/// and `until` are the times at which the application began and finished with a message.
fn check_orderly_delivery<'a>(deliveries: impl Iterator<Item = &'a Event>) {
    let mut next_offset = 0;
    let mut busy_until = i64::MIN;
    for got in deliveries {
        let offset = number(got, "offset");
        assert!(
            offset <= next_offset,
            "delivered before offset {next_offset}: {got:?}"
        );
        assert!(
            number(got, "from") >= busy_until,
            "delivered to two owners at once: {got:?}"
        );
        next_offset = next_offset.max(offset + 1);
        busy_until = number(got, "until");
    }
}
