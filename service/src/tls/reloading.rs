//! A configuration that follows its files. They are looked at only when a connection needs it.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);

type Make<T> = dyn Fn() -> io::Result<T> + Send + Sync;

struct Source<T> {
    files: Vec<PathBuf>,
    make: Box<Make<T>>,
}

struct Loaded<T> {
    value: Arc<T>,
    /// What each file held when it was last looked at, if it could be read.
    contents: Vec<Option<Vec<u8>>>,
    checked: Instant,
}

pub struct Reloading<T> {
    source: Arc<Source<T>>,
    loaded: Mutex<Option<Loaded<T>>>,
}

impl<T> Source<T> {
    fn contents(&self) -> Vec<Option<Vec<u8>>> {
        let read = |path| std::fs::read(path).ok();
        self.files.iter().map(read).collect()
    }

    fn load(&self) -> io::Result<Loaded<T>> {
        Ok(Loaded {
            contents: self.contents(),
            value: (self.make)()?.into(),
            checked: Instant::now(),
        })
    }
}

impl<T: Send + Sync + 'static> Reloading<T> {
    /// Fails if the files cannot be used now. Without any, the value is made on first use.
    pub(super) fn new(
        files: Vec<PathBuf>,
        make: impl Fn() -> io::Result<T> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let make = Box::new(make);
        let source = Source { files, make };
        let loaded = (!source.files.is_empty()).then(|| source.load());
        Ok(Self {
            loaded: loaded.transpose()?.into(),
            source: source.into(),
        })
    }

    /// While the files cannot be used, as in the middle of a renewal, the last good value stays.
    pub async fn current(&self) -> io::Result<Arc<T>> {
        let mut guard = self.loaded.lock().await;
        let Some(loaded) = &mut *guard else {
            let first = self.on_thread(Source::load).await??;
            return Ok(guard.insert(first).value.clone());
        };
        if loaded.checked.elapsed() < CHECK_INTERVAL || self.source.files.is_empty() {
            return Ok(loaded.value.clone());
        }
        loaded.checked = Instant::now();
        let contents = self.on_thread(Source::contents).await?;
        if contents != loaded.contents {
            match self.on_thread(Source::load).await? {
                Ok(renewed) => {
                    tracing::info!("the files of TLS have changed, and new connections use them");
                    *loaded = renewed;
                }
                Err(error) => {
                    tracing::warn!(%error, "the files of TLS have changed, but the old ones stay");
                    loaded.contents = contents;
                }
            }
        }
        Ok(loaded.value.clone())
    }

    async fn on_thread<R: Send + 'static>(&self, work: fn(&Source<T>) -> R) -> io::Result<R> {
        let source = self.source.clone();
        Ok(tokio::task::spawn_blocking(move || work(&source)).await?)
    }
}
