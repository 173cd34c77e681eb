//! The controllers' names and addresses.
//!
//! Raft's log says who the members are. It has the name of each, and for one that was added later
//! the form `name-host:port`. An address in the settings goes first, so that a controller can move.

use std::collections::BTreeMap;

use openraft::{BasicNode, Membership};

/// A controller's id in Raft follows from its name in `controllerDLegerPeers`.
pub(crate) fn node_id(name: &str) -> u64 {
    crc32fast::hash(name.as_bytes()).into()
}

pub(crate) struct Member {
    pub(crate) id: u64,
    pub(crate) name: String,
    /// This is empty if neither the settings nor the log have it.
    pub(crate) address: String,
    pub(crate) votes: bool,
}

/// The addresses in `controllerDLegerPeers`, by name.
#[derive(Clone)]
pub(crate) struct Addresses(pub(crate) BTreeMap<String, String>);

impl Addresses {
    pub(crate) fn member(&self, id: u64, node: &BasicNode) -> Member {
        let (name, logged) = node.addr.split_once('-').unwrap_or((&node.addr, ""));
        Member {
            id,
            name: name.into(),
            address: self.0.get(name).map_or(logged, String::as_str).into(),
            votes: false,
        }
    }

    pub(crate) fn members(&self, membership: &Membership<u64, BasicNode>) -> Vec<Member> {
        let member = |(&id, node)| Member {
            votes: membership.voter_ids().any(|voter| voter == id),
            ..self.member(id, node)
        };
        membership.nodes().map(member).collect()
    }

    /// The members of a new cluster.
    pub(crate) fn founders(&self) -> BTreeMap<u64, BasicNode> {
        self.0
            .keys()
            .map(|name| (node_id(name), BasicNode::new(name)))
            .collect()
    }
}
