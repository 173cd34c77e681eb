//! Showing that a swap of servers is safe, goes well and has lost nothing. Apart from the way back
//! to Java, all of it works on Java servers.

mod canary;
mod clients;
mod comparison;
mod files;
mod ledger;
mod report;
mod rollback;
mod routes;
mod snapshot;
mod snapshot_file;

pub(crate) use canary::{CANARY_TOPIC, Canary};
pub(crate) use comparison::{Comparison, compare_files, compare_tables};
pub(crate) use files::{BrokerFile, Sources, examine_name_server_file};
pub(crate) use ledger::Tally;
pub(crate) use report::{Report, Severity};
pub(crate) use rollback::Pending;
pub(crate) use snapshot_file::{SnapshotReader, Tables};
