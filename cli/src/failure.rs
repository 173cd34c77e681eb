//! Why the program fails, and the exit status that says so.

use std::{fmt, io};

use retrorocket_service::tasks;

/// The exit statuses that scripts can tell apart.
pub(crate) mod status {
    /// Any failure that has no status of its own.
    pub(crate) const GENERAL: u8 = 1;
    /// A duty of a server has panicked, which is a defect of this program.
    pub(crate) const INTERNAL_ERROR: u8 = 70;
    /// A write to disk failed, while the server ran or as it stopped.
    pub(crate) const WRITES_UNTRUSTED: u8 = 74;
    /// The original's status for bad settings or a store that cannot be loaded.
    pub(crate) const CANNOT_LOAD: u8 = 253;
    /// The original's status for an unreadable settings file or a port in use.
    pub(crate) const CANNOT_START: u8 = 255;
    /// The status of the original's `mqshutdown` when it finds no server.
    pub(crate) const NOT_RUNNING: u8 = 255;
}

/// A fatal cause, and the exit status that goes with it.
pub(crate) struct Failure {
    pub(crate) status: u8,
    pub(crate) cause: anyhow::Error,
}

impl Failure {
    pub(crate) fn new(status: u8, cause: impl Into<anyhow::Error>) -> Self {
        Self {
            status,
            cause: cause.into(),
        }
    }

    /// The failure of a server that was running.
    pub(crate) fn of_server(failure: tasks::Failure) -> Self {
        let (status, reason) = match failure {
            tasks::Failure::Storage(_) => {
                (status::WRITES_UNTRUSTED, "writes can no longer be trusted")
            }
            tasks::Failure::Panic { .. } => (status::INTERNAL_ERROR, "of an internal error"),
        };
        Self::new(
            status,
            anyhow::anyhow!("exiting, because {reason}: {failure}"),
        )
    }

    pub(crate) fn is_broken_pipe(&self) -> bool {
        self.cause
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(cause: E) -> Self {
        Self::new(status::GENERAL, cause)
    }
}

impl fmt::Display for Failure {
    /// Writes the cause and its sources, joined by colons.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.cause.to_string();
        for source in self.cause.chain().skip(1) {
            let source = source.to_string();
            // Some errors quote their own source, which should not appear twice.
            if !text.ends_with(&source) {
                text = format!("{text}: {source}");
            }
        }
        out.write_str(&text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_sync_and_a_panic_exit_with_their_documented_statuses() {
        let sync = Failure::of_server(tasks::Failure::Storage("a sync failed".into()));
        assert_eq!(sync.status, 74);
        let panic = Failure::of_server(tasks::Failure::from_panic("sweep", &"a defect"));
        assert_eq!(panic.status, 70);
        assert!(
            panic
                .to_string()
                .ends_with("the sweep ended unexpectedly: a defect")
        );
    }
}
