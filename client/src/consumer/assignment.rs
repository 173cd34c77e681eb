//! One queue that the coordinator has assigned to a worker, with all that is needed to read it.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::offset_file::OffsetFile;
use super::shared::Shared;
use crate::error::Error;
use crate::position::Position;
use crate::remote_queue::RemoteQueue;
use crate::selection::Selector;

pub(super) struct Assignment {
    pub(super) shared: Arc<Shared>,
    pub(super) remote: RemoteQueue,
    /// Without a file, the offset is stored by the broker.
    pub(super) offset_file: Option<Arc<OffsetFile>>,
    pub(super) selector: Arc<Selector>,
    /// Where to start if no offset is stored.
    pub(super) start: Position,
    /// This is cancelled when the worker must give the queue up, for whatever reason.
    pub(super) release: CancellationToken,
    /// This is cancelled too if the reason is that the whole consumer stops.
    pub(super) consumer_stop: CancellationToken,
}

impl Assignment {
    pub(super) async fn committed_offset(&self) -> Result<Option<u64>, Error> {
        match &self.offset_file {
            Some(file) => Ok(file.get(&self.remote.queue)),
            None => self.remote.committed_offset().await,
        }
    }

    pub(super) async fn commit(&self, offset: u64) -> Result<(), Error> {
        match &self.offset_file {
            Some(file) => file.clone().commit(&self.remote.queue, offset).await,
            None => self.remote.commit(offset).await,
        }
    }
}
