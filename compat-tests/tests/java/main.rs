//! Tests on the released Java jars, and on other clients. Run them with `compat-tests/run`.

mod clusters;
mod comparison;
mod conformance;
mod console;
mod differential;
mod failover;
#[cfg(target_os = "linux")]
mod faults;
mod filters;
mod interpreter;
mod jobs;
mod later_clients;
mod leniency;
mod migration;
mod monitoring;
mod mqadmin;
mod other_clients;
mod packages;
mod promises;
mod readme;
mod rust_client;
mod sdks;
mod security;
mod spelling;
mod sql;
mod takeover;
mod tls;
