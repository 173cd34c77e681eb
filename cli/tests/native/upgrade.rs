//! The steps of `docs/upgrade.md`, with the first release's own program.

use std::path::PathBuf;

use retrorocket_compat_tests::{
    Broker, Kind, Replicas, SLAVE, Site, Wire, assert_lacks, wait_until,
};

const REPLICAS: usize = 3;

/// As a site's `program`, this is the one that is being tested.
const THIS_BUILD: Option<PathBuf> = None;

fn first_release() -> Option<PathBuf> {
    let program = std::env::var("RELEASE_PROGRAM").expect("run compat-tests/upgrade");
    Some(program.into())
}

/// The messages that were answered `SEND_OK`. The group `billing` has committed all of them.
#[derive(Default)]
struct Confirmed(Vec<String>);

impl Confirmed {
    /// Checks that the master has everything so far, and adds one message.
    fn check_and_add(&mut self, wire: &mut Wire, body: &str) {
        wire.await_send_ok();
        if !self.0.is_empty() {
            assert_eq!(wire.read_all("T"), self.0);
            assert_eq!(wire.committed("billing", "T"), self.0.len() as i64);
        }
        wire.send("T", "", body).ok();
        self.0.push(body.into());
        wire.commit("billing", "T", self.0.len() as i64);
    }

    fn await_on(&self, follower: &Broker) {
        let mut wire = follower.wire();
        wait_until("the follower to have it all", || {
            wire.pull("T", 0).is_ok()
                && wire.read_all("T") == self.0
                && wire.own_offset("billing", "T") == Some(self.0.len() as i64)
        });
    }
}

fn masters_wire(replicas: &Replicas) -> Wire {
    replicas.brokers[replicas.await_in_sync(REPLICAS)].wire()
}

/// Follows the three steps, so that every server runs the site's program.
fn replace_servers(site: &Site, replicas: &mut Replicas, confirmed: &mut Confirmed) {
    for index in 0..replicas.name_servers.len() {
        assert!(replicas.name_servers[index].process.stop().success());
        replicas.name_servers[index].restart(site, Kind::Ours);
        confirmed.check_and_add(&mut masters_wire(replicas), "among mixed name servers");
    }
    let master = replicas.await_in_sync(REPLICAS);
    for step in 1..=REPLICAS {
        let replica = &mut replicas.brokers[(master + step) % REPLICAS];
        assert!(replica.process.stop().success());
    }
    for replica in &mut replicas.brokers {
        replica.restart(site, Kind::Ours);
    }
    confirmed.check_and_add(&mut masters_wire(replicas), "after the restart");
    for replica in &replicas.brokers {
        confirmed.await_on(replica);
        assert_lacks(&replica.process.stderr(), "may lack messages");
    }
}

fn fail_over(site: &Site, replicas: &mut Replicas, confirmed: &mut Confirmed) {
    let old = replicas.await_in_sync(REPLICAS);
    replicas.brokers[old].process.kill();
    replicas.await_master_other_than(old);
    replicas.brokers[old].restart(site, Kind::Ours);
    confirmed.check_and_add(&mut masters_wire(replicas), "after a failover");
    for replica in &replicas.brokers {
        confirmed.await_on(replica);
    }
}

#[test]
#[ignore = "compat-tests/upgrade builds the first release and runs this"]
fn a_failover_cluster_upgrades_and_goes_back_with_nothing_lost() {
    let mut site = Site::default();
    site.program = first_release();
    let mut replicas = Replicas::start(&site, 3, REPLICAS, "");
    let mut confirmed = Confirmed::default();
    confirmed.check_and_add(&mut masters_wire(&replicas), "before the upgrade");

    for program in [THIS_BUILD, first_release(), THIS_BUILD] {
        site.program = program;
        replace_servers(&site, &mut replicas, &mut confirmed);
        fail_over(&site, &mut replicas, &mut confirmed);
    }
}

#[test]
#[ignore = "compat-tests/upgrade builds the first release and runs this"]
fn replicas_of_the_first_release_and_of_this_one_refuse_each_other() {
    let mut site = Site::default();
    let mut replicas = Replicas::controllers(&site, 1);
    site.program = first_release();
    for _ in 0..REPLICAS {
        let list = &replicas.name_server_list;
        let replica = site.broker(Kind::Ours, list, "enableControllerMode=true");
        replicas.brokers.push(replica);
    }
    let mut confirmed = Confirmed::default();
    confirmed.check_and_add(&mut masters_wire(&replicas), "before the upgrade");

    site.program = THIS_BUILD;
    let master = replicas.await_in_sync(REPLICAS);
    let early = &mut replicas.brokers[(master + 1) % REPLICAS];
    early.process.stop();
    early.restart(&site, Kind::Ours);
    early.process.wait_for_log("another release");
    replicas.await_in_sync(REPLICAS - 1);
    confirmed.check_and_add(&mut replicas.brokers[master].wire(), "while one is refused");

    for step in [2, 0] {
        replicas.brokers[(master + step) % REPLICAS].process.stop();
    }
    for step in [2, 0] {
        replicas.brokers[(master + step) % REPLICAS].restart(&site, Kind::Ours);
    }
    confirmed.check_and_add(&mut masters_wire(&replicas), "after the upgrade");
}

#[test]
#[ignore = "compat-tests/upgrade builds the first release and runs this"]
fn a_plain_master_and_its_slave_may_run_either_release() {
    for (masters, slaves) in [(THIS_BUILD, first_release()), (first_release(), THIS_BUILD)] {
        let mut site = Site::default();
        site.program = masters;
        let (name_server, master) = site.single(Kind::Ours, "brokerRole=SYNC_MASTER");
        site.program = slaves;
        let slave = site.broker(Kind::Ours, &name_server.address, SLAVE);
        let mut confirmed = Confirmed::default();
        for body in ["first", "second"] {
            confirmed.check_and_add(&mut master.wire(), body);
            confirmed.await_on(&slave);
        }
    }
}
