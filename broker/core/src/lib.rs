//! A broker's logic, apart from any protocol. It cannot name a frame, a socket or a response code,
//! and it is handed its clock.
//!
//! Imports run one way, from the top of this list to the bottom:
//!
//! - [`Core`] only makes the parts, and hands each the ones that it uses.
//! - [`Terms`] and [`Maintenance`] put the steps of several parts in order.
//! - [`admin`] and [`delivery`] are what operators ask for, and what the broker does by itself.
//! - [`produce`] and [`consume`] are what clients ask for.
//! - [`role`], [`state`] and [`stats`] hold what the broker knows.
//! - [`table`], [`settings`], [`limiter`], [`link`] and [`events`] are what those are built from.
//!
//! This crate is internal: its API may change in any release.
#![doc(hidden)]

pub mod admin;
pub mod consume;
pub mod delivery;
pub mod events;
pub mod limiter;
pub mod link;
mod maintenance;
pub mod produce;
mod restart;
pub mod role;
pub mod settings;
pub mod state;
pub mod stats;
mod striped;
pub mod table;
mod terms;
#[cfg(test)]
mod testing;
mod wiring;

pub use maintenance::{Maintenance, check_metadata, complete_restore, fold_journals};
pub use terms::Terms;
pub use wiring::{Admin, Consume, Core, State};
