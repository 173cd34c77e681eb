//! A checked filter. Names are resolved and every conversion is spelt out.

use crate::environment::Native;
use crate::operator::Operator;
use crate::types::Scalar;
use crate::value::Value;

/// The index of `match` among a filter's functions.
pub(crate) const ENTRY_FUNCTION: usize = 0;

/// A method, or the computation of a field's initial value.
pub(crate) struct Function {
    /// Each parameter and each local has a slot. The parameters come first.
    pub(crate) slot_count: usize,
    pub(crate) body: Statement,
    /// Java initializes a field once, whereas here its value is worked out at each use. To give the
    /// same value each time, a field's function runs with the clock set to this time.
    pub(crate) frozen_clock_millis: Option<i64>,
}

pub(crate) enum Expression {
    Constant(Value),
    Local {
        slot: usize,
    },
    Assign {
        slot: usize,
        value: Box<Self>,
    },
    /// A cast also unboxes its operand.
    Cast {
        target: Scalar,
        operand: Box<Self>,
    },
    Binary {
        operator: Operator,
        left: Box<Self>,
        right: Box<Self>,
    },
    Conditional {
        condition: Box<Self>,
        then: Box<Self>,
        otherwise: Box<Self>,
    },
    CallNative {
        native: Native,
        arguments: Vec<Self>,
    },
    /// Calls the filter's own function with this index.
    Call {
        function: usize,
        arguments: Vec<Self>,
    },
}

pub(crate) enum Statement {
    Evaluate(Expression),
    Block(Vec<Self>),
    If {
        condition: Expression,
        then: Box<Self>,
        otherwise: Box<Self>,
    },
    Switch(Switch),
    Break,
    Return(Expression),
    Throw {
        class: &'static str,
        arguments: Vec<Expression>,
    },
    Try(Try),
}

pub(crate) struct Switch {
    pub(crate) subject: Expression,
    pub(crate) cases: Vec<Case>,
    /// The index in `body` to start at if no case matches. Without a `default` it is the end.
    pub(crate) default_start: usize,
    pub(crate) body: Vec<Statement>,
}

pub(crate) struct Case {
    pub(crate) label: Expression,
    /// The index in the switch's body of the statement that follows the label.
    pub(crate) start: usize,
}

pub(crate) struct Try {
    pub(crate) body: Box<Statement>,
    pub(crate) catches: Vec<Catch>,
    pub(crate) finally: Box<Statement>,
}

pub(crate) struct Catch {
    pub(crate) classes: Vec<&'static str>,
    pub(crate) handler: Statement,
}

impl Expression {
    pub(crate) fn boolean(value: bool) -> Self {
        Self::Constant(Value::Boolean(value))
    }

    pub(crate) fn assign(slot: usize, value: Self) -> Self {
        Self::Assign {
            slot,
            value: Box::new(value),
        }
    }

    pub(crate) fn conditional(condition: Self, then: Self, otherwise: Self) -> Self {
        Self::Conditional {
            condition: Box::new(condition),
            then: Box::new(then),
            otherwise: Box::new(otherwise),
        }
    }

    pub(crate) fn call_native(native: Native, arguments: Vec<Self>) -> Self {
        Self::CallNative { native, arguments }
    }
}

impl Statement {
    pub(crate) const EMPTY: Self = Self::Block(Vec::new());
}
