//! The floor: a server that reads each frame and answers as if it had stored a message.
//!
//! No broker can be faster, so a run against the floor shows the limit of the network and of the
//! generator.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use retrorocket_remoting::code;
use retrorocket_remoting::frame::Frame;
use retrorocket_remoting::net::{self, Handler, Limits, Replies, Server};
use retrorocket_remoting::requests::Sent;

struct Floor {
    reply: Sent,
}

impl Floor {
    fn new() -> Self {
        let reply = Sent {
            message_id: "0".repeat(32),
            ..Sent::default()
        };
        Self { reply }
    }
}

impl Handler for Floor {
    fn request(&mut self, frame: &Frame<'_>, out: &mut Replies) {
        frame.reply_to().send(out, code::SUCCESS, "", &self.reply);
    }
}

pub(crate) fn serve(address: &str) -> Result<()> {
    let address: SocketAddr = address
        .parse()
        .context("the floor needs an IP address and a port")?;
    tokio::runtime::Runtime::new()?.block_on(async {
        let server = Server::new(Limits {
            connections: 50_000,
            affordable_connections: usize::MAX,
            memory_bytes: u64::MAX,
            idle: Duration::ZERO,
        });
        let listener = net::bind(Some(address.ip()), address.port())?;
        println!("The floor boot success.");
        server
            .serve(net::Listener::Tcp(listener), |_| Some(Floor::new()))
            .await;
        Ok(())
    })
}
