//! The events on their way between nodes, the routes that drop them, and the open streams.

use std::collections::{BTreeMap, BTreeSet};

use retrorocket_failover::{Report, Roster, RunId};

use crate::clock::Tick;
use crate::ids::{HostIndex, StreamId};
use crate::packet::Packet;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Node {
    Host(HostIndex),
    Controller,
}

/// One direction between two nodes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Route {
    pub(crate) from: Node,
    pub(crate) to: Node,
}

impl Route {
    pub(crate) fn reversed(self) -> Self {
        Self {
            from: self.to,
            to: self.from,
        }
    }
}

/// One direction of a stream.
#[derive(Clone, Copy)]
pub(crate) struct Hop {
    pub(crate) stream: StreamId,
    pub(crate) from: HostIndex,
    pub(crate) to: HostIndex,
}

impl Hop {
    pub(crate) fn reversed(self) -> Self {
        Self {
            stream: self.stream,
            from: self.to,
            to: self.from,
        }
    }
}

pub(crate) enum Event {
    Report {
        from: HostIndex,
        report: Report,
    },
    /// The connection over which this run reported has closed.
    ReportsClosed {
        from: HostIndex,
        run: RunId,
    },
    /// Consensus on a roster takes time, so the controller sends the roster to itself.
    Commit(Roster),
    Roster {
        to: HostIndex,
        roster: Roster,
    },
    Packet {
        hop: Hop,
        packet: Packet,
    },
    StreamClosed(Hop),
}

impl Event {
    pub(crate) fn route(&self) -> Route {
        match self {
            Self::Report { from, .. } | Self::ReportsClosed { from, .. } => Route {
                from: Node::Host(*from),
                to: Node::Controller,
            },
            Self::Commit(_) => Route {
                from: Node::Controller,
                to: Node::Controller,
            },
            Self::Roster { to, .. } => Route {
                from: Node::Controller,
                to: Node::Host(*to),
            },
            Self::Packet { hop, .. } | Self::StreamClosed(hop) => Route {
                from: Node::Host(hop.from),
                to: Node::Host(hop.to),
            },
        }
    }
}

/// Events arrive in the order of their ticks, and within a tick in the order of their numbers.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Arrival {
    pub(crate) tick: Tick,
    pub(crate) number: u64,
}

/// Both ends are the same host if a replica follows the store that it has replaced there.
pub(crate) struct StreamEnds {
    pub(crate) follower: HostIndex,
    pub(crate) master: HostIndex,
}

impl StreamEnds {
    fn includes(&self, host: HostIndex) -> bool {
        self.follower == host || self.master == host
    }

    pub(crate) fn peer_of(&self, host: HostIndex) -> Option<HostIndex> {
        [self.follower, self.master]
            .into_iter()
            .find(|end| *end != host)
    }
}

#[derive(Default)]
pub(crate) struct Network {
    in_flight: BTreeMap<Arrival, Event>,
    cut_routes: BTreeSet<Route>,
    streams: BTreeMap<StreamId, StreamEnds>,
}

impl Network {
    pub(crate) fn schedule(&mut self, arrival: Arrival, event: Event) {
        self.in_flight.insert(arrival, event);
    }

    /// Removes the next event that arrives by `tick`.
    pub(crate) fn pop_arrived(&mut self, tick: Tick) -> Option<Event> {
        let first = self.in_flight.first_entry()?;
        if first.key().tick > tick {
            return None;
        }
        Some(first.remove())
    }

    pub(crate) fn is_cut(&self, route: Route) -> bool {
        self.cut_routes.contains(&route)
    }

    pub(crate) fn cut(&mut self, route: Route) {
        self.cut_routes.insert(route);
    }

    pub(crate) fn cut_both_ways(&mut self, from: Node, to: Node) {
        let route = Route { from, to };
        self.cut(route);
        self.cut(route.reversed());
    }

    pub(crate) fn restore_routes(&mut self) {
        self.cut_routes.clear();
    }

    pub(crate) fn open(&mut self, stream: StreamId, ends: StreamEnds) {
        self.streams.insert(stream, ends);
    }

    /// Returns the ends of the stream, unless it was closed already.
    pub(crate) fn close(&mut self, stream: StreamId) -> Option<StreamEnds> {
        self.streams.remove(&stream)
    }

    pub(crate) fn is_open(&self, stream: StreamId) -> bool {
        self.streams.contains_key(&stream)
    }

    pub(crate) fn streams_of(&self, host: HostIndex) -> Vec<StreamId> {
        self.streams
            .iter()
            .filter(|(_, ends)| ends.includes(host))
            .map(|(stream, _)| *stream)
            .collect()
    }
}
