//! The RocketMQ 3.x wire protocol: frames, the requests that they carry, and connections.
//!
//! This crate is internal: its API may change in any release. Applications use
//! `retrorocket-client`.
#![doc(hidden)]

pub mod bodies;
pub mod code;
pub mod frame;
pub mod net;
pub mod requests;
pub mod typed;
