//! The duplex connection that servers and clients share. Both ends send requests and answer them.

mod budget;
mod connection;
mod handler;
mod listener;
mod network;
mod peer;
mod pool;

pub use handler::{Handler, NoRequests, Replies};
pub use listener::{Limits, Server};
pub use network::{Listener, Network, Pipe, SimulatedNetwork, Socket, accept, bind};
pub use peer::{CallError, Exchange, Peer};
pub use pool::Pool;
