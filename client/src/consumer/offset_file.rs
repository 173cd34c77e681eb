//! A broadcasting consumer's own offsets, kept in a file in the format of Java's client.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use retrorocket_fastjson as json;
use retrorocket_remoting::bodies::{MessageQueue, QueueOffsets};
use retrorocket_service::disk::{Backup, Disk};
use retrorocket_service::files;

use crate::error::{Error, ErrorKind};

pub(super) struct OffsetFile {
    path: PathBuf,
    current: Mutex<QueueOffsets>,
    /// What the file holds. This is locked during a write, and before `current`. Workers that
    /// commit meanwhile wait here, and then share the next write.
    saved: Mutex<QueueOffsets>,
}

impl OffsetFile {
    /// Loads the file, and writes it too, so that a path that cannot work fails the start.
    pub(super) async fn open(path: PathBuf) -> Result<Self, Error> {
        run_blocking(move || {
            let offsets: QueueOffsets = files::load_java_json(&path)?.unwrap_or_default();
            Disk::default().replace(&path, &json::to_vec(&offsets), Backup::None)?;
            Ok(Self {
                path,
                current: Mutex::new(offsets.clone()),
                saved: Mutex::new(offsets),
            })
        })
        .await
    }

    /// A negative offset counts as none.
    pub(super) fn get(&self, queue: &MessageQueue) -> Option<u64> {
        let offset = *self.current.lock().offset_table.get(queue)?;
        u64::try_from(offset).ok()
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
        run_blocking(move || self.save()).await
    }

    fn save(&self) -> io::Result<()> {
        let mut saved = self.saved.lock();
        let current = self.current.lock().clone();
        if current != *saved {
            Disk::default().replace(&self.path, &json::to_vec(&current), Backup::None)?;
            *saved = current;
        }
        Ok(())
    }
}

async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    let result = match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(cause) => Err(io::Error::from(cause)),
    };
    result.map_err(|cause| Error::new(ErrorKind::Storage, cause))
}
