//! An expression together with its static type, which exists only at compile time.

use crate::tree::Expression;
use crate::types::{Scalar, Type};
use crate::value::Constant;

pub(super) struct Typed {
    pub(super) expression: Expression,
    pub(super) static_type: Type,
}

impl Typed {
    pub(super) fn new(expression: Expression, static_type: Type) -> Self {
        Self {
            expression,
            static_type,
        }
    }

    /// Unboxes the expression and converts it, unless it has the target type already.
    pub(super) fn cast(self, target: Scalar) -> Expression {
        if self.static_type == Type::Primitive(target) {
            return self.expression;
        }
        Expression::Cast {
            target,
            operand: Box::new(self.expression),
        }
    }
}

impl From<Constant> for Typed {
    fn from(constant: Constant) -> Self {
        Self::new(Expression::Constant(constant.value), constant.static_type)
    }
}
