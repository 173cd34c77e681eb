//! The floor: a server on one thread that reads each frame and answers as if it had stored a message.
//!
//! A run against the floor shows the limit of the network and of the generator.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use mio::net::TcpListener;
use retrorocket_remoting::code;
use retrorocket_remoting::requests::Sent;

use crate::sockets::Sockets;

pub(crate) fn serve(address: &str) -> Result<()> {
    let address: SocketAddr = address
        .parse()
        .context("the floor needs an IP address and a port")?;
    let reply = Sent {
        message_id: "0".repeat(32),
        ..Sent::default()
    };
    let mut sockets = Sockets::new()?;
    sockets.listen(TcpListener::bind(address)?)?;
    println!("The floor boot success.");
    loop {
        // A peer that fails is closed, which is all that a floor has to do about it.
        sockets.turn(None, |_, request, output| {
            request.reply_to().send(output, code::SUCCESS, "", &reply);
            Ok(())
        })?;
    }
}
