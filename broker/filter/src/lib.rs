//! Filter classes without a JVM. Source is checked once and turned into a typed tree, which can reach nothing but
//! the message it is given. `docs/filters.md` states the subset.
//!
//! This crate is internal: its API may change in any release.
#![doc(hidden)]

mod compile;
mod interpreter;
mod library;
mod syntax;
mod tree;
mod types;
mod value;

use retrorocket_message::record::Record;

pub const MAX_SOURCE_BYTES: usize = 32 << 10;

/// Where the source leaves the subset, and with what.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {construct}")]
pub struct Unsupported {
    pub line: usize,
    pub column: usize,
    pub construct: String,
}

/// Why a filter gave no verdict.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("java.lang.{class}: {text}")]
    Thrown { class: &'static str, text: String },
    /// This and the next cannot be caught, since Java would not have thrown.
    #[error("it exceeds the limit on {0}")]
    Exceeded(&'static str),
    #[error("{0}")]
    Impossible(String),
}

/// What a filter may still spend.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub steps: usize,
    /// Of text that is made or read.
    pub bytes: usize,
}

impl Budget {
    /// For one message.
    pub const FULL: Self = Self {
        steps: 1_000_000,
        bytes: 64 << 20,
    };
}

pub struct Filter(Vec<tree::Function>);

impl Filter {
    /// `class_name` may be qualified.
    pub fn compile(class_name: &str, source: &[u8]) -> Result<Self, Unsupported> {
        let source = String::from_utf8_lossy(source);
        compile::class(syntax::parse(&source)?.root_node(), &source, class_name).map(Self)
    }

    pub fn matches(
        &self,
        record: &Record<'_>,
        group: &str,
        budget: &mut Budget,
    ) -> Result<bool, Fault> {
        interpreter::Machine::run(&self.0, record, group, budget)
    }
}
