//! The first page: totals, charts, servers, the doctor's findings and the largest backlogs.

use anyhow::Result;
use indicatif::DecimalBytes;
use maud::{Markup, html};
use retrorocket_remoting::bodies::MASTER_ID;
use tokio::sync::Mutex;

use super::charts::{self, Point};
use super::history::{History, KnownServer, Sample};
use super::layout::{Column, count, group_link, number_cell, problem, table, tile};
use crate::cluster::Cluster;
use crate::cluster::status::ServerStatus;
use crate::cluster::survey::{BrokerStatus, ServerAnswer};

const MAX_LISTED_BACKLOGS: usize = 5;

const SERVER_COLUMNS: &[Column] = &[
    Column::Text("Cluster"),
    Column::Text("Broker"),
    Column::Text("Role"),
    Column::Text("Address"),
    Column::Text("Version"),
    Column::Number("In/s"),
    Column::Number("Out/s"),
    Column::Text("Replication"),
    Column::Text("Disk"),
];

const BACKLOG_COLUMNS: &[Column] = &[Column::Text("Group"), Column::Number("Messages")];

/// If the refresh fails, the page shows that failure above what is remembered.
pub(super) async fn page(cluster: &Cluster, history: &Mutex<History>) -> Result<Markup> {
    // The lock is held across the refresh, so that requests that arrive meanwhile share it.
    let mut history = history.lock().await;
    let failure = history.refresh_if_due(cluster).await.err();
    let latest = history.samples.back().copied().unwrap_or_else(Sample::zero);
    let departed = history.departed_servers();
    let is_healthy = history.findings.is_empty() && departed.is_empty() && failure.is_none();
    Ok(html! {
        #live {
            @if let Some(error) = &failure { (problem(error)) }
            (tiles(&history, &latest, departed.len()))
            (chart_cards(&history, &latest)?)
            h2 { "Brokers" }
            (server_table(&history, &departed))
            .columns {
                section {
                    h2 { "Doctor" }
                    @for finding in &history.findings { p.problem { (finding) } }
                    @for server in &departed {
                        p.problem {
                            (server.broker_name) " at " (server.address) " has left the routes."
                        }
                    }
                    @if is_healthy { p.fine { "No problems found." } }
                }
                section {
                    h2 { "Largest backlogs" }
                    (backlog_table(&history))
                }
            }
        }
    })
}

fn tiles(history: &History, latest: &Sample, departed_count: usize) -> Markup {
    let answering = history.servers().filter(|server| server.status.is_ok());
    let known_count = history.servers().count() + departed_count;
    html! {
        .tiles {
            (tile("Servers answering", &format!("{} of {known_count}", answering.count())))
            (tile("Messages in a second", &count(latest.in_per_second as i64)))
            (tile("Messages out a second", &count(latest.out_per_second as i64)))
            (tile("Backlog", &count(latest.backlog as i64)))
        }
    }
}

fn chart_cards(history: &History, latest: &Sample) -> Result<Markup> {
    let series = |value_of: fn(&Sample) -> f64| -> Vec<Point> {
        let point = |sample: &Sample| Point {
            seconds_ago: (latest.taken_at - sample.taken_at).as_secs_f64(),
            value: value_of(sample),
        };
        history.samples.iter().map(point).collect()
    };
    let rate_chart = charts::line_chart(&[
        series(|sample| sample.in_per_second),
        series(|sample| sample.out_per_second),
    ])?;
    let backlog_chart = charts::line_chart(&[series(|sample| sample.backlog)])?;
    Ok(html! {
        .columns {
            .card.chart { h3 { "Rate" i.first { "in" } i.second { "out" } } (rate_chart) }
            .card.chart { h3 { "Backlog" } (backlog_chart) }
        }
    })
}

fn backlog_table(history: &History) -> Markup {
    let mut rows = Vec::new();
    for backlog in history.backlogs.iter().take(MAX_LISTED_BACKLOGS) {
        if backlog.messages > 0 {
            rows.push(
                html! { td { (group_link(&backlog.group)) } (number_cell(backlog.messages)) },
            );
        }
    }
    table(BACKLOG_COLUMNS, &rows, "Every group is up to date.")
}

fn server_table(history: &History, departed: &[&KnownServer]) -> Markup {
    let mut rows = Vec::new();
    for broker in &history.brokers {
        for server in &broker.servers {
            rows.push(server_row(broker, server));
        }
    }
    for server in departed {
        rows.push(html! {
            td {}
            td { (server.broker_name) }
            td {}
            td { code { (server.address) } }
            (unreachable_cell("It is no longer registered."))
        });
    }
    table(SERVER_COLUMNS, &rows, "No broker is registered.")
}

fn server_row(broker: &BrokerStatus, server: &ServerAnswer) -> Markup {
    let is_master = server.id == MASTER_ID;
    html! {
        td { (broker.broker.cluster.as_deref().unwrap_or_default()) }
        td { (broker.broker.name) }
        td {
            span.badge.master[is_master] {
                @if is_master { "master" } @else { "slave " (server.id) }
            }
        }
        td { code { (server.address) } }
        @match &server.status {
            Ok(status) => {
                td { (version(status)) }
                (number_cell(status.in_per_second() as i64))
                (number_cell(status.out_per_second() as i64))
                td {
                    @if is_master {
                        (master_replication(broker, status))
                    } @else {
                        (slave_replication(broker, status))
                    }
                }
                (disk_cell(status))
            },
            Err(error) => (unreachable_cell(&error.to_string())),
        }
    }
}

/// Spans the columns that only a server's own answer could fill.
fn unreachable_cell(reason: &str) -> Markup {
    html! { td colspan="5" { span.badge.bad { "unreachable" } " " (reason) } }
}

fn version(status: &ServerStatus) -> String {
    match status.retrorocket_version() {
        Some(version) => format!("Retrorocket {version}"),
        None => format!("Java {}", status.rocketmq_version()),
    }
}

fn master_replication(broker: &BrokerStatus, master: &ServerStatus) -> String {
    if let Some(view) = master.failover() {
        return format!("{} in sync, epoch {}", view.in_sync.len(), view.epoch);
    }
    match broker.servers.len() - 1 {
        1 => "1 slave".into(),
        slaves => format!("{slaves} slaves"),
    }
}

fn slave_replication(broker: &BrokerStatus, slave: &ServerStatus) -> String {
    let Some(master) = broker.master_status() else {
        return "no master".into();
    };
    let master_end = master.log_end_offset();
    match master_end.saturating_sub(slave.log_end_offset()) {
        0 => "in step".into(),
        lag_bytes => format!("{} behind", DecimalBytes(lag_bytes)),
    }
}

fn disk_cell(status: &ServerStatus) -> Markup {
    // A Java server reports -1 for a disk that it cannot measure.
    let ratio = status.log_disk_ratio().max(0.0);
    html! {
        td {
            meter value=(ratio) high="0.8" optimum="0" {}
            " " (format!("{:.0}%", ratio * 100.0))
        }
    }
}
