//! Copying the log and the tables between brokers, and giving the core its role.
//!
//! In `plain` the broker's file names the role, and the original's protocol carries the log. In
//! `failover` a controller elects the master. No other part of the broker asks which mode is on.

mod commits;
mod failover;
mod health;
mod kept_timers;
mod listener;
mod log_frames;
mod log_receiver;
mod modes;
mod parked_pulls;
mod plain;

pub(crate) use modes::Replication;
