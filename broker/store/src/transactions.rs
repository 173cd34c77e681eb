//! Which prepared messages are still undecided. It follows from the log, and is saved with each checkpoint.

use std::collections::BTreeSet;
use std::io;

use serde::{Deserialize, Serialize};

use crate::Store;
use crate::batch::{Role, stored_draft};
use crate::disk::unusable;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Transactions {
    /// Those prepared below this were inherited from another broker, and are never checked back.
    pub(crate) horizon: u64,
    /// `open` is complete from here on.
    pub(crate) known_from: u64,
    pub(crate) open: BTreeSet<u64>,
}

impl Transactions {
    pub(crate) fn starting_at(log_end: u64) -> Self {
        Self {
            horizon: log_end,
            known_from: log_end,
            open: BTreeSet::new(),
        }
    }

    #[inline]
    pub(crate) fn note(&mut self, role: Role, log_offset: u64) {
        match role {
            Role::Prepares if log_offset >= self.known_from => _ = self.open.insert(log_offset),
            Role::Decides(prepared) => _ = self.open.remove(&prepared),
            _ => {}
        }
    }
}

impl Store {
    pub fn transaction_horizon(&self) -> u64 {
        self.writer.lock().transactions.horizon
    }

    pub fn open_transaction_count(&self) -> usize {
        self.writer.lock().transactions.open.len()
    }

    /// The log offsets of up to `limit` undecided messages, from `from` on.
    pub fn open_transactions(&self, from: u64, limit: usize) -> Vec<u64> {
        self.writer
            .lock()
            .transactions
            .open
            .range(from..)
            .take(limit)
            .copied()
            .collect()
    }

    /// Whether it is known, without searching the log, if a message prepared at `log_offset` is decided.
    pub fn knows_transaction(&self, log_offset: u64) -> bool {
        log_offset >= self.writer.lock().transactions.known_from
    }

    pub fn is_known_decided(&self, log_offset: u64) -> bool {
        let transactions = &self.writer.lock().transactions;
        log_offset >= transactions.known_from && !transactions.open.contains(&log_offset)
    }

    pub fn forget_transaction(&self, log_offset: u64) {
        self.writer.lock().transactions.open.remove(&log_offset);
    }

    /// Reads the log from the file that holds `log_offset`, to learn which inherited transactions are open.
    pub fn learn_transactions(&self, log_offset: u64) -> io::Result<()> {
        let _one_at_a_time = self.learning.lock();
        let from = self
            .log
            .segments
            .file_start(log_offset)
            .max(self.log_start());
        let known_from = self.writer.lock().transactions.known_from;
        if from >= known_from {
            return Ok(());
        }
        let mut learnt = Transactions::starting_at(from);
        let stop = self.log.scan(from..self.log_end(), |record| {
            let role = Role::of(&stored_draft(&record));
            if role != Role::Prepares
                || (record.log_offset() < known_from
                    && !self.is_deleted(record.topic, record.log_offset()))
            {
                learnt.note(role, record.log_offset());
            }
            Ok(())
        })?;
        if let Some(flaw) = stop.flaw {
            return Err(unusable(format!("{}: {flaw}", self.log.place(stop.offset))));
        }
        let transactions = &mut self.writer.lock().transactions;
        transactions.open.append(&mut learnt.open);
        transactions.known_from = from;
        Ok(())
    }
}
