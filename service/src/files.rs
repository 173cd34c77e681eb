//! Small files that must survive a crash whole.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use retrorocket_fastjson as json;

/// Puts the path into an error.
pub fn at_path(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| {
        if error.kind() == ErrorKind::NotFound {
            Ok(None)
        } else {
            Err(error)
        }
    })
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// Replaces a file so that the old or the new content survives any crash. Its mode stays, and so does a link to it.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = &path.canonicalize().unwrap_or_else(|_| path.into());
    let attempt = || {
        fs::create_dir_all(folder_of(path))?;
        let temporary = with_suffix(path, ".tmp");
        let mut file = File::create(&temporary)?;
        if let Ok(old) = path.metadata() {
            file.set_permissions(old.permissions())?;
        }
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(temporary, path)?;
        if cfg!(unix) {
            File::open(folder_of(path))?.sync_all()
        } else {
            Ok(())
        }
    };
    attempt().map_err(at_path(path))
}

/// Reads a JSON file, or its `.bak` if it is missing or damaged. Damage is never taken for an empty file.
pub fn load_json<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    let mut damage = None;
    for candidate in [path.into(), with_suffix(path, ".bak")] {
        let Some(bytes) = unless_missing(fs::read(&candidate)).map_err(at_path(&candidate))? else {
            continue;
        };
        match json::from_slice(&bytes) {
            Ok(value) => {
                if let Some(damage) = damage {
                    tracing::warn!("{damage}; using {}", candidate.display());
                }
                return Ok(Some(value));
            }
            Err(error) => {
                _ = damage.get_or_insert(format!("{} is damaged ({error})", candidate.display()))
            }
        }
    }
    let remedy = "and no usable .bak lies beside it. Restore it, or remove both files to start without their content";
    damage.map_or(Ok(None), |damage| {
        Err(io::Error::new(
            ErrorKind::InvalidData,
            format!("{damage} {remedy}"),
        ))
    })
}
