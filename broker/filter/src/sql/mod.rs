//! SQL92 expressions over a message's properties. `docs/filters.md` states the language.
//!
//! `grammar` parses the text into a `tree`, `check` refuses what could never be meant, and
//! `evaluate` judges a message.

mod check;
mod evaluate;
mod grammar;
mod number;
mod tree;

use retrorocket_message::properties;

use self::tree::{Names, Node};

pub const MAX_EXPRESSION_BYTES: usize = 16 << 10;
/// About the most memory that a tree takes for each byte of its text.
pub const TREE_BYTES_PER_TEXT_BYTE: usize = 64;
/// With up to this many names, a message is judged without an allocation.
const FEW_NAMES: usize = 8;

/// Where an expression goes wrong, and how.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the SQL92 expression is refused at position {position}: {cause}")]
pub struct BadSql {
    /// The first character is at 1.
    pub position: usize,
    pub cause: String,
}

impl BadSql {
    fn at(text: &str, byte_offset: usize, cause: impl ToString) -> Self {
        let before = &text[..text.floor_char_boundary(byte_offset)];
        Self {
            position: before.chars().count() + 1,
            cause: cause.to_string(),
        }
    }
}

/// A checked expression.
#[derive(Debug)]
pub struct SqlFilter {
    root: Node,
    names: Names,
    text_bytes: usize,
}

impl SqlFilter {
    pub fn compile(text: &str) -> Result<Self, BadSql> {
        if text.len() > MAX_EXPRESSION_BYTES {
            let cause = format!("it may be {MAX_EXPRESSION_BYTES} bytes long");
            return Err(BadSql::at(text, MAX_EXPRESSION_BYTES, cause));
        }
        let (root, names) = grammar::parse(text)?;
        check::condition(&root).map_err(|flaw| BadSql::at(text, flaw.at, flaw.cause))?;
        Ok(Self {
            root,
            names,
            text_bytes: text.len(),
        })
    }

    /// Whether the expression is true of a message with these properties.
    pub fn matches(&self, properties: &[u8]) -> bool {
        let mut few = [None; FEW_NAMES];
        let mut many = Vec::new();
        let values = if self.names.len() <= FEW_NAMES {
            &mut few[..]
        } else {
            many.resize(self.names.len(), None);
            &mut many[..]
        };
        for (name, value) in properties::pairs(properties) {
            if let Some(slot) = self.names.slot_of(name) {
                values[slot] = Some(value);
            }
        }
        evaluate::truth(&self.root, values) == Ok(Some(true))
    }

    /// About the most bytes that judging a message reads.
    pub fn cost(&self, properties: &[u8]) -> usize {
        self.text_bytes + properties.len() * (1 + self.names.use_count())
    }

    /// The most memory that the filter takes.
    pub fn bytes(&self) -> usize {
        self.text_bytes * TREE_BYTES_PER_TEXT_BYTE
    }
}
