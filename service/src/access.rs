//! Who may do what, by address. Accounts are a second check, which comes after this one.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::settings::SettingValue;

/// Addresses and networks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllowList(Vec<IpNet>);

impl AllowList {
    pub fn is_unset(&self) -> bool {
        self.0.is_empty()
    }

    /// An unset list has no address.
    pub fn has(&self, address: IpAddr) -> bool {
        self.lists(address.to_canonical()).unwrap_or(false)
    }

    /// Returns none if the list is unset.
    fn lists(&self, address: IpAddr) -> Option<bool> {
        if self.0.is_empty() {
            return None;
        }
        Some(self.0.iter().any(|network| network.contains(&address)))
    }
}

impl SettingValue for AllowList {
    fn parse(text: &str) -> Result<Self, String> {
        let mut networks = Vec::new();
        for item in text.split([';', ',', ' ']).filter(|item| !item.is_empty()) {
            let network = item
                .parse()
                .or_else(|_| item.parse::<IpAddr>().map(IpNet::from));
            networks.push(network.map_err(|_| "a list of addresses like 10.0.0.0/8;127.0.0.1")?);
        }
        Ok(Self(networks))
    }

    fn show(&self) -> String {
        let networks: Vec<String> = self.0.iter().map(IpNet::to_string).collect();
        networks.join(";")
    }
}

/// A server's lists. Among the first three, an unset list follows the one before it, so setting
/// only the first closes everything to strangers.
#[derive(Clone, Debug, Default)]
pub struct AllowLists {
    pub clients: AllowList,
    pub admins: AllowList,
    pub replicas: AllowList,
    /// The proxies that are believed about their clients' addresses.
    pub proxies: AllowList,
}

impl AllowLists {
    pub fn access_of(&self, address: IpAddr) -> Access {
        let address = address.to_canonical();
        let is_client = self.clients.lists(address).unwrap_or(true);
        let is_admin = self.admins.lists(address).unwrap_or(is_client);
        let is_replica = self.replicas.lists(address).unwrap_or(is_admin);
        Access {
            address,
            is_client,
            is_admin,
            is_replica,
        }
    }
}

/// The permission that a request needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    /// Storing messages, and deciding transactions.
    Publish,
    /// Reading messages, and taking part in a consumer group.
    Subscribe,
    /// What every client does, such as sending heartbeats.
    Connect,
    /// Committing offsets, which a slave also does for the consumers that read from it.
    Commit,
    /// Looking up routes, which everyone does.
    LookUp,
    /// Reading a broker's tables and figures, as tools and slaves do.
    Inspect,
    Administer,
    /// What servers do among themselves.
    Replicate,
}

#[derive(Debug, thiserror::Error)]
#[error("{address} is not allowed this request; see {list}")]
pub struct Denied {
    address: IpAddr,
    list: &'static str,
}

/// What one peer may do.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    address: IpAddr,
    is_client: bool,
    is_admin: bool,
    is_replica: bool,
}

impl Access {
    #[inline]
    pub fn allows(self, needs: Needs) -> bool {
        match needs {
            Needs::Publish | Needs::Subscribe | Needs::Connect => self.is_client || self.is_admin,
            Needs::Commit | Needs::LookUp => self.is_client || self.is_admin || self.is_replica,
            Needs::Inspect => self.is_admin || self.is_replica,
            Needs::Administer => self.is_admin,
            Needs::Replicate => self.is_replica,
        }
    }

    #[inline]
    pub fn check(self, needs: Needs) -> Result<(), Denied> {
        if self.allows(needs) {
            return Ok(());
        }
        let list = match needs {
            Needs::Inspect | Needs::Administer => "adminAllowList",
            Needs::Replicate => "replicationAllowList",
            _ => "clientAllowList",
        };
        Err(Denied {
            address: self.address,
            list,
        })
    }

    /// Returns none, and writes a line in the log, for a peer that may do nothing.
    pub fn admitted(self) -> Option<Self> {
        if !self.allows(Needs::LookUp) {
            crate::warn_throttled!(
                peer = %self.address,
                "refused a connection from an address that is on no allow list"
            );
            return None;
        }
        Some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEER: &str = "127.0.0.2";
    const OTHER: &str = "127.0.0.1";

    /// Which of three permissions the peer has under these lists.
    fn granted(clients: &str, admins: &str, replicas: &str) -> Vec<Needs> {
        let lists = AllowLists {
            clients: AllowList::parse(clients).unwrap(),
            admins: AllowList::parse(admins).unwrap(),
            replicas: AllowList::parse(replicas).unwrap(),
            proxies: AllowList::default(),
        };
        let access = lists.access_of(format!("::ffff:{PEER}").parse().unwrap());
        let all = [Needs::Publish, Needs::Administer, Needs::Replicate];
        all.into_iter()
            .filter(|needs| access.allows(*needs))
            .collect()
    }

    #[test]
    fn without_lists_everything_is_allowed() {
        assert_eq!(granted("", "", "").len(), 3);
    }

    #[test]
    fn an_unset_list_follows_the_one_before() {
        assert_eq!(granted(OTHER, "", ""), []);
        assert_eq!(granted("127.0.0.0/8", OTHER, ""), [Needs::Publish]);
        assert_eq!(granted("", OTHER, PEER), [Needs::Publish, Needs::Replicate]);
    }
}
