//! What failover promises, judged by what Java applications saw. The first streams to `T`, which group `g` consumes.

use std::collections::{BTreeMap, BTreeSet};

use retrorocket_compat_tests::{Driver, Event, wait_until};

fn number(event: &Event, key: &str) -> i64 {
    event[key].parse().unwrap()
}

fn place(event: &Event) -> (i64, i64) {
    (number(event, "queue"), number(event, "offset"))
}

fn deliveries(apps: &[Driver], group: &str) -> Vec<Event> {
    apps.iter()
        .flat_map(|app| app.events("GOT"))
        .filter(|got| got["group"] == group)
        .collect()
}

fn acknowledged(app: &Driver) -> Vec<Event> {
    app.events("SENT")
        .into_iter()
        .filter(|sent| sent["topic"] == "T" && sent["status"] == "SEND_OK")
        .collect()
}

#[track_caller]
fn await_places(apps: &[Driver], group: &str, events: &[Event]) {
    let wanted: BTreeSet<_> = events.iter().map(place).collect();
    assert!(!wanted.is_empty());
    wait_until(&format!("deliveries to {group}"), || {
        wanted.is_subset(&deliveries(apps, group).iter().map(place).collect())
    });
}

#[track_caller]
pub(crate) fn await_deliveries(apps: &[Driver]) {
    await_places(apps, "g", &acknowledged(&apps[0]));
}

/// Returns the body at each queue and offset.
pub(crate) fn check(apps: &mut [Driver]) -> BTreeMap<(i64, i64), String> {
    apps[0].run("pause");
    await_deliveries(apps);
    let (sent, mut seen) = (acknowledged(&apps[0]), deliveries(apps, "g"));
    apps[0].run("consume group=afterwards topic=T");
    await_places(apps, "afterwards", &seen);
    let kept = BTreeMap::from_iter(
        deliveries(apps, "afterwards")
            .iter()
            .map(|got| (place(got), got["body"].clone())),
    );
    sent.iter().for_each(|sent| {
        assert_eq!(
            kept.get(&place(sent)),
            Some(&sent["body"]),
            "lost: {sent:?}"
        )
    });
    seen.iter().for_each(|got| {
        assert_eq!(
            kept.get(&place(got)),
            Some(&got["body"]),
            "withdrawn: {got:?}"
        )
    });

    seen.sort_by_key(|got| number(got, "from"));
    for queue in BTreeSet::from_iter(kept.keys().map(|place| place.0)) {
        assert!(
            sent.iter()
                .map(place)
                .filter(|place| place.0 == queue)
                .is_sorted(),
            "stored out of order"
        );
        let (mut next, mut busy_until) = (0, i64::MIN);
        for got in seen.iter().filter(|got| place(got).0 == queue) {
            assert!(
                place(got).1 <= next,
                "delivered before offset {next}: {got:?}"
            );
            assert!(
                number(got, "from") >= busy_until,
                "delivered to two owners at once: {got:?}"
            );
            (next, busy_until) = (next.max(place(got).1 + 1), number(got, "until"));
        }
    }
    kept
}
