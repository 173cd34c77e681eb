//! What a binary operator means, which depends on the types of its operands.

use tree_sitter::Node;

use super::compiler::{Checked, Compiler};
use super::typed::Typed;
use crate::library::intrinsics;
use crate::operator::{Comparison, Operator};
use crate::tree::Expression;
use crate::types::{Scalar, Type};

impl<'a> Compiler<'a> {
    /// Compiles `left symbol right`. A refusal points at `node`.
    pub(super) fn apply_operator(
        &self,
        node: Node<'a>,
        symbol: &str,
        left: Typed,
        right: Typed,
    ) -> Checked<Typed> {
        let left_type = left.static_type;
        let right_type = right.static_type;
        let are_booleans = left_type.is_boolean() && right_type.is_boolean();
        let are_references = !left_type.is_primitive() && !right_type.is_primitive();
        match symbol {
            "&&" if are_booleans => Ok(logical_and(left, right)),
            "||" if are_booleans => Ok(logical_or(left, right)),
            "+" if self.can_concatenate(left_type, right_type) => Ok(concatenation(left, right)),
            "==" | "!=" if are_references => self.null_comparison(node, symbol, left, right),
            _ => primitive_operation(symbol, left, right)
                .ok_or_else(|| self.refuse(node, format!("{left_type} {symbol} {right_type}"))),
        }
    }

    fn can_concatenate(&self, left: Type, right: Type) -> bool {
        let has_text = |operand: Type| {
            operand.is_plain_value() || operand == Type::Address || self.scope.is_in_diagnostic
        };
        (left == Type::String || right == Type::String) && has_text(left) && has_text(right)
    }

    /// Values have no identity here, so a reference can be compared only with `null`.
    fn null_comparison(
        &self,
        node: Node<'a>,
        symbol: &str,
        left: Typed,
        right: Typed,
    ) -> Checked<Typed> {
        if left.static_type != Type::Null && right.static_type != Type::Null {
            let construct = format!("{symbol} on two objects, which compares identity; use equals");
            return Err(self.refuse(node, construct));
        }
        let operands = vec![left.expression, right.expression];
        let are_null = Expression::call_native(intrinsics::are_all_null, operands);
        let result_if_null = symbol == "==";
        let comparison = Expression::conditional(
            are_null,
            Expression::boolean(result_if_null),
            Expression::boolean(!result_if_null),
        );
        Ok(Typed::new(comparison, Type::BOOLEAN))
    }
}

/// `left && right` is `left ? right : false`.
fn logical_and(left: Typed, right: Typed) -> Typed {
    let left = left.cast(Scalar::Boolean);
    let right = right.cast(Scalar::Boolean);
    let both = Expression::conditional(left, right, Expression::boolean(false));
    Typed::new(both, Type::BOOLEAN)
}

/// `left || right` is `left ? true : right`.
fn logical_or(left: Typed, right: Typed) -> Typed {
    let left = left.cast(Scalar::Boolean);
    let right = right.cast(Scalar::Boolean);
    let either = Expression::conditional(left, Expression::boolean(true), right);
    Typed::new(either, Type::BOOLEAN)
}

fn concatenation(left: Typed, right: Typed) -> Typed {
    let operands = vec![left.expression, right.expression];
    Typed::new(
        Expression::call_native(intrinsics::concatenate, operands),
        Type::String,
    )
}

/// There is no operation if the operator does not take operands of these types.
fn primitive_operation(symbol: &str, left: Typed, right: Typed) -> Option<Typed> {
    let operator = Operator::named(symbol)?;
    let scalar = operand_type(operator, left.static_type, right.static_type)?;
    let result_type = match operator {
        Operator::Comparison(_) => Type::BOOLEAN,
        _ => Type::Primitive(scalar),
    };
    let operation = Expression::Binary {
        operator,
        left: Box::new(left.cast(scalar)),
        right: Box::new(right.cast(scalar)),
    };
    Some(Typed::new(operation, result_type))
}

/// The type that both operands are cast to.
fn operand_type(operator: Operator, left: Type, right: Type) -> Option<Scalar> {
    let takes_booleans = matches!(
        operator,
        Operator::Bitwise(_) | Operator::Comparison(Comparison::Equal | Comparison::NotEqual)
    );
    if takes_booleans && left.is_boolean() && right.is_boolean() {
        return Some(Scalar::Boolean);
    }
    let promoted = left.promoted(right)?;
    match operator {
        Operator::Bitwise(_) | Operator::Shift(_) if promoted == Scalar::Double => None,
        // The distance has no say in the type of a shift.
        Operator::Shift(_) => left.promoted(Type::INT),
        _ => Some(promoted),
    }
}
