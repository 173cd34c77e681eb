//! A message store in RocketMQ 3.x's on-disk format. It is synchronous, and knows nothing of topic
//! configuration, groups or sockets.
//!
//! The [`Log`] is the truth. The [`Queues`] and the key index trail it in bounded memory, and a
//! checkpoint says how far they are safe. Each part owns its fields and locks. [`Store`] only puts
//! their steps in order, with one file in `operations/` for each kind of work.
//!
//! Locks nest in this order: a deletion's fence; a deletion or a pass of retention; checkpointing or the search for transactions; the
//! index's files; draining the queues; syncing the log; the log's writer; the offers; open transactions or
//! tombstones; the backlogs of queues and index; the table of queues; a queue's files; a queue's
//! state.
//!
//! This crate is internal: its API may change in any release.
#![doc(hidden)]

pub mod backup;
mod batch;
mod checkpoints;
mod clock_steps;
mod config;
mod damage;
mod fences;
mod file;
mod health;
mod index;
mod lock;
mod log;
mod map;
mod operations;
mod queues;
mod recovery;
mod segments;
mod signal;
mod space;
mod store;
mod tombstones;
mod transactions;
mod upkeep;

pub use batch::{Batch, Placed};
pub use config::{Config, FlushPolicy, HIDDEN_FILE, SIDE_FOLDER, TIMERS_FILE, Tuning};
pub use damage::{Damage, needs_repair};
pub use fences::Fence;
pub use file::{ReadMode, StoreFile};
pub use index::IndexEnd;
pub use log::{Flaw, Log};
pub use operations::append::{AppendError, StageError};
pub use operations::copy::CopyError;
pub use operations::offers::Offer;
pub use operations::read::{Found, ReadError, ReadLimits, ReadStatus};
pub use operations::retention::{Deletion, QueuePart, RetentionListener};
pub use queues::{Entry, Queue, Queues, folder_name};
pub use recovery::{Report, Stranded, TimerExample, WaitingTimers, check, dump, repair};
pub use space::{Usage, Volumes};
pub use store::{Store, open_file_limit};
pub use tombstones::Tombstones;
pub use transactions::Transactions;
pub use upkeep::Upkeep;
