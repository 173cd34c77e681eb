//! The handlers that the rows name. Each checks the wire's numbers, calls the core, and gives the
//! result the form and the remarks that Java's clients and tools expect.

pub(super) mod accounts;
pub(super) mod assignments;
pub(super) mod clients;
pub(super) mod consumers;
pub(super) mod failover;
pub(super) mod groups;
pub(super) mod lookup;
pub(super) mod lost_pulls;
pub(super) mod offsets;
pub(super) mod pop;
pub(super) mod progress;
pub(super) mod pull;
pub(super) mod quotas;
pub(super) mod replies;
pub(super) mod retries;
pub(super) mod send;
pub(super) mod settings;
pub(super) mod status;
pub(super) mod tables;
pub(super) mod timers;
pub(super) mod topics;
pub(super) mod transactions;
