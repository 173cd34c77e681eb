//! Who may do what, by address. The 3.2.6 protocol has no authentication.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::settings::SettingValue;

/// Addresses and networks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllowList(Vec<IpNet>);

impl SettingValue for AllowList {
    fn parse(text: &str) -> Result<Self, String> {
        let parse = |item: &str| {
            item.parse()
                .ok()
                .or_else(|| item.parse::<IpAddr>().ok().map(IpNet::from))
        };
        let networks = text
            .split([';', ',', ' '])
            .filter(|item| !item.is_empty())
            .map(parse);
        networks
            .collect::<Option<_>>()
            .map(Self)
            .ok_or_else(|| "a list of addresses like 10.0.0.0/8;127.0.0.1".into())
    }

    fn show(&self) -> String {
        self.0
            .iter()
            .map(IpNet::to_string)
            .collect::<Vec<_>>()
            .join(";")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Client,
    Admin,
    Replication,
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
    allowed: [bool; 3],
}

impl Access {
    /// `lists` are in the order of [`Purpose`]. An unset list follows the one before it, so setting only the first
    /// closes everything to strangers.
    pub fn of(address: IpAddr, lists: [&AllowList; 3]) -> Self {
        let (address, mut allowed) = (address.to_canonical(), true);
        let allowed = lists.map(|list| {
            allowed = if list.0.is_empty() {
                allowed
            } else {
                list.0.iter().any(|network| network.contains(&address))
            };
            allowed
        });
        Self { address, allowed }
    }

    #[inline]
    pub fn allows(self, purpose: Purpose) -> bool {
        self.allowed[purpose as usize]
    }

    /// None, and a line in the log, for a peer that may do nothing.
    pub fn admitted(self) -> Option<Self> {
        if !self.allowed.contains(&true) {
            crate::warn_throttled!(
                "refused a connection from {}, which is on no allow list",
                self.address
            );
            return None;
        }
        Some(self)
    }

    /// Passes if any of `purposes` is allowed.
    #[inline]
    pub fn check(self, purposes: &[Purpose]) -> Result<(), Denied> {
        if purposes.iter().any(|purpose| self.allows(*purpose)) {
            return Ok(());
        }
        let list =
            ["clientAllowList", "adminAllowList", "replicationAllowList"][purposes[0] as usize];
        Err(Denied {
            address: self.address,
            list,
        })
    }
}

#[test]
fn an_unset_list_follows_the_one_before() {
    let allowed = |lists: [&str; 3]| {
        let lists = lists.map(|list| AllowList::parse(list).unwrap());
        Access::of("::ffff:127.0.0.2".parse().unwrap(), lists.each_ref()).allowed
    };
    assert_eq!(allowed(["", "", ""]), [true; 3]);
    assert_eq!(allowed(["127.0.0.1", "", ""]), [false; 3]);
    assert_eq!(
        allowed(["127.0.0.0/8", "127.0.0.1", ""]),
        [true, false, false]
    );
    assert_eq!(allowed(["", "127.0.0.1", "127.0.0.2"]), [true, false, true]);
}
