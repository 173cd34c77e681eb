//! Which servers there should be, and which of them answer.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use retrorocket_client::Error;
use retrorocket_remoting::bodies::{ClusterInfo, KnownServer, MASTER_ID};
use retrorocket_remoting::net::CallError;
use retrorocket_remoting::requests::GetClusterInfo;

use super::contacts::Contacts;
use super::status::{FailoverView, ServerStatus};

pub(crate) struct Survey {
    /// In the order in which they were given.
    pub(crate) name_servers: Vec<NameServerAnswer>,
    /// Sorted by cluster name and broker name.
    pub(crate) brokers: Vec<Broker>,
}

pub(crate) struct NameServerAnswer {
    pub(crate) address: String,
    pub(crate) registrations: Result<ClusterInfo, CallError>,
}

pub(crate) struct Broker {
    pub(crate) name: String,
    pub(crate) cluster: String,
    /// The registered ones come first, in the order of their ids.
    pub(crate) servers: Vec<Server>,
}

pub(crate) struct Server {
    pub(crate) id: i64,
    pub(crate) address: String,
    pub(crate) presence: Presence,
}

pub(crate) enum Presence {
    Answers(ServerStatus),
    /// It was reached, but gives no status. A Java broker does that in its first second.
    Refuses(Error),
    Silent(Error),
    /// No name server that answered has it registered.
    Departed,
}

impl Server {
    pub(crate) fn status(&self) -> Option<&ServerStatus> {
        match &self.presence {
            Presence::Answers(status) => Some(status),
            _ => None,
        }
    }

    pub(crate) fn is_reachable(&self) -> bool {
        matches!(self.presence, Presence::Answers(_) | Presence::Refuses(_))
    }

    pub(crate) fn is_registered(&self) -> bool {
        !matches!(self.presence, Presence::Departed)
    }

    pub(crate) fn is_retrorocket(&self) -> bool {
        self.status()
            .is_some_and(|status| status.retrorocket_version().is_some())
    }

    fn departed(id: i64, address: &str) -> Self {
        Self {
            id,
            address: address.into(),
            presence: Presence::Departed,
        }
    }

    pub(super) async fn probe(contacts: &Contacts, id: i64, address: &str) -> Self {
        let presence = match contacts.client.admin().at(address).status().await {
            Ok(table) => Presence::Answers(table.into()),
            Err(error) if error.code().is_some() => Presence::Refuses(error),
            Err(error) => Presence::Silent(error),
        };
        Self {
            id,
            address: address.into(),
            presence,
        }
    }
}

impl Broker {
    /// The master, if it answers. Just after an election, a name server may still list the old one.
    pub(crate) fn master(&self) -> Option<&Server> {
        let leads = |server: &&Server| {
            server.id == MASTER_ID
                && server.is_reachable()
                && server.status().is_none_or(ServerStatus::has_taken_over)
        };
        let epoch = |server: &&Server| Some(server.status()?.failover()?.epoch);
        self.servers.iter().filter(leads).max_by_key(epoch)
    }

    /// The server to ask about the broker's messages and groups: the master, or else a slave.
    pub(crate) fn reader(&self) -> Option<&Server> {
        let any = || self.servers.iter().find(|server| server.is_reachable());
        self.master().or_else(any)
    }

    pub(crate) fn registered(&self) -> impl Iterator<Item = &Server> {
        self.servers.iter().filter(|server| server.is_registered())
    }

    pub(crate) fn server_at(&self, address: &str) -> Option<&Server> {
        self.servers.iter().find(|server| server.address == address)
    }

    /// Whether the server that answers for it is known to be Retrorocket.
    pub(crate) fn is_retrorocket(&self) -> bool {
        self.reader().is_some_and(Server::is_retrorocket)
    }

    /// The view of the latest epoch. Among several of those the master's wins, since it knows best.
    pub(crate) fn failover(&self) -> Option<FailoverView<'_>> {
        let statuses = self.servers.iter().filter_map(Server::status);
        let views = statuses.filter_map(ServerStatus::failover);
        // Of equal elements the last is taken, and the master is first.
        views.rev().max_by_key(|view| view.epoch)
    }

    /// The controllers know of replicas that no name server may remember.
    fn add_replicas_of_roster(&mut self) {
        let replicas = self
            .failover()
            .map(|view| view.replicas)
            .unwrap_or_default();
        let unlisted: Vec<Server> = replicas
            .into_iter()
            .filter(|address| address.contains(':') && self.server_at(address).is_none())
            .map(|address| Server::departed(MASTER_ID + 1, address))
            .collect();
        self.servers.extend(unlisted);
    }
}

impl NameServerAnswer {
    async fn ask(contacts: &Contacts, address: &str) -> Self {
        let request = GetClusterInfo {
            with_departed: Some(true),
        };
        Self {
            address: address.into(),
            registrations: contacts.call(address, &request).await,
        }
    }

    /// Returns `None` unless it has answered, and is one that remembers servers.
    pub(super) fn departed(&self) -> Option<&[KnownServer]> {
        self.registrations
            .as_ref()
            .ok()?
            .departed_servers
            .as_deref()
    }

    pub(super) fn registered(&self) -> Vec<KnownServer> {
        let Ok(info) = &self.registrations else {
            return Vec::new();
        };
        let mut servers = Vec::new();
        for (cluster, names) in &info.cluster_addr_table {
            for broker in names
                .iter()
                .filter_map(|name| info.broker_addr_table.get(name))
            {
                for (&broker_id, address) in &broker.broker_addrs {
                    servers.push(KnownServer {
                        address: address.clone(),
                        broker_id,
                        broker_name: broker.broker_name.clone(),
                        cluster: cluster.clone(),
                        store_id: None,
                    });
                }
            }
        }
        servers
    }
}

impl Survey {
    /// Asks every name server, and then every server that any of them lists.
    pub(super) async fn take(contacts: &Contacts) -> Self {
        let name_servers = contacts.name_servers.iter();
        let requests = name_servers.map(|server| NameServerAnswer::ask(contacts, &server.address));
        let name_servers = join_all(requests).await;
        let registered = registered_anywhere(&name_servers);
        let known = known_servers(contacts, &name_servers, &registered);

        let requests = registered
            .values()
            .map(|server| Server::probe(contacts, server.broker_id, &server.address));
        let probed = registered.values().zip(join_all(requests).await);
        let departed = known
            .iter()
            .filter(|server| {
                let at_its_address = registered.get(&server.address);
                at_its_address.is_none_or(|other| other.broker_name != server.broker_name)
            })
            .map(|server| (server, Server::departed(server.broker_id, &server.address)));

        let mut by_name: BTreeMap<&str, Broker> = BTreeMap::new();
        for (listed, server) in probed.chain(departed) {
            let broker = by_name.entry(&listed.broker_name).or_insert(Broker {
                name: listed.broker_name.clone(),
                cluster: listed.cluster.clone(),
                servers: Vec::new(),
            });
            broker.servers.push(server);
        }
        let mut brokers: Vec<Broker> = by_name.into_values().collect();
        brokers.sort_by_key(|broker| broker.cluster.clone());
        for broker in &mut brokers {
            let order = |server: &Server| (!server.is_registered(), server.id);
            broker.servers.sort_by_key(order);
            broker.add_replicas_of_roster();
        }
        Self {
            name_servers,
            brokers,
        }
    }

    pub(crate) fn servers(&self) -> impl Iterator<Item = &Server> {
        self.brokers.iter().flat_map(|broker| &broker.servers)
    }

    pub(crate) fn broker(&self, name: &str) -> Option<&Broker> {
        self.brokers.iter().find(|broker| broker.name == name)
    }

    pub(crate) fn has_name_server(&self) -> bool {
        let mut answers = self.name_servers.iter();
        answers.any(|answer| answer.registrations.is_ok())
    }

    pub(super) fn has_answer_from(&self, name_server: &str) -> bool {
        let mut answers = self.name_servers.iter();
        answers.any(|answer| answer.address == name_server && answer.registrations.is_ok())
    }

    /// Whether some name server would tell of a server that stopped before this program started.
    pub(crate) fn knows_of_departures(&self) -> bool {
        let mut answers = self.name_servers.iter();
        answers.any(|answer| answer.departed().is_some())
    }

    /// A sentence for each server that is away.
    pub(crate) fn absences(&self) -> Vec<String> {
        let mut absences = Vec::new();
        for answer in &self.name_servers {
            if let Err(error) = &answer.registrations {
                let address = &answer.address;
                absences.push(format!(
                    "the name server {address} does not answer: {error}"
                ));
            }
        }
        for Broker { name, servers, .. } in &self.brokers {
            for Server {
                address, presence, ..
            } in servers
            {
                match presence {
                    Presence::Silent(error) => {
                        absences.push(format!("{name} does not answer at {error}"));
                    }
                    Presence::Departed if self.has_name_server() => {
                        absences.push(format!("{name} at {address} is no longer registered"));
                    }
                    _ => {}
                }
            }
        }
        absences
    }
}

/// By address. Where name servers disagree the lowest id counts, and the server's own answer then
/// tells whether it is the master.
fn registered_anywhere(name_servers: &[NameServerAnswer]) -> BTreeMap<String, KnownServer> {
    let mut by_address = BTreeMap::new();
    for server in name_servers.iter().flat_map(NameServerAnswer::registered) {
        let id = server.broker_id;
        let listed = by_address.entry(server.address.clone()).or_insert(server);
        listed.broker_id = listed.broker_id.min(id);
    }
    by_address
}

/// Name servers that remember have the last word, so that what an operator has them forget is
/// forgotten here too.
fn known_servers(
    contacts: &Contacts,
    name_servers: &[NameServerAnswer],
    registered: &BTreeMap<String, KnownServer>,
) -> Vec<KnownServer> {
    let mut remembered = contacts.remembered.lock();
    let lists: Vec<_> = name_servers
        .iter()
        .filter_map(NameServerAnswer::departed)
        .collect();
    if lists.is_empty() {
        registered
            .values()
            .for_each(|server| remembered.note(server.clone()));
    } else {
        let departed = lists.into_iter().flatten();
        *remembered = departed.chain(registered.values()).cloned().collect();
    }
    remembered.all().cloned().collect()
}
