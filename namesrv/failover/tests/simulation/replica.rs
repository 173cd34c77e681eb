//! One run of a broker's process, as far as failover goes.

use std::time::Instant;

use retrorocket_failover::{Duty, History, Position, Report, Roster, RunId};
use retrorocket_message::{Epoch, LogOffset, StoreId};

use crate::checker::Checker;
use crate::disk::Disk;
use crate::ids::{ClientId, HostIndex, Message, StreamId};
use crate::master::Master;
use crate::packet::{Hello, NO_SERIAL, Packet, Update};
use crate::sabotage::Sabotage;

/// The follower's end of a stream.
struct Upstream {
    stream: StreamId,
    /// This is none until the master's `Welcome` has arrived.
    master_history: Option<History>,
}

pub(crate) struct Replica {
    pub(crate) disk: Disk,
    pub(crate) run: RunId,
    /// This is the latest roster that the replica has seen.
    roster: Roster,
    master: Option<Master>,
    upstream: Option<Upstream>,
    /// Consumers have been shown the log up to this offset.
    visible_end: LogOffset,
    sabotage: Sabotage,
}

impl Replica {
    pub(crate) fn start(mut disk: Disk, run: RunId, sabotage: Sabotage) -> Self {
        disk.history = disk.history.up_to(disk.log.end());
        Self {
            disk,
            run,
            roster: Roster::default(),
            master: None,
            upstream: None,
            visible_end: LogOffset::ZERO,
            sabotage,
        }
    }

    fn duty(&self) -> Duty {
        self.roster
            .duty(self.disk.store, self.run, &self.disk.history)
    }

    pub(crate) fn report(&mut self, host: HostIndex, now: Instant) -> Report {
        let proposal = match &mut self.master {
            Some(master) => master.propose(&self.roster, &self.disk.log, now),
            None => None,
        };
        Report {
            earlier_runs: None,
            roster_epoch: self.roster.epoch,
            leads: None,
            reaches_instead: None,
            store: self.disk.store,
            run: self.run,
            address: host.to_string(),
            stream_address: String::new(),
            is_clean: self.disk.is_clean || self.sabotage == Sabotage::HideCrash,
            may_be_first_master: true,
            roster_version: self.roster.version,
            log_epoch: self.disk.history.epoch(),
            log_end: self.disk.log.end(),
            proposal,
        }
    }

    pub(crate) fn receive_roster(&mut self, roster: Roster, now: Instant) {
        if !roster.supersedes(&self.roster) {
            return;
        }
        if roster.epoch != self.roster.epoch {
            self.leave_epoch();
        }
        self.roster = roster;
        if let Some(master) = &mut self.master {
            master.adopt(&self.roster);
        } else if self.duty() == Duty::Lead {
            self.become_master(now);
        }
    }

    fn leave_epoch(&mut self) {
        self.master = None;
        if self.sabotage != Sabotage::SkipFencing {
            self.upstream = None;
        }
    }

    fn become_master(&mut self, now: Instant) {
        let start = self.disk.log.end();
        let history = self.disk.history.with_epoch(self.roster.epoch, start);
        self.disk.save_history(history);
        self.disk.is_clean = true;
        self.master = Some(Master::new(&self.roster, start, self.sabotage, now));
    }

    pub(crate) fn accept_send(&mut self, message: Message) {
        if let Some(master) = &mut self.master {
            master.accept_send(message, &mut self.disk.log);
        }
    }

    pub(crate) fn accept_lock_request(&mut self, client: ClientId, now: Instant) {
        if let Some(master) = &mut self.master {
            master.accept_lock_request(client, &mut self.disk, now);
        }
    }

    pub(crate) fn begin_handover(&mut self) {
        if let Some(master) = &mut self.master {
            master.is_handing_over = true;
        }
    }

    pub(crate) fn cancel_handover(&mut self) {
        if let Some(master) = &mut self.master {
            master.is_handing_over = false;
        }
    }

    /// A master shows, acknowledges and grants whatever has become safe.
    pub(crate) fn answer_clients(&mut self, checker: &mut Checker, now: Instant) {
        self.show_safe_messages(checker);
        if let Some(master) = &mut self.master {
            master.answer_sends(&self.disk.log, checker);
            master.answer_lock_requests(checker, now);
        }
    }

    fn show_safe_messages(&mut self, checker: &mut Checker) {
        let Some(master) = &mut self.master else {
            return;
        };
        let end = master.advance_visible_end(&self.disk.log);
        let epoch = master.epoch();
        self.show_up_to(end, epoch, checker);
    }

    fn show_up_to(&mut self, end: LogOffset, epoch: Epoch, checker: &mut Checker) {
        while self.visible_end < end {
            let offset = self.visible_end;
            checker.record_shown(epoch, offset, self.disk.log[offset]);
            self.visible_end += 1;
        }
    }

    /// Returns the host of the master, if this replica should follow one and knows its address.
    pub(crate) fn host_to_follow(&self) -> Option<HostIndex> {
        let Duty::Follow(master) = self.duty() else {
            return None;
        };
        self.host_of(master)
    }

    fn host_of(&self, store: StoreId) -> Option<HostIndex> {
        let address = self.roster.address_of(store)?;
        Some(address.parse().expect("an address is a host's index"))
    }

    pub(crate) fn stream_to_master(&self) -> Option<StreamId> {
        Some(self.upstream.as_ref()?.stream)
    }

    /// Starts to follow over a new stream, and returns the first packet to send on it.
    pub(crate) fn connect(&mut self, stream: StreamId) -> Packet {
        self.upstream = Some(Upstream {
            stream,
            master_history: None,
        });
        Packet::Hello(Hello {
            store: self.disk.store,
            epoch: self.roster.epoch,
        })
    }

    pub(crate) fn disconnect(&mut self, stream: StreamId) {
        if self.stream_to_master() == Some(stream) {
            self.upstream = None;
        }
        if let Some(master) = &mut self.master {
            master.disconnect(stream);
        }
    }

    /// Returns the answer, or none if the stream is to be closed.
    pub(crate) fn receive_packet(
        &mut self,
        stream: StreamId,
        packet: Packet,
        checker: &mut Checker,
        now: Instant,
    ) -> Option<Packet> {
        match packet {
            Packet::Hello(hello) => self.receive_hello(stream, hello, now),
            Packet::Welcome(master_history) => self.receive_welcome(stream, master_history),
            Packet::Acknowledge(position) => self.receive_acknowledgement(stream, position, now),
            Packet::Update(update) => self.receive_update(stream, update, checker),
        }
    }

    fn receive_hello(&mut self, stream: StreamId, hello: Hello, now: Instant) -> Option<Packet> {
        let master = self.master.as_mut()?;
        if master.epoch() != hello.epoch {
            return None;
        }
        master.connect(stream, hello.store, &self.disk.log, now);
        Some(Packet::Welcome(self.disk.history.clone()))
    }

    fn receive_acknowledgement(
        &mut self,
        stream: StreamId,
        position: Position,
        now: Instant,
    ) -> Option<Packet> {
        let master = self.master.as_mut()?;
        let is_current = master.acknowledge(stream, position, &self.disk.log, now);
        if !is_current {
            return None;
        }
        let update = master.update(position.log_end, &self.disk, self.visible_end);
        Some(Packet::Update(update))
    }

    /// Returns none if the replica does not follow over this stream.
    fn upstream_on(&mut self, stream: StreamId) -> Option<&mut Upstream> {
        self.upstream
            .as_mut()
            .filter(|upstream| upstream.stream == stream)
    }

    fn receive_welcome(&mut self, stream: StreamId, master_history: History) -> Option<Packet> {
        let upstream = self.upstream_on(stream)?;
        upstream.master_history = Some(master_history.clone());

        let own_end = self.disk.log.end();
        let shared_end = self.disk.history.shared_end(own_end, &master_history)?;
        if shared_end < own_end && self.sabotage != Sabotage::SkipTruncation {
            self.truncate(shared_end);
        }
        self.copy_history(&master_history);
        Some(Packet::Acknowledge(Position {
            log_end: self.disk.log.end(),
            serial: NO_SERIAL,
        }))
    }

    fn truncate(&mut self, end: LogOffset) {
        self.disk.log.truncate(end);
        self.disk.sync();
        self.visible_end = self.visible_end.min(end);
    }

    /// Saves as much of the master's history as this replica's log has reached.
    fn copy_history(&mut self, master_history: &History) {
        let history = master_history.up_to(self.disk.log.end());
        self.disk.save_history(history);
    }

    fn receive_update(
        &mut self,
        stream: StreamId,
        update: Update,
        checker: &mut Checker,
    ) -> Option<Packet> {
        let master_history = self.upstream_on(stream)?.master_history.clone()?;
        // A master still has a stream to the old master only if fencing is skipped. It then
        // acknowledges messages that it does not store.
        if self.master.is_none() {
            self.store_update(&update, &master_history);
            let visible_end = update.visible_end.min(self.disk.log.end());
            self.show_up_to(visible_end, master_history.epoch(), checker);
        }
        Some(Packet::Acknowledge(Position {
            log_end: update.start + update.messages.len() as u64,
            serial: update.serial,
        }))
    }

    fn store_update(&mut self, update: &Update, master_history: &History) {
        self.disk.log.append_missing(update.start, &update.messages);
        self.copy_history(master_history);
        self.disk.lock_owner = update.lock_owner;
        if self.disk.log.end() >= update.required_end {
            self.disk.is_clean = true;
        }
    }
}
