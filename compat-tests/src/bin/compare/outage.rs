//! How long a master's death holds up an application with default client settings.

use std::time::Duration;

use retrorocket_compat_tests::{
    ANSWERED_CLIENTS, Backend, Broker, Kind, Replicas, SLAVE, Site, Witness, host_clock,
    start_haproxy, wait_until,
};
use rustix::process::Signal;

use crate::parts::run_client;
use crate::table::Unit;
use crate::trial::Trial;

const TURNS: usize = 3;
const COST_TURNS: usize = 9;
const COST_MESSAGES: &str = "600000";
/// What has not resumed this long after the election is waiting for its client's own timers.
const PATIENCE: Duration = Duration::from_secs(5);
/// A client makes a round of calls a second after its start, which a running application is past.
const START_UP_TIME: Duration = Duration::from_secs(2);
const GROUPS: [&str; 4] = ["quiet", "quiet-orderly", "busy", "busy-orderly"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Help {
    None,
    Restart,
    Proxy,
}

const OUTAGES: [(&str, Signal, Help); 5] = [
    ("kill -9", Signal::KILL, Help::None),
    ("kill -9 and a restart", Signal::KILL, Help::Restart),
    ("kill -9 behind HAProxy", Signal::KILL, Help::Proxy),
    ("a freeze", Signal::STOP, Help::None),
    ("a freeze behind HAProxy", Signal::STOP, Help::Proxy),
];

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// Three replicas, and their health ports.
fn start_replicas(site: &Site, settings: &str) -> (Replicas, [Backend; 3]) {
    let mut replicas = Replicas::controllers(site, 3);
    let backends = [(); 3].map(|()| {
        let health_port = site.port();
        let settings =
            format!("enableControllerMode=true\nmetricsPromExporterPort={health_port}\n{settings}");
        let broker = site.broker(Kind::Ours, &replicas.name_server_list, &settings);
        let address = broker.address.clone();
        replicas.brokers.push(broker);
        Backend {
            address,
            health_port,
        }
    });
    (replicas, backends)
}

/// Waits until everything has resumed, or else for [`PATIENCE`].
fn await_outcome(witness: &Witness, fault_time: Duration) {
    let deadline = host_clock() + PATIENCE;
    let has_resumed = |group: &&str| witness.marks(group, "after").len() == Witness::QUEUES;
    wait_until("the outcome", || {
        let is_over =
            GROUPS.iter().all(has_resumed) && witness.first_send_after(fault_time).is_some();
        is_over || host_clock() > deadline
    });
}

/// Records how many queues resumed, and when the last of those did.
fn record(trial: &mut Trial<'_>, witness: &Witness, label: &str, fault_time: Duration) {
    for group in GROUPS {
        let times = witness.marks(group, "after");
        let share = 100.0 * times.len() as f64 / Witness::QUEUES as f64;
        trial.add(
            &format!("{label}: {group} queues resumed"),
            Unit::Percent,
            [share],
        );
        let last = times.into_iter().max();
        let pause = last.map(|time| millis(time - fault_time));
        trial.add(&format!("{label}: {group}"), Unit::Millis, pause);
    }
    let send = witness.first_send_after(fault_time);
    let pause = send.map(|time| millis(time - fault_time));
    trial.add(&format!("{label}: producer"), Unit::Millis, pause);
    witness.assert_nothing_skipped();
}

fn run_outage(trial: &mut Trial<'_>, client: &str, label: &str, signal: Signal, help: Help) {
    let site = &Site::default();
    let stable_address = site.address();
    let settings = match help {
        Help::Proxy => format!("stableAddress={stable_address}\nproxyAllowList=127.0.0.1"),
        Help::None | Help::Restart => String::new(),
    };
    let (mut replicas, backends) = start_replicas(site, &settings);
    let old = replicas.await_in_sync(3);
    let _proxy = (help == Help::Proxy).then(|| start_haproxy(site, &stable_address, &backends));
    Witness::create_topics(&replicas.brokers[old]);
    for topic in Witness::TOPICS {
        replicas.await_routes(topic);
    }
    let list = &replicas.name_server_list;
    let witness = Witness::start(site, client, &[], list, &replicas.brokers, old);
    std::thread::sleep(START_UP_TIME);

    replicas.brokers[old].process.signal(signal);
    let fault_time = host_clock();
    if help == Help::Restart {
        replicas.brokers[old].restart_without_waiting(site, Kind::Ours);
    }
    let new = replicas.await_master_other_than(old);
    Witness::mark(&replicas.brokers[new], "after");
    await_outcome(&witness, fault_time);
    record(trial, &witness, label, fault_time);
}

/// A plain master is killed and restarts, and its slave answers its pulls.
fn run_pair(trial: &mut Trial<'_>, client: &str, label: &str) {
    let site = &Site::default();
    let name_server = site.name_server(Kind::Ours);
    let list = &name_server.address;
    let mut pair: [Broker; 2] = ["", SLAVE].map(|role| site.broker(Kind::Ours, list, role));
    Witness::create_topics(&pair[0]);
    for topic in Witness::TOPICS {
        name_server.await_route(topic, &["broker-a:0", "broker-a:1"]);
    }
    let witness = Witness::start(site, client, &[], list, &pair, 0);

    pair[0].process.kill();
    let fault_time = host_clock();
    pair[0].restart(site, Kind::Ours);
    Witness::mark(&pair[0], "after");
    await_outcome(&witness, fault_time);
    record(trial, &witness, label, fault_time);
}

/// A Java master, whose slave is ours already, is stopped and replaced by ours. Times count from
/// the new master's start.
fn run_swap(trial: &mut Trial<'_>, label: &str, reads_from_slave: bool) {
    let site = &Site::default();
    let name_server = site.name_server(Kind::Ours);
    let list = &name_server.address;
    let mut pair = [
        site.broker(Kind::Java, list, ""),
        site.broker(Kind::Ours, list, SLAVE),
    ];
    Witness::create_topics(&pair[0]);
    for topic in Witness::TOPICS {
        name_server.await_route(topic, &["broker-a:0", "broker-a:1"]);
    }
    if reads_from_slave {
        for broker in &pair {
            for group in GROUPS {
                site.admin(
                    list,
                    &format!("updateSubGroup -b {} -g {group} -i 1", broker.address),
                );
            }
        }
    }
    let witness = Witness::start(site, "original", &[], list, &pair, 0);

    pair[0].process.stop();
    pair[0].restart(site, Kind::Ours);
    let started = host_clock();
    Witness::mark(&pair[0], "after");
    for group in GROUPS {
        witness.await_mark(group, "after");
    }
    record(trial, &witness, label, started);
}

pub(crate) fn swaps(trial: &mut Trial<'_>) {
    for _ in 0..TURNS {
        run_swap(trial, "A swap", false);
        run_swap(trial, "A swap, reading from the slave", true);
    }
}

/// What it costs to keep a slave told of the held pulls. The consumer keeps up with the producer,
/// so that its pulls are held as often as they can be.
pub(crate) fn cost(trial: &mut Trial<'_>) {
    let site = trial.site;
    let name_server = site.name_server(Kind::Ours);
    let list = &name_server.address;
    let pair = ["", SLAVE].map(|role| site.full_size_broker(Kind::Ours, list, role));
    for _ in 0..COST_TURNS {
        for is_on in [false, true] {
            let setting = format!("answerLostPulls={is_on}");
            pair[0].wire().update_settings(&setting).ok();
            let mut load = site.jvm("original");
            load.args(["-Dtogether=true", "ClientLoad", list, COST_MESSAGES]);
            let report = run_client(&mut load);
            for step in ["send", "consume"] {
                let rate = report[step]["perSecond"].as_f64();
                trial.add(
                    &format!("Java client, {step}, {setting}"),
                    Unit::PerSecond,
                    rate,
                );
            }
        }
    }
}

pub(crate) fn pauses(trial: &mut Trial<'_>) {
    for _ in 0..TURNS {
        for client in ANSWERED_CLIENTS {
            for (fault, signal, help) in OUTAGES {
                run_outage(trial, client, &format!("{client}, {fault}"), signal, help);
            }
            run_pair(trial, client, &format!("{client}, a plain pair"));
        }
    }
}
