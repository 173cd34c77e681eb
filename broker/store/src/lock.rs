//! Keeping a second broker out of a store.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

use retrorocket_service::files::at_path;
use rustix::fs::{FlockOperation, fcntl_lock};

use crate::config::Config;
use crate::file;

/// The locks are released when this is dropped.
pub(crate) struct Lock {
    _files: Vec<File>,
}

impl Lock {
    pub(crate) fn take(config: &Config) -> io::Result<Self> {
        let mut files = Vec::new();
        // The folders themselves are locked, since two roots can share one log, and a stray file in
        // the log's folder would confuse Java.
        for folder in [&config.root, &config.log_folder] {
            fs::create_dir_all(folder).map_err(at_path(folder))?;
            let file = File::open(folder).map_err(at_path(folder))?;
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                return Err(in_use(folder, "another broker"));
            }
            files.push(file);
        }
        // This is the lock that RocketMQ takes from 4.2 on.
        let path = config.root.join("lock");
        let file = File::options()
            .append(true)
            .create(true)
            .open(&path)
            .map_err(at_path(&path))?;
        fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)
            .map_err(|_| in_use(&config.root, "another broker"))?;
        files.push(file);
        Ok(Self { _files: files })
    }
}

/// Java 3.2.6 takes no lock, but it keeps its checkpoint file mapped, which only `/proc` can show.
/// So this sees only the processes of this host and this container.
pub(crate) fn refuse_if_java_runs(root: &Path) -> io::Result<()> {
    let Ok(checkpoint) = root.join("checkpoint").canonicalize() else {
        return Ok(());
    };
    let line_end = format!(" {}\n", checkpoint.display());
    for process in file::list(Path::new("/proc")).unwrap_or_default() {
        let maps = fs::read_to_string(process.path.join("maps")).unwrap_or_default();
        if maps.contains(&line_end) {
            return Err(in_use(
                root,
                &format!("a Java broker (process {})", process.name),
            ));
        }
    }
    Ok(())
}

/// A tool that takes no lock calls this, since it would misjudge a store that is being written.
pub(crate) fn refuse_if_in_use(root: &Path) -> io::Result<()> {
    if let Ok(folder) = File::open(root)
        && let Err(TryLockError::WouldBlock) = folder.try_lock_shared()
    {
        let text = format!("{} is in use by a broker. Stop it first", root.display());
        return Err(io::Error::new(io::ErrorKind::ResourceBusy, text));
    }
    refuse_if_java_runs(root)
}

fn in_use(folder: &Path, user: &str) -> io::Error {
    let text = format!(
        "{} is in use by {user}. Stop it, or give this broker its own storePathRootDir and \
         storePathCommitLog",
        folder.display()
    );
    io::Error::new(io::ErrorKind::ResourceBusy, text)
}
