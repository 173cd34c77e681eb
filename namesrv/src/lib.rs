//! The name server: routes, which brokers keep fresh, and a small key-value table on disk. Name
//! servers share nothing with each other.
//!
//! `requests` has one row for each request, and `session` is the one path that they all take.
//!
//! This crate is internal: its API may change in any release.
#![doc(hidden)]

mod guard;
mod handlers;
mod known_servers;
mod kv;
mod monitor;
mod promotions;
mod requests;
mod route_table;
mod server;
mod session;
mod settings;

pub use known_servers::KnownServers;
pub use monitor::Monitor;
pub use server::{NameServer, OpenController};
pub use settings::NameServerSettings;
