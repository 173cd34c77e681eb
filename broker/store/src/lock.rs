//! Keeping a second broker out of a store.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

use rustix::fs::{FlockOperation, fcntl_lock};

use crate::Config;
use crate::disk::{self, at_path};

/// The default holds nothing, for tools that only read.
#[derive(Default)]
pub(crate) struct Lock {
    held: Vec<File>,
}

impl Lock {
    pub(crate) fn is_held(&self) -> bool {
        !self.held.is_empty()
    }

    pub(crate) fn take(config: &Config) -> io::Result<Self> {
        let mut held = Vec::new();
        // The folders themselves, since two roots can share one log, and a stray file would confuse Java.
        for folder in [&config.root, &config.log_folder] {
            let file = fs::create_dir_all(folder)
                .and_then(|()| File::open(folder))
                .map_err(at_path(folder))?;
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                return Err(in_use(folder, "another broker"));
            }
            held.push(file);
        }
        // The lock that RocketMQ takes from 4.2 on.
        let path = config.root.join("lock");
        let file = File::options()
            .append(true)
            .create(true)
            .open(&path)
            .map_err(at_path(&path))?;
        fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)
            .map_err(|_| in_use(&config.root, "another broker"))?;
        held.push(file);
        Ok(Self { held })
    }
}

/// Java 3.2.6 takes no lock, but it keeps its checkpoint file mapped. Only this host's visible processes are seen.
pub(crate) fn refuse_if_java_runs(root: &Path) -> io::Result<()> {
    let Ok(checkpoint) = root.join("checkpoint").canonicalize() else {
        return Ok(());
    };
    let line_end = format!(" {}\n", checkpoint.display());
    for (process, folder) in disk::list(Path::new("/proc")).unwrap_or_default() {
        if fs::read_to_string(folder.join("maps")).is_ok_and(|maps| maps.contains(&line_end)) {
            return Err(in_use(root, &format!("a Java broker (process {process})")));
        }
    }
    Ok(())
}

/// For a tool that takes no lock, and would misjudge a store that is being written.
pub(crate) fn refuse_if_in_use(root: &Path) -> io::Result<()> {
    match File::open(root).map(|folder| folder.try_lock_shared()) {
        Ok(Err(TryLockError::WouldBlock)) => Err(io::Error::new(
            io::ErrorKind::ResourceBusy,
            format!("{} is in use by a broker. Stop it first", root.display()),
        )),
        _ => refuse_if_java_runs(root),
    }
}

fn in_use(folder: &Path, user: &str) -> io::Error {
    let remedy = "Stop it, or give this broker its own storePathRootDir and storePathCommitLog";
    io::Error::new(
        io::ErrorKind::ResourceBusy,
        format!("{} is in use by {user}. {remedy}", folder.display()),
    )
}
