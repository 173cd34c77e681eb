//! The duplex connection that servers and clients share. Both ends send requests and answer them.

mod challenge;
mod connection;
mod handler;
mod handshake;
mod input;
mod listener;
mod network;
mod peer;
mod pool;
mod progress;
mod proxy;
mod replies;
mod socket;

pub use handler::{Handler, NoRequests, PutOff};
pub use handshake::{accept_tls, server_name, speaks_tls};
pub use listener::{Limits, Server};
pub use network::{
    Connected, Listener, Network, Pipe, SimulatedNetwork, accept, bind, warn_of_failed_greeting,
};
pub use peer::{CallError, Exchange, Peer};
pub use pool::Pool;
pub use replies::Replies;
pub use socket::Socket;
