//! Letting the cluster heal, and holding it to its promises.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;
use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::fast::FixedState;
use retrorocket_remoting::requests::GetRuntimeInfo;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
use tracing_subscriber::prelude::*;

use crate::applications::CONSUMED;
use crate::ledger::{Fate, Ledger, MessageNumber, SharedLedger};
use crate::network::HostId;
use crate::operator::{self, Inventory};
use crate::servers::{CONTROLLERS, REPLICAS, replica_address};
use crate::world::World;

/// A master that was told to stop relays for 35 s, and is then started again.
const HEALING_TIME: Duration = Duration::from_secs(70);
/// The cluster is whole once every replica has been ready for this long.
const CALM_TIME: Duration = Duration::from_secs(3);

struct SimulatedTime(SharedLedger);

impl FormatTime for SimulatedTime {
    fn format_time(&self, out: &mut Writer<'_>) -> fmt::Result {
        write!(out, "{:7.2}", self.0.lock().now.as_secs_f64())
    }
}

pub(crate) fn log_if_verbose(world: &World) {
    if std::env::var("VERBOSE").is_ok() {
        let filter = Targets::new()
            .with_default(LevelFilter::INFO)
            .with_target("openraft", LevelFilter::OFF);
        let time = SimulatedTime(world.ledger.clone());
        tracing_subscriber::fmt()
            .with_timer(time)
            .with_target(false)
            .finish()
            .with(filter)
            .init();
    }
}

/// The replica that says that it is the master of the latest epoch.
pub(crate) fn master(world: &mut World) -> Option<HostId> {
    let link = world.link();
    world.finish(async move {
        let mut claims = Vec::new();
        for host in REPLICAS {
            let address = replica_address(host).to_string();
            if let Ok(info) = link
                .pool
                .call(&address, &GetRuntimeInfo {}, Duration::from_secs(1))
                .await
                && info.table.get("failoverMaster") == Some(&address)
            {
                claims.push((info.table["failoverEpoch"].parse::<u64>().unwrap(), host));
            }
        }
        claims.into_iter().max().map(|(_, host)| host)
    })
}

/// Ends every fault. Within the promise, the cluster must then become whole by itself.
pub(crate) fn heal(world: &mut World) {
    tracing::error!("== heal");
    world.wires.lock().mend();
    if !run_until_whole(world) {
        let findings = world.finish(operator::findings(world.link()));
        assert!(
            world.ledger.lock().is_beyond_promise,
            "the cluster did not heal: {findings:?}"
        );
        follow_advice(world, &findings);
    }
    let findings = world.finish(operator::findings(world.link()));
    let tells_of_loss = findings
        .iter()
        .any(|(_, finding)| finding.contains("may lack messages"));
    world.ledger.lock().was_loss_reported |= tells_of_loss;
}

fn run_until_whole(world: &mut World) -> bool {
    let mut troubled_at = world.ledger.lock().now;
    world.run_until(HEALING_TIME, |world| {
        let mut is_whole = true;
        for id in REPLICAS.into_iter().chain(CONTROLLERS) {
            let host = world.host(id);
            match &mut host.process {
                Some(process) => {
                    process.thaw();
                    is_whole &= !process.stop.is_cancelled();
                }
                None => {
                    is_whole = false;
                    world.start(id);
                }
            }
        }
        is_whole &= REPLICAS.into_iter().all(|id| {
            world
                .inside(id)
                .is_some_and(|inside| inside.monitor.unreadiness().is_none())
        });
        let now = world.ledger.lock().now;
        if !is_whole {
            troubled_at = now;
        }
        if now - troubled_at < CALM_TIME {
            return false;
        }
        if !world.finish(operator::controllers_can_decide(world.link())) {
            return false;
        }
        for id in REPLICAS {
            world.host(id).volume.lock().revive();
            world.host(id).is_power_failing = false;
        }
        true
    })
}

/// Controllers that have lost the roster listen for 5 s, and then hold an election. Until then the
/// cluster only seems whole.
pub(crate) fn await_new_roster(world: &mut World) {
    for id in CONTROLLERS {
        world.start(id);
    }
    world.run_for(Duration::from_secs(8));
}

/// The advice to force an election says to choose by this.
fn stated_log_end(finding: &str) -> Option<u64> {
    let (_, rest) = finding.split_once("whose log ends at ")?;
    rest.split_once(',')?.0.parse().ok()
}

/// Does what the findings, or the controllers' log, tell a person to do.
fn follow_advice(world: &mut World, findings: &[(HostId, String)]) {
    let advised = |command: &str| {
        findings
            .iter()
            .filter(|(_, finding)| finding.contains(command))
            .min_by_key(|(_, finding)| Reverse(stated_log_end(finding)))
            .map(|(host, _)| *host)
    };
    if let Some(host) = advised("--force") {
        tracing::error!(host, "== force an election");
        world.finish(operator::force_election(world.link(), host));
    } else if advised("store repair").is_some() {
        let host = master(world).unwrap();
        tracing::error!(host, "== repair the master");
        world.kill(host);
        world.host(host).volume.lock().forget();
        retrorocket_store::repair(world.broker_settings(host).store_config(), &mut |_, _| {})
            .unwrap();
    } else {
        tracing::error!("== empty every controller");
        for id in CONTROLLERS {
            world.kill(id);
            crate::disk::replace_folder(&world.host(id).folder, None);
        }
        await_new_roster(world);
    }
    if !run_until_whole(world) {
        let next = world.finish(operator::findings(world.link()));
        assert_ne!(next, findings, "following the advice did not help");
        follow_advice(world, &next);
    }
}

/// Ends the history, and returns a summary that differs whenever the history does.
pub(crate) fn conclude(world: &mut World) -> String {
    // After a lossy election no lock is given for a minute.
    let has_granted_lock = world.run_until(HEALING_TIME * 2, |world| {
        world.ledger.lock().lock_grants > 0
    });
    assert!(has_granted_lock, "a healthy cluster gave no lock");
    world.ledger.lock().is_winding_down = true;
    let has_wound_down = world.run_until(HEALING_TIME, |world| {
        world.ledger.lock().busy_applications == 0
    });
    assert!(has_wound_down, "a healthy cluster did not confirm a change");

    let mut due = BTreeSet::new();
    for (index, host) in REPLICAS.into_iter().enumerate() {
        let inventory = inventory_as_master(world, host);
        let ledger = world.ledger.lock();
        if !ledger.is_beyond_promise {
            check_deletions_and_settings(&ledger, &inventory, host);
        }
        // Whatever has survived, confirmed or not, must not have been skipped.
        let unexpired = inventory
            .consumed
            .iter()
            .filter(|survivor| survivor.log_offset >= ledger.expired_before);
        due.extend(unexpired.map(|survivor| survivor.number));
        if !ledger.is_beyond_promise || !ledger.was_loss_reported {
            check_holds_every_message(&ledger, &inventory, host);
            if index == 0 {
                due.extend(ledger.promised(&CONSUMED));
            }
        }
    }
    let due: Vec<MessageNumber> = due.into_iter().collect();
    make_timers_due(world);
    world.run_until(HEALING_TIME, |world| {
        world.ledger.lock().first_unseen(&due).is_none()
    });
    let ledger = world.ledger.lock();
    assert_eq!(ledger.first_unseen(&due), None);
    let confirmed = ledger
        .messages
        .iter()
        .filter(|message| message.fate != Fate::Unknown)
        .count();
    assert!(confirmed > 100, "the history has judged too little");
    format!(
        "{:?}, {confirmed} messages confirmed, {} judged, {} locks granted, digest {:x}",
        ledger.now,
        due.len(),
        ledger.lock_grants,
        FixedState::default().hash_one(&*ledger)
    )
}

/// The clocks may have been set back by hours, so waiting would not do.
fn make_timers_due(world: &mut World) {
    const DAY_MILLIS: i64 = 86_400_000;
    let mut ledger = world.ledger.lock();
    for message in &mut ledger.messages {
        if let Fate::Timed(delay) = &mut message.fate {
            *delay = Duration::ZERO;
        }
    }
    drop(ledger);
    for host in REPLICAS {
        world.host(host).wall_clock.step(DAY_MILLIS);
    }
}

/// Makes a replica the master and reads it. Reading may come upon damage, which it then mends.
fn inventory_as_master(world: &mut World, host: HostId) -> Inventory {
    for _ in 0..10 {
        if world.finish(operator::hand_over(world.link(), host))
            && let Ok(inventory) = world.finish(operator::take_inventory(world.link(), host))
            && master(world) == Some(host)
        {
            return inventory;
        }
        heal(world);
    }
    panic!("replica {host} cannot become the master and be read");
}

fn check_holds_every_message(ledger: &Ledger, inventory: &Inventory, host: HostId) {
    let held: BTreeSet<MessageNumber> = inventory
        .consumed
        .iter()
        .map(|survivor| survivor.number)
        .collect();
    for number in ledger.promised(&CONSUMED) {
        let message = &ledger.messages[number];
        // A delayed or timed message may not be due yet.
        assert!(
            held.contains(&number) || matches!(message.fate, Fate::Promised | Fate::Timed(_)),
            "replica {host} lacks message {number}: {message:?}"
        );
    }
}

fn check_deletions_and_settings(ledger: &Ledger, inventory: &Inventory, host: HostId) {
    for survivor in &inventory.reborn {
        let message = &ledger.messages[survivor.number];
        let was_deleted = message
            .answered_at
            .is_some_and(|answered| answered < ledger.topic_deleted_at);
        assert!(
            !was_deleted,
            "replica {host} has a message of a deleted topic: {message:?}"
        );
    }
    assert_eq!(
        inventory.returned_groups, [""; 0],
        "replica {host} has offsets of deleted groups"
    );
    assert!(
        inventory.max_message_size >= ledger.max_message_size,
        "replica {host} has an old setting"
    );
}
