//! A checked filter. Names are resolved and every conversion is spelt out.

use crate::library::Native;
use crate::types::Scalar;
use crate::value::{Operator, Value};

/// A method, or a field's initial value. The first is `match`.
pub(crate) struct Function {
    /// Of parameters and locals.
    pub(crate) slots: usize,
    pub(crate) body: Statement,
    /// For a field, the time that its value is as of.
    pub(crate) clock: Option<i64>,
}

pub(crate) enum Expression {
    Constant(Value),
    Local(usize),
    Assign(usize, Box<Self>),
    /// Unboxes too.
    Cast(Scalar, Box<Self>),
    Binary(Operator, Box<[Self; 2]>),
    Conditional(Box<[Self; 3]>),
    Native(Native, Vec<Self>),
    Call(usize, Vec<Self>),
}

pub(crate) enum Statement {
    Evaluate(Expression),
    Block(Vec<Self>),
    If(Expression, Box<[Self; 2]>),
    /// Each label with the statement that it leads to.
    Switch {
        subject: Expression,
        labels: Vec<(Expression, usize)>,
        default: usize,
        body: Vec<Self>,
    },
    Break,
    Return(Expression),
    Throw(&'static str, Vec<Expression>),
    Try {
        body: Box<Self>,
        catches: Vec<(Vec<&'static str>, Self)>,
        finally: Box<Self>,
    },
}
