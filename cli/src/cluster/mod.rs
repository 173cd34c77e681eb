//! Surveys and changes a cluster, for the `mqadmin` commands and for the console.
//!
//! This layer returns data and prints nothing. It serves Java clusters too, and it keeps the client
//! private, so every request to a server starts here.
//!
//! Work goes on without the servers that are away, and [`gaps`] records what it had to leave out.
//! The code that runs a command or frames a page reports that, so none of them can forget to.
//!
//! As in RocketMQ's routes, a *broker* is a master with its slaves, and a *server* is one of them.

pub(crate) mod accounts;
mod adding;
pub(crate) mod brokers;
pub(crate) mod browse;
mod contacts;
mod controllers;
pub(crate) mod dead_letters;
pub(crate) mod doctor;
pub(crate) mod drain;
pub(crate) mod failover;
mod gaps;
pub(crate) mod groups;
mod letter_lock;
pub(crate) mod messages;
pub(crate) mod migration;
mod name_servers;
pub(crate) mod offsets;
mod promotion;
mod quotas;
mod remote;
mod removal;
pub(crate) mod skipping;
pub(crate) mod status;
pub(crate) mod survey;
mod timers;
pub(crate) mod topics;
pub(crate) mod tracks;
pub(crate) mod traffic;
mod waiting;

use std::cell::RefCell;
use std::sync::Arc;

use retrorocket_client::Client;
use retrorocket_client::admin::Admin;
use tokio::sync::OnceCell;

pub(crate) use self::contacts::Contacts;
use self::gaps::Gaps;
use self::survey::Survey;

/// One look at all that a list of name servers knows, which may be brokers of several cluster names.
/// It serves one command or one page.
pub(crate) struct Cluster {
    contacts: Arc<Contacts>,
    client: Client,
    admin: Admin,
    survey: OnceCell<Arc<Survey>>,
    gaps: RefCell<Gaps>,
}

impl Cluster {
    pub(crate) fn new(contacts: Arc<Contacts>) -> Self {
        Self {
            client: contacts.client.clone(),
            admin: contacts.client.admin(),
            contacts,
            survey: OnceCell::new(),
            gaps: RefCell::default(),
        }
    }

    /// A new look, which surveys the servers afresh and has gaps of its own.
    pub(crate) fn look_again(&self) -> Self {
        Self::new(self.contacts.clone())
    }

    pub(crate) fn name_server_count(&self) -> usize {
        self.contacts.name_servers.len()
    }

    /// The first call asks the servers. Work that goes to one given address never needs this.
    pub(crate) async fn survey(&self) -> &Arc<Survey> {
        let take = async || Arc::new(Survey::take(&self.contacts).await);
        self.survey.get_or_init(|| Box::pin(take())).await
    }
}
