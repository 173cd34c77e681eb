//! Copying a running broker's store, and making a store from such a copy.
//!
//! A backup is what a crash at one moment would have left of the log and the tables. Queues and
//! index follow from the log, so a restore builds them anew.

mod copy;
mod manifest;
mod moment;
mod restore;
mod take;

pub use manifest::Manifest;
pub use restore::{Restored, restore};
pub use take::{Taken, back_up};

/// What a backup or a restore is busy with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Copying,
    Rebuilding,
    Checking,
}

/// It is called with the bytes that a stage has done so far, and its total.
pub type OnProgress<'a> = &'a mut dyn FnMut(Stage, u64, u64);
