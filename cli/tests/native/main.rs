//! The real `retrorocket` processes, driven over loopback. Nothing here needs Java.
//!
//! A test named `dN_` pins the row DN of `docs/compatibility.md`.

mod access;
mod accounts;
mod admin;
mod backup;
mod bad_days;
mod bench;
mod client;
#[cfg(target_os = "linux")]
mod cold;
mod configuration;
mod console;
mod controllers;
mod descriptors;
mod doctor;
mod durability;
mod failover;
mod filters;
mod groups;
mod grpc;
mod habits;
mod jobs;
mod later_tools;
mod launchers;
mod limits;
mod memory;
mod messages;
mod outages;
mod peers;
mod pop;
mod quotas;
mod refill;
mod released;
mod replication;
mod replies;
mod side_doors;
mod stable_address;
mod timers;
mod topics;
mod transactions;
mod upgrade;
mod watchdog;
