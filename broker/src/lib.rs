//! A running broker: the protocols around `retrorocket-core`, which holds the logic.
//!
//! Imports run one way, from the top of this list to the bottom:
//!
//! - `node` starts, supervises and stops everything.
//! - `monitor` serves readiness and metrics.
//! - `front` serves clients and tools.
//! - `replication` copies the log and the tables between brokers, and decides the role.
//! - `registration` keeps the name servers informed.
//!
//! This crate is internal: its API may change in any release.
#![doc(hidden)]

mod environment;
mod figures;
mod front;
mod monitor;
mod node;
mod ports;
mod registration;
mod replication;
mod vip_port;

pub use environment::Environment;
pub use monitor::{MasterStatus, Monitor};
pub use node::RunningBroker;
pub use retrorocket_core::settings::BrokerSettings;
pub use retrorocket_core::{check_metadata, complete_restore, fold_journals};
