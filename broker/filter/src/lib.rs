//! Filter classes without a JVM. Source is checked once and turned into a typed tree, which can
//! reach nothing but the message it is given. `docs/filters.md` states the subset.
//!
//! `syntax` parses the source, `compile` turns the parse into a `tree`, and `interpreter` runs that
//! tree. `library` holds the Java methods that a filter may call, and `pattern` its regular
//! expressions. [`sql`] is the other kind of filter.
//!
//! This crate is internal: its API may change in any release.
#![doc(hidden)]

mod budget;
mod compile;
mod environment;
mod error;
mod exceptions;
mod interpreter;
mod library;
mod literal;
mod operator;
mod overload;
mod pattern;
pub mod sql;
mod syntax;
mod tree;
mod types;
mod value;

pub use budget::Budget;
use environment::Environment;
pub use error::{Fault, Unsupported};
use retrorocket_message::record::Record;
pub use syntax::MAX_SOURCE_BYTES;

/// A compiled filter class.
pub struct Filter {
    functions: Vec<tree::Function>,
}

impl Filter {
    /// Compiles the class called `class_name`, which may be qualified by its package.
    pub fn compile(class_name: &str, source: &[u8]) -> Result<Self, Unsupported> {
        let source = String::from_utf8_lossy(source);
        let parsed = syntax::parse(&source)?;
        let functions = compile::class(parsed.root_node(), &source, class_name)?;
        Ok(Self { functions })
    }

    /// Runs the class's `match` method on a message that `group` pulls, and charges `budget`.
    pub fn matches(
        &self,
        record: &Record<'_>,
        group: &str,
        budget: &mut Budget,
    ) -> Result<bool, Fault> {
        interpreter::run(&self.functions, Environment::new(record, group, budget))
    }
}
