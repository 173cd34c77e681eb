//! The duplex connection that servers and clients share. Both ends send requests and answer them.

mod connection;
mod handler;
mod input;
mod listener;
mod network;
mod peer;
mod pool;
mod progress;
mod proxy;
mod replies;

pub use handler::{Handler, NoRequests, PutOff};
pub use listener::{Limits, Server};
pub use network::{Listener, Network, Pipe, SimulatedNetwork, Socket, accept, bind};
pub use peer::{CallError, Exchange, Peer};
pub use pool::Pool;
pub use replies::Replies;
