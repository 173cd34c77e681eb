//! The first page: totals, charts, servers, the doctor's findings and the largest backlogs.

use anyhow::Result;
use indicatif::DecimalBytes;
use maud::{Markup, html};
use tokio::sync::Mutex;

use super::charts::{self, Point};
use super::guard::Guard;
use super::history::{History, Sample, Snapshot};
use super::layout::{absences, action_button, group_link, hidden_input, none, problem, sum, tile};
use super::server::Request;
use super::table::{Cell, Column, Row, table};
use crate::cluster::status::ServerStatus;
use crate::cluster::survey::{Broker, Presence, Server, Survey};

const MAX_LISTED_BACKLOGS: usize = 5;

const SERVER_COLUMNS: &[Column] = &[
    Column::Text("Broker"),
    Column::Text("Cluster"),
    Column::Text("Role"),
    Column::Text("Address"),
    Column::Text("Replication"),
    Column::Text("Version"),
    Column::Number("In/s"),
    Column::Number("Out/s"),
    Column::Text("Disk"),
];

const BACKLOG_COLUMNS: &[Column] = &[Column::Text("Group"), Column::Number("Messages")];

pub(super) async fn page(request: &Request<'_>, history: &Mutex<History>) -> Result<Markup> {
    // The lock is held across the refresh, so that requests that arrive meanwhile share it.
    let mut history = history.lock().await;
    // The notices belong to the part of the page that is refreshed, so it has a look of its own.
    let snapshot = history.refresh_if_due(&request.cluster.look_again()).await;
    Ok(html! {
        #live {
            div { (absences(&snapshot.notices)) }
            (tiles(&snapshot))
            section { (doctors_report(&snapshot)) }
            h2 { "Brokers" }
            (server_table(request.guard, &snapshot.survey))
            (chart_cards(&history, &snapshot.totals)?)
            h2 { "Largest backlogs" }
            (backlog_table(&snapshot))
        }
    })
}

fn tiles(Snapshot { survey, totals, .. }: &Snapshot) -> Markup {
    let answering = survey
        .servers()
        .filter(|server| server.is_reachable())
        .count();
    let servers = if survey.has_name_server() {
        format!("{answering} of {}", survey.servers().count())
    } else {
        "unknown".into()
    };
    let name_servers = &survey.name_servers;
    let answering = name_servers
        .iter()
        .filter(|answer| answer.registrations.is_ok())
        .count();
    let total = |value: f64| sum(value as i64, totals.is_partial);
    html! {
        .tiles {
            (tile("Servers answering", &servers))
            (tile("Name servers answering", &format!("{answering} of {}", name_servers.len())))
            (tile("Sent per second", &total(totals.in_per_second)))
            (tile("Consumed per second", &total(totals.out_per_second)))
            (tile("Backlog", &total(totals.backlog)))
        }
    }
}

fn chart_cards(history: &History, latest: &Sample) -> Result<Markup> {
    let series = |value_of: fn(&Sample) -> f64| -> Vec<Point> {
        let point = |sample: &Sample| Point {
            seconds_ago: (latest.taken_at - sample.taken_at).as_secs_f64(),
            value: value_of(sample),
            is_partial: sample.is_partial,
        };
        history.samples.iter().map(point).collect()
    };
    let rate_chart = charts::line_chart(&[
        series(|sample| sample.in_per_second),
        series(|sample| sample.out_per_second),
    ])?;
    let backlog_chart = charts::line_chart(&[series(|sample| sample.backlog)])?;
    let partial = html! {
        @if history.samples.iter().any(|sample| sample.is_partial) { i.partial { "partial" } }
    };
    Ok(html! {
        .columns {
            .card.chart { h3 { "Rate" i.first { "in" } i.second { "out" } (partial) } (rate_chart) }
            .card.chart { h3 { "Backlog" (partial) } (backlog_chart) }
        }
    })
}

fn doctors_report(snapshot: &Snapshot) -> Markup {
    html! {
        @match &snapshot.doctor.examination {
            Ok(examination) => {
                @for finding in &examination.findings { p.problem { (finding) } }
                @if examination.findings.is_empty() && snapshot.notices.is_empty() {
                    p.fine { "No problems found." }
                }
                @for note in &examination.notes { p.note { "Note: " (note) } }
            },
            Err(error) => (problem(error)),
        }
    }
}

fn backlog_table(snapshot: &Snapshot) -> Markup {
    let is_partial = snapshot.totals.is_partial;
    let mut rows = Vec::new();
    for backlog in snapshot.backlogs.iter().take(MAX_LISTED_BACKLOGS) {
        rows.push(vec![
            Cell::new(group_link(&backlog.group)),
            Cell::sum(backlog.messages, is_partial),
        ]);
    }
    table(
        BACKLOG_COLUMNS,
        &rows,
        none("Every group is up to date.", is_partial),
    )
}

/// The brokers that miss a server come first.
fn server_table(guard: &Guard, survey: &Survey) -> Markup {
    let mut brokers: Vec<&Broker> = survey.brokers.iter().collect();
    brokers.sort_by_key(|broker| broker.servers.iter().all(Server::is_reachable));
    let mut rows = Vec::new();
    for broker in brokers {
        for server in &broker.servers {
            let mut row = vec![
                Cell::text(&broker.name),
                Cell::text(&broker.cluster),
                Cell::new(role(survey, broker, server)),
                Cell::new(html! { code { (server.address) } }),
            ];
            match server.status() {
                Some(status) => row.extend(status_cells(broker, server, status)),
                None if server.is_registered() || !survey.has_name_server() => {}
                None => row.push(Cell::new(forget_button(guard, broker, server))),
            }
            row.resize_with(SERVER_COLUMNS.len(), Cell::empty);
            rows.push(row);
        }
    }
    table(
        SERVER_COLUMNS,
        &rows,
        none("No broker is registered.", !survey.has_name_server()),
    )
}

fn is_master(broker: &Broker, server: &Server) -> bool {
    broker
        .master()
        .is_some_and(|master| master.address == server.address)
}

fn role(survey: &Survey, broker: &Broker, server: &Server) -> Markup {
    html! {
        @match server.presence {
            Presence::Departed if !survey.has_name_server() => span.badge { "unknown" },
            Presence::Departed => span.badge.bad { "gone" },
            Presence::Silent(_) => span.badge.bad { "unreachable" },
            _ if is_master(broker, server) => span.badge.master { "master" },
            _ if broker.failover().is_some() => span.badge { "follower" },
            _ => span.badge { "slave " (server.id) },
        }
    }
}

fn forget_button(guard: &Guard, broker: &Broker, server: &Server) -> Markup {
    let inputs =
        html! { (hidden_input("broker", &broker.name)) (hidden_input("address", &server.address)) };
    action_button(guard, "forget", "Forget", &inputs)
}

fn status_cells(broker: &Broker, server: &Server, status: &ServerStatus) -> Row {
    let replication = if is_master(broker, server) {
        master_replication(broker)
    } else {
        slave_replication(broker, server, status)
    };
    let version = match status.retrorocket_version() {
        Some(version) => format!("Retrorocket {version}"),
        None => format!("Java {}", status.rocketmq_version()),
    };
    vec![
        Cell::text(&replication),
        Cell::text(&version),
        Cell::number(status.in_per_second() as i64),
        Cell::number(status.out_per_second() as i64),
        Cell::new(disk(status)),
    ]
}

fn master_replication(broker: &Broker) -> String {
    if let Some(view) = broker.failover() {
        return format!(
            "{} of {} in sync, epoch {}",
            view.in_sync.len(),
            view.replicas.len(),
            view.epoch
        );
    }
    let running = broker.servers.iter().filter(|server| server.is_reachable());
    match (running.count() - 1, broker.servers.len() - 1) {
        (_, 0) => "no slave".into(),
        (running, known) => format!("slaves: {running} of {known}"),
    }
}

fn slave_replication(broker: &Broker, server: &Server, slave: &ServerStatus) -> String {
    let Some(master) = broker.master().and_then(Server::status) else {
        return "no master".into();
    };
    let lag = match master
        .log_end_offset()
        .saturating_sub(slave.log_end_offset())
    {
        0 => "in step".into(),
        lag_bytes => format!("{} behind", DecimalBytes(lag_bytes)),
    };
    match broker.failover() {
        Some(view) if !view.in_sync.contains(&&*server.address) => format!("not in sync, {lag}"),
        _ => lag,
    }
}

fn disk(status: &ServerStatus) -> Markup {
    let ratio = status.log_disk_ratio();
    html! {
        // A Java server reports -1 for a disk that it cannot measure.
        @if ratio < 0.0 { "unknown" } @else {
            meter value=(ratio) high="0.8" optimum="0" {}
            " " (format!("{:.0}%", ratio * 100.0))
        }
    }
}
