//! Reading small files, and errors that name their file.

use std::fmt::Display;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

/// Puts the path into an error.
pub fn at_path(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Where the previous content of a saved file is kept.
pub fn backup_of(path: &Path) -> PathBuf {
    with_suffix(path, ".bak")
}

pub fn folder_of(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => Path::new("."),
    }
}

/// A file's content, or none if there is no such file.
pub fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    unless_missing(fs::read(path)).map_err(at_path(path))
}

/// The text of a file that a person has saved. A byte order mark decides the encoding.
pub fn read_text(path: &Path) -> io::Result<String> {
    let bytes = fs::read(path).map_err(at_path(path))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Reads one of our own JSON files, or its backup if it is missing or damaged.
pub fn load_json<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    load(path, |bytes| serde_json::from_slice(bytes))
}

/// Reads a JSON file that Java may have written, or its backup if it is missing or damaged.
pub fn load_java_json<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    load(path, retrorocket_fastjson::from_file_content)
}

/// Damage is never taken for an empty file.
fn load<T, E: Display>(path: &Path, parse: fn(&[u8]) -> Result<T, E>) -> io::Result<Option<T>> {
    let mut damage = None;
    for candidate in [path.into(), backup_of(path)] {
        let Some(bytes) = read(&candidate)? else {
            continue;
        };
        match parse(&bytes) {
            Ok(value) => {
                if let Some(damage) = damage {
                    tracing::warn!(backup = %candidate.display(), "{damage}; using its backup");
                }
                return Ok(Some(value));
            }
            Err(error) => {
                damage.get_or_insert(format!("{} is damaged ({error})", candidate.display()));
            }
        }
    }
    let Some(damage) = damage else {
        return Ok(None);
    };
    let text = format!(
        "{damage} and no usable .bak lies beside it. Restore it, or remove both files to start \
         without their content"
    );
    Err(io::Error::new(ErrorKind::InvalidData, text))
}
