//! The series that the exporter does not have.

use retrorocket_core::Core;
use retrorocket_service::metrics::{Labels, Page};

use crate::registration::Registrar;
use crate::replication::Replication;

pub(super) fn add(
    core: &Core,
    replication: &Replication,
    registrar: &Registrar,
    is_ready: bool,
    page: &mut Page,
) {
    let settings = core.settings.get();
    let labels: &Labels<'_> = &[("cluster", &settings.cluster), ("broker", &settings.name)];
    let mut gauge = |name: &str, help: &str, value: u64| {
        page.gauge(
            &format!("retrorocket_broker_{name}"),
            help,
            labels,
            value as f64,
        );
    };

    let log = core.store.log();
    gauge("ready", "1 while /readyz succeeds.", is_ready.into());
    gauge(
        "master",
        "1 on a master.",
        core.role.get().is_leader().into(),
    );
    gauge(
        "name_servers",
        "Name servers that it is registered with.",
        registrar.name_server_count() as u64,
    );
    gauge(
        "unsynced_bytes",
        "What a power loss could take.",
        log.end().distance_from(log.synced_end()),
    );
    gauge(
        "held_pulls",
        "Pulls that wait for a message.",
        core.consume.reader.held_count() as u64,
    );
    gauge(
        "open_transactions",
        "Prepared messages that are undecided.",
        core.store.transactions().open_count() as u64,
    );

    // A follower hears of decisions and deliveries late, so only the master's figures count.
    if core.role.get().is_leader() {
        gauge(
            "oldest_transaction_seconds",
            "How long the oldest undecided transaction has been open.",
            core.transactions.oldest_age().as_secs(),
        );
        let waiting = core.state.delay_progress.waiting().into_values();
        gauge(
            "delayed_messages",
            "Messages that wait for their delay to pass.",
            waiting
                .map(|level| level.end.distance_from(level.start))
                .sum(),
        );
        gauge(
            "hidden_messages",
            "Messages that were popped, and are not acknowledged.",
            core.state.hidden.count() as u64,
        );
        gauge(
            "timed_messages",
            "Messages that wait for their time.",
            core.timers.waiting_count(),
        );
        gauge(
            "timer_overdue_seconds",
            "How long the most overdue timed message has been due.",
            core.timers.longest_overdue().as_secs(),
        );
    }

    let slaves = core.slaves.log_ends();
    let lag = slaves
        .values()
        .min()
        .map_or(0, |slowest| log.end().distance_from(*slowest));
    gauge("slaves", "Slaves that are connected.", slaves.len() as u64);
    gauge(
        "replication_lag_bytes",
        "How far the slowest connected slave is behind.",
        lag,
    );
    gauge(
        "replication_trouble",
        "1 while a slave is not copying, or a master has turned one away.",
        replication.trouble().is_some().into(),
    );
    if let Some(roster) = replication.roster() {
        gauge(
            "failover_epoch",
            "Rises with each election.",
            roster.epoch.get(),
        );
        gauge(
            "failover_in_sync",
            "Replicas in sync, the master included.",
            roster.in_sync.len() as u64,
        );
    }

    for (slave, end) in slaves {
        let slave = slave.to_string();
        page.gauge(
            "retrorocket_broker_slave_lag_bytes",
            "How far a slave is behind, by the address that it has connected from.",
            &[labels, &[("slave", &*slave)]].concat(),
            log.end().distance_from(end) as f64,
        );
    }

    let latencies = core.stats.latencies();
    for (name, help, histogram) in [
        ("append", "Storing a message.", &latencies.appends),
        (
            "durability_wait",
            "A send's wait for the disk and for slaves.",
            &latencies.durability_waits,
        ),
        (
            "pull",
            "Reading for a pull, without the time that it is held.",
            &latencies.pulls,
        ),
    ] {
        page.histogram(
            &format!("retrorocket_broker_{name}_seconds"),
            help,
            labels,
            histogram,
        );
    }
}
