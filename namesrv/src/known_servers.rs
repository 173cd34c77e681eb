//! The servers that have ever registered, so that tools can tell when one is missing. Routes never
//! depend on this.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use parking_lot::Mutex;
use retrorocket_remoting::bodies::{ClusterInfo, KnownServer};
use retrorocket_service::disk::{Backup, Disk};
use retrorocket_service::files::{folder_of, load_java_json};
use retrorocket_service::warn_throttled;

/// Further servers are not remembered until some are forgotten.
const MAX_SERVERS: usize = 8192;

#[derive(Clone, Default, PartialEq)]
pub struct KnownServers {
    /// By broker name and address, since another broker may take over the address of one that is gone.
    servers: BTreeMap<(String, String), KnownServer>,
}

fn key_of(server: &KnownServer) -> (String, String) {
    (server.broker_name.clone(), server.address.clone())
}

/// Whether two addresses are those of one server, before and after a move. Under failover an id
/// changes with each election, so there the store tells.
fn is_same_server(old: &KnownServer, new: &KnownServer) -> bool {
    let has_same_place = match (&old.store_id, &new.store_id) {
        (Some(old_store), Some(new_store)) => old_store == new_store,
        _ => old.broker_id == new.broker_id,
    };
    old.broker_name == new.broker_name && has_same_place
}

impl FromIterator<KnownServer> for KnownServers {
    fn from_iter<I: IntoIterator<Item = KnownServer>>(servers: I) -> Self {
        Self {
            servers: servers
                .into_iter()
                .map(|server| (key_of(&server), server))
                .collect(),
        }
    }
}

impl KnownServers {
    pub fn note(&mut self, server: KnownServer) {
        // A slave that is promoted keeps its address, and does not make up for its master.
        if !self.servers.contains_key(&key_of(&server)) {
            self.servers
                .retain(|_, known| !is_same_server(known, &server));
            if self.servers.len() >= MAX_SERVERS {
                return;
            }
        }
        self.servers.insert(key_of(&server), server);
    }

    /// Forgets one server of a broker, or all of them.
    pub fn forget(&mut self, broker_name: &str, address: Option<&str>) {
        self.servers.retain(|(_, known_address), known| {
            known.broker_name != broker_name || address.is_some_and(|only| only != known_address)
        });
    }

    pub fn all(&self) -> impl Iterator<Item = &KnownServer> {
        self.servers.values()
    }

    /// The known servers that are not among the registered ones.
    pub(crate) fn departed(&self, registered: &ClusterInfo) -> Vec<KnownServer> {
        let is_registered = |server: &KnownServer| {
            let broker = registered.broker_addr_table.get(&server.broker_name);
            broker
                .is_some_and(|broker| broker.broker_addrs.values().any(|at| *at == server.address))
        };
        let departed = self.all().filter(|server| !is_registered(server));
        departed.cloned().collect()
    }
}

/// Keeps the known servers across a restart, since a power cut takes name servers down too.
pub(crate) struct KnownServersFile {
    /// A name server on a port that was picked for it has no file.
    path: Option<PathBuf>,
    /// What the file holds. The lock is held across a save.
    saved: Mutex<KnownServers>,
}

impl KnownServersFile {
    /// A file that cannot be read must not keep routes from being served.
    pub(crate) fn load(path: Option<PathBuf>) -> (Self, KnownServers) {
        let mut known = KnownServers::default();
        match path.as_deref().map(load_java_json::<Vec<KnownServer>>) {
            Some(Ok(Some(servers))) => known = servers.into_iter().collect(),
            Some(Err(error)) => tracing::warn!(%error, "the servers that were known are forgotten"),
            Some(Ok(None)) | None => {}
        }
        let saved = Mutex::new(known.clone());
        (Self { path, saved }, known)
    }

    /// This may wait for the disk.
    pub(crate) fn save(&self, known: &Mutex<KnownServers>) -> io::Result<()> {
        let mut saved = self.saved.lock();
        let current = known.lock().clone();
        if let Some(path) = &self.path
            && current != *saved
        {
            let content = retrorocket_fastjson::to_vec(&current.all().collect::<Vec<_>>());
            std::fs::create_dir_all(folder_of(path))?;
            Disk::default().replace(path, &content, Backup::None)?;
            *saved = current;
        }
        Ok(())
    }

    pub(crate) fn save_or_warn(&self, known: &Mutex<KnownServers>) {
        if let Err(error) = self.save(known) {
            warn_throttled!(%error, "cannot save which servers are known");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn server(address: &str, broker_id: i64, store_id: Option<&str>) -> KnownServer {
        KnownServer {
            address: address.into(),
            cluster: "c".into(),
            broker_name: "broker-a".into(),
            broker_id,
            store_id: store_id.map(Into::into),
        }
    }

    fn addresses_after(servers: impl IntoIterator<Item = KnownServer>) -> Vec<String> {
        let mut known = KnownServers::default();
        servers.into_iter().for_each(|server| known.note(server));
        known.all().map(|server| server.address.clone()).collect()
    }

    #[test]
    fn a_server_that_moves_leaves_nothing_behind() {
        let plain = [server("old", 0, None), server("new", 0, None)];
        assert_eq!(addresses_after(plain), ["new"]);
        let replica = [server("old", 0, Some("1")), server("new", 2, Some("1"))];
        assert_eq!(addresses_after(replica), ["new"]);
    }

    #[test]
    fn another_broker_at_the_same_address_does_not_make_up_for_one() {
        let other = KnownServer {
            broker_name: "broker-b".into(),
            ..server("a", 0, None)
        };
        assert_eq!(addresses_after([server("a", 0, None), other]), ["a", "a"]);
    }

    #[test]
    fn a_successor_does_not_make_up_for_its_master() {
        let promoted = [
            server("a", 0, None),
            server("b", 1, None),
            server("b", 0, None),
        ];
        assert_eq!(addresses_after(promoted), ["a", "b"]);
        let elected = [server("a", 0, Some("1")), server("b", 0, Some("2"))];
        assert_eq!(addresses_after(elected), ["a", "b"]);
    }
}
