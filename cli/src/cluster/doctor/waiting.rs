//! Delayed and timed messages and open transactions, which are in no group's backlog.

use std::time::Duration;

use super::Finding;
use crate::cluster::status::ServerStatus;
use crate::cluster::survey::{Broker, Server};

const MAX_OVERDUE: Duration = Duration::from_secs(60);
const MAX_TRANSACTION_AGE: Duration = Duration::from_secs(600);

pub(super) fn examine(broker: &Broker) -> Vec<Finding> {
    let Some(master) = broker.master() else {
        return Vec::new();
    };
    let examine = |status| examine_status(&broker.name, &master.address, status);
    master.status().map(examine).unwrap_or_default()
}

fn examine_status(name: &str, address: &str, status: &ServerStatus) -> Vec<Finding> {
    let mut findings = Vec::new();
    let overdue = status.longest_overdue();
    if overdue > MAX_OVERDUE {
        findings.push(Finding::new(
            format_args!(
                "{name}: a delayed or timed message has been due for {} s",
                overdue.as_secs()
            ),
            "see in its log why it is not delivered",
        ));
    }
    let age = status.oldest_transaction_age();
    if age > MAX_TRANSACTION_AGE {
        findings.push(Finding::new(
            format_args!("{name}: a transaction has been open for {} minutes", age.as_secs() / 60),
            format_args!(
                "find it with `mqadmin listTransactions -b {address}`, and start its producer group \
                 or run `mqadmin settleTransaction`"
            ),
        ));
    }
    findings
}

pub(super) fn note(broker: &Broker) -> Option<String> {
    let status = broker.reader().and_then(Server::status)?;
    let delayed: u64 = status.waiting_delays().values().sum();
    let transactions = status.open_transactions().unwrap_or(0);
    let timed = status.waiting_timers();
    (delayed + timed + transactions > 0).then(|| {
        format!(
            "{} holds messages that are in no backlog yet, and that its removal would strand: \
             {delayed} delayed, {timed} timed, and {transactions} in open transactions",
            broker.name
        )
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn findings(key: &str, millis: u64) -> usize {
        let status = BTreeMap::from([(key.to_owned(), millis.to_string())]).into();
        examine_status("broker-a", "host:1", &status).len()
    }

    #[test]
    fn only_a_long_wait_is_a_finding() {
        assert_eq!(findings("delayOverdueMillis", 2_000), 0);
        assert_eq!(findings("delayOverdueMillis", 61_000), 1);
        assert_eq!(findings("timerOverdueMillis", 61_000), 1);
        assert_eq!(findings("oldestTransactionMillis", 90_000), 0);
        assert_eq!(findings("oldestTransactionMillis", 601_000), 1);
    }
}
