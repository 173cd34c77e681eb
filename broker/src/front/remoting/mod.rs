//! RocketMQ's own protocol.
//!
//! `routes` has one row for each request, and `session` is the one path that every request takes.
//! The files in `handlers` know Java's codes and remarks.

mod call;
mod deferred;
mod dismissal;
mod guard;
mod handlers;
mod link;
mod refused;
mod relay;
mod routes;
mod row;
mod rules;
mod server;
mod session;
mod turns;
mod upstream;

pub(crate) use link::peer_of;
pub(super) use server::start;
