//! The sends that an operator has had a master refuse, before its broker is taken away.
//!
//! A pause ends with the term. A setting would stay in the file, where Java would find it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Pause {
    #[error(
        "this broker takes no new transactions or timers, since it is about to go back to Java"
    )]
    Rollback,
    #[error("this broker has been drained, and takes no sends")]
    Sends,
}

impl Pause {
    pub const ALL: [Self; 2] = [Self::Rollback, Self::Sends];

    pub(crate) fn finding(self) -> String {
        let command = match self {
            Self::Rollback => "prepareRollback",
            Self::Sends => "drainBroker",
        };
        format!("{self}; `mqadmin {command} --undo` ends that")
    }
}

/// Each pause begins and ends by itself.
#[derive(Default)]
pub struct Pauses([AtomicBool; Pause::ALL.len()]);

impl Pauses {
    /// Returns whether the pause was in force.
    pub fn set(&self, pause: Pause, is_in_force: bool) -> bool {
        self.0[pause as usize].swap(is_in_force, SeqCst)
    }

    #[inline]
    pub fn has(&self, pause: Pause) -> bool {
        self.0[pause as usize].load(SeqCst)
    }

    pub fn in_force(&self) -> impl Iterator<Item = Pause> {
        Pause::ALL.into_iter().filter(|pause| self.has(*pause))
    }
}
