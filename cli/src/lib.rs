//! A name server and a broker to embed in an application's tests. See [`Embedded`].
//!
//! Applications talk to it, as to any cluster, through `retrorocket-client`.
#![warn(missing_docs)]

#[allow(missing_docs, reason = "hidden: only the binary uses it")]
mod standalone;

use std::io;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use retrorocket_service::settings::file;
#[doc(hidden)]
pub use standalone::Standalone;
use tokio::sync::oneshot;

/// A real name server and broker on free loopback ports, with their own threads and a temporary store.
/// Dropping it stops them and deletes the store.
///
/// ```
/// let server = retrorocket::Embedded::start()?;
/// assert!(server.name_server().starts_with("127.0.0.1:"));
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Embedded {
    name_server: String,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Embedded {
    /// Starts with default settings, and returns once clients can connect.
    pub fn start() -> io::Result<Self> {
        Self::start_with("")
    }

    /// Starts with broker settings, written as in a `.properties` file. A misspelt key is an error.
    ///
    /// ```
    /// let server = retrorocket::Embedded::start_with("messageDelayLevel=1s 1s 1s")?;
    /// assert!(retrorocket::Embedded::start_with("messageDelayLevels=1s").is_err());
    /// # std::io::Result::Ok(())
    /// ```
    pub fn start_with(properties: &str) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("retrorocket").tempdir()?;
        let mut settings = Standalone::default_settings(folder.path());
        (settings.port, settings.name_servers.0) = (0, vec!["127.0.0.1:0".into()]);
        // A developer's disk may well be nine tenths full.
        (settings.refuse_percent.0, settings.delete_forcibly) = (100, false);
        let warnings = file::parse(properties.as_bytes())
            .and_then(|lines| settings.resolve(&lines))
            .map_err(io::Error::other)?;
        if let Some(unknown) = warnings
            .into_iter()
            .find(|warning| warning.text.starts_with("unknown key"))
        {
            return Err(io::Error::other(unknown));
        }

        let ((report, started), (stop, stopped)) = (mpsc::channel(), oneshot::channel());
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build()?;
        let serve = async move {
            match Standalone::start(settings, None).await {
                Ok(server) => {
                    _ = report.send(Ok(server.name_server()));
                    _ = stopped.await;
                    _ = server.stop().await;
                }
                Err(error) => _ = report.send(Err(error)),
            }
            drop(folder);
        };
        let thread = thread::Builder::new()
            .name("retrorocket".into())
            .spawn(move || runtime.block_on(serve))?;
        Ok(Self {
            name_server: started.recv().map_err(io::Error::other)??,
            running: Some((stop, thread)),
        })
    }

    /// The name server's address, as `host:port`.
    pub fn name_server(&self) -> &str {
        &self.name_server
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}
