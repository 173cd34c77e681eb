//! What signatures and TLS cost a server, on pipelined sends.

use std::fs;

use retrorocket_compat_tests::{Broker, Kind, Site, repository};

use crate::disk::{SMALL_TURN_BYTES, recycle_memory};
use crate::table::Unit;
use crate::trial::{Figure, Trial, cpu_seconds, site_for};

const TURNS: usize = 5;
const SIGNED: &str = "--credentials account.yml";
const WITH_TLS: &str = "--tls-config unverified.properties";

/// Apache's broker finds its accounts only in its home.
fn make_home(site: &mut Site) {
    site.with_accounts();
    let logging = "conf/logback_broker.xml";
    let shipped = repository().join("compat-tests/java/home").join(logging);
    fs::copy(shipped, site.path().join(logging)).unwrap();
    let home = format!("-Drocketmq.home.dir={}", site.path().display());
    site.server_options.push(home);

    let accounts = "accounts:\n- accessKey: generator\n  secretKey: secret-of-the-generator\n  \
                    admin: true\n  defaultTopicPerm: PUB|SUB\n  defaultGroupPerm: SUB\n";
    fs::write(site.account_file(), accounts).unwrap();
    let account = "accessKey: generator\nsecretKey: secret-of-the-generator\n";
    fs::write(site.path().join("account.yml"), account).unwrap();
    let unverified = "tls.client.authServer=false\n";
    fs::write(site.path().join("unverified.properties"), unverified).unwrap();
}

/// Each variant is a name, and the generator's options for it.
fn take_turns(trial: &mut Trial<'_>, broker: &Broker, variants: [(&str, &str); 2]) {
    let load = |options: &str| {
        format!("send --no-check --seconds 2 {options}")
            .trim()
            .to_owned()
    };
    for (_, options) in variants {
        trial.warm_up(&broker.address, &load(options));
    }
    for _ in 0..TURNS {
        for (name, options) in variants {
            recycle_memory(trial.site.path(), SMALL_TURN_BYTES);
            let before = cpu_seconds(&broker.process);
            let report = trial.run(&broker.address, &load(options));
            let micros = (cpu_seconds(&broker.process) - before) * 1e6;
            let each = report["count"].as_f64().map(|count| micros / count);
            trial.add(
                &format!("Server CPU for a send, {name}"),
                Unit::Micros,
                each,
            );
            trial.add_figure(&format!("Sends, {name}"), Figure::RATE, &report);
        }
    }
}

pub(crate) fn cost(trial: &mut Trial<'_>) {
    // These accounts went out of Apache's later releases.
    let kind = match trial.kind {
        Kind::Apache => Kind::Apache4,
        other => other,
    };
    let mut site = site_for(kind);
    make_home(&mut site);
    let mut trial = Trial::new(&site, kind, trial.table);

    let open = trial.broker("");
    take_turns(&mut trial, &open, [("plain", ""), ("with TLS", WITH_TLS)]);
    drop(open);
    let closed = trial.broker("aclEnable=true");
    let both = format!("{SIGNED} {WITH_TLS}");
    take_turns(
        &mut trial,
        &closed,
        [("signed", SIGNED), ("signed and with TLS", &both)],
    );
}
