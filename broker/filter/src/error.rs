//! Why a source does not compile, and why a compiled filter gives no verdict.

/// An exception's text may come from the message, so it is cut to this length.
pub(crate) const MAX_EXCEPTION_CHARS: usize = 500;

/// Where the source leaves the subset, and with what.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {construct}")]
pub struct Unsupported {
    pub line: usize,
    pub column: usize,
    pub construct: String,
}

/// Why a filter gave no verdict.
///
/// A filter can catch only `Thrown`, since Java would not have thrown in the other cases.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The filter threw a Java exception.
    #[error("java.lang.{class}: {text}")]
    Thrown { class: &'static str, text: String },
    /// The filter ran into the named limit.
    #[error("it exceeds the limit on {0}")]
    Exceeded(&'static str),
    /// The interpreter cannot do what Java would have done.
    #[error("{0}")]
    Impossible(String),
}

impl Fault {
    pub(crate) const TOO_MANY_STEPS: Self = Self::Exceeded("steps");
    pub(crate) const TOO_MUCH_TEXT: Self = Self::Exceeded("text");
    pub(crate) const TOO_DEEP: Self = Self::Exceeded("nested calls");

    pub(crate) fn thrown(class: &'static str, text: impl ToString) -> Self {
        Self::Thrown {
            class,
            text: text.to_string().chars().take(MAX_EXCEPTION_CHARS).collect(),
        }
    }

    pub(crate) fn null_pointer() -> Self {
        Self::thrown("NullPointerException", "")
    }

    pub(crate) fn division_by_zero() -> Self {
        Self::thrown("ArithmeticException", "/ by zero")
    }
}
