//! Warnings and errors about settings.

use std::fmt;
use std::path::Path;

/// A warning or an error about one key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {problem}")]
pub struct Diagnostic {
    pub key: String,
    pub problem: Problem,
}

/// The problems that a caller treats in its own way have a variant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem {
    UnknownKey {
        place: String,
        nearest: Option<&'static str>,
    },
    Other(String),
}

impl Diagnostic {
    pub fn new(key: &str, text: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            problem: Problem::Other(text.into()),
        }
    }

    /// For a key that is not in the server's own file.
    pub fn in_file(self, path: &Path) -> Self {
        Self {
            key: format!("{}: {}", path.display(), self.key),
            ..self
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownKey { place, nearest } => {
                write!(out, "unknown key on {place}, ignored")?;
                match nearest {
                    Some(key) => write!(out, "; did you mean {key}?"),
                    None => Ok(()),
                }
            }
            Self::Other(text) => out.write_str(text),
        }
    }
}
