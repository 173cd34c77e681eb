//! A broadcasting consumer's own offsets.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use retrorocket_fastjson as json;
use retrorocket_remoting::bodies::QueueOffsets;
use retrorocket_service::files;

use crate::{Error, ErrorKind, MessageQueue};

pub(super) struct OffsetFile {
    path: PathBuf,
    current: Mutex<QueueOffsets>,
    /// Held while the file is written, so workers that commit together share one write.
    saved: Mutex<QueueOffsets>,
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    let result = tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|cause| Err(cause.into()));
    result.map_err(|cause| Error::new(ErrorKind::Storage, cause))
}

impl OffsetFile {
    /// Writes the file too, so that a path that cannot work fails the start.
    pub(super) async fn open(path: PathBuf) -> Result<Self, Error> {
        blocking(move || {
            let offsets: QueueOffsets = files::load_json(&path)?.unwrap_or_default();
            files::replace(&path, &json::to_vec(&offsets))?;
            Ok(Self {
                path,
                current: Mutex::new(offsets.clone()),
                saved: Mutex::new(offsets),
            })
        })
        .await
    }

    pub(super) fn get(&self, queue: &MessageQueue) -> Option<u64> {
        self.current
            .lock()
            .offset_table
            .get(queue)
            .and_then(|offset| u64::try_from(*offset).ok())
    }

    pub(super) async fn commit(
        self: Arc<Self>,
        queue: &MessageQueue,
        offset: u64,
    ) -> Result<(), Error> {
        self.current
            .lock()
            .offset_table
            .insert(queue.clone(), offset as i64);
        blocking(move || {
            let mut saved = self.saved.lock();
            let current = self.current.lock().clone();
            if current != *saved {
                files::replace(&self.path, &json::to_vec(&current))?;
                *saved = current;
            }
            Ok(())
        })
        .await
    }
}
