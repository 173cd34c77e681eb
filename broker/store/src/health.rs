//! Whether the store's writes can still be trusted.

use std::io;

use retrorocket_service::disk::SyncError;
use retrorocket_service::tasks::{Failure, Supervisor};

/// An error that says that the store, as it is, cannot be used. The text names the place and the
/// remedy.
pub(crate) fn unusable(text: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, text)
}

#[derive(Clone)]
pub(crate) struct Health {
    supervisor: Supervisor,
}

impl Health {
    pub(crate) fn new(supervisor: &Supervisor) -> Self {
        Self {
            supervisor: supervisor.clone(),
        }
    }

    /// Ends all writing, and with it the server.
    pub(crate) fn fail(&self, reason: String) {
        self.supervisor.fail(Failure::Storage(reason));
    }

    #[inline]
    pub(crate) fn check(&self) -> io::Result<()> {
        match self.supervisor.failure() {
            Some(failure) => Err(io::Error::other(failure.clone())),
            None => Ok(()),
        }
    }

    /// A failed sync is final: the kernel may have dropped the pages, and a second try would report
    /// success.
    pub(crate) fn after_sync(&self, result: Result<(), SyncError>) -> io::Result<()> {
        if let Err(SyncError::Failed(error)) = &result {
            self.fail(format!("a sync failed: {error}"));
        }
        Ok(result?)
    }
}
