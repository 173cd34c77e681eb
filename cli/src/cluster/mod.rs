//! Surveys and changes a cluster, for the `mqadmin` commands and for the console.
//!
//! This layer returns data and prints nothing. It uses only the client's admin calls, so it serves
//! Java clusters too, and it keeps the client private, so every request to a server starts here.
//!
//! A method that returns a [`survey::Survey`] goes on without the servers that do not answer.
//! Unless its comment says otherwise, any other method fails at the first such server.
//!
//! As in RocketMQ's routes, a *broker* is a master with its slaves, and a *server* is one of them.

pub(crate) mod brokers;
pub(crate) mod browse;
mod controllers;
pub(crate) mod dead_letters;
pub(crate) mod doctor;
pub(crate) mod failover;
pub(crate) mod groups;
pub(crate) mod messages;
pub(crate) mod offsets;
pub(crate) mod status;
pub(crate) mod survey;
pub(crate) mod topics;
pub(crate) mod tracks;
pub(crate) mod traffic;

use retrorocket_client::Client;
use retrorocket_client::admin::Admin;

/// All that one list of name servers knows, which may be brokers of several cluster names.
pub(crate) struct Cluster {
    client: Client,
    admin: Admin,
    /// As `host:port` joined by `;`.
    name_servers: String,
}

impl Cluster {
    pub(crate) fn new(client: Client, name_servers: &str) -> Self {
        Self {
            admin: client.admin(),
            client,
            name_servers: name_servers.into(),
        }
    }
}
