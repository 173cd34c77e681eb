//! The failover controller. Raft agrees on each broker name's roster, and on nothing else.
//!
//! Replicas report to every controller, so a new leader already knows who is alive. Only the leader
//! decides.
//!
//! This crate is internal: its API may change in any release.
#![doc(hidden)]

mod commands;
mod controller;
mod database;
mod decider;
mod gate;
mod network;
mod peers;
mod raft_log;
mod rejoin;
mod rosters;
mod session;
mod types;

pub use commands::{COMMAND_TIMEOUT, Command, ControllerState, Outcome};
pub use controller::Controller;
