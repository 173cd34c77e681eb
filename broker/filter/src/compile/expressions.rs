//! Expressions, with Java's promotions and conversions made explicit.

use tree_sitter::Node;

use super::{Checked, Compiler, Typed};
use crate::library;
use crate::syntax::{literal, parts};
use crate::tree::Expression;
use crate::types::{Scalar, Type};
use crate::value::{Operator, Value};

pub(super) fn constant((value, kind): (Value, Type)) -> Typed {
    (Expression::Constant(value), kind)
}

fn boolean(value: bool) -> Expression {
    Expression::Constant(value.into())
}

fn choose(condition: Expression, then: Expression, otherwise: Expression) -> Expression {
    Expression::Conditional(Box::new([condition, then, otherwise]))
}

pub(super) fn cast((expression, kind): Typed, to: Scalar) -> Expression {
    if kind == Type::Primitive(to) {
        expression
    } else {
        Expression::Cast(to, expression.into())
    }
}

impl<'a> Compiler<'a> {
    pub(super) fn expression(&mut self, node: Node<'a>) -> Checked<Typed> {
        match (node.kind(), &parts(node)[..]) {
            ("parenthesized_expression", &[inner]) => self.expression(inner),
            ("identifier", _) => self.variable(node),
            ("field_access", _) => self.field_access(node),
            ("method_invocation", _) => self.invocation(node),
            ("object_creation_expression", _) => self.creation(node),
            ("array_access", &[array, index]) => {
                let arguments = vec![
                    self.expression_as(array, Type::Body)?,
                    self.expression_as(index, Type::INT)?,
                ];
                Ok((Expression::Native(library::body_byte, arguments), Type::INT))
            }
            ("unary_expression", &[operand]) => self.unary(node, operand),
            ("binary_expression", &[left, right]) => {
                let sides = (self.expression(left)?, self.expression(right)?);
                self.binary(self.part(node, "operator")?, self.symbol(node)?, sides)
            }
            ("ternary_expression", &[condition, then, otherwise]) => {
                self.ternary(node, condition, [then, otherwise])
            }
            ("assignment_expression", &[target, value]) => {
                let value = self.expression(value)?;
                self.assignment(target, self.symbol(node)?.trim_end_matches('='), value)
            }
            ("cast_expression", &[_, value]) => {
                let (value, to) = (self.expression(value)?, self.declared_type(node)?);
                self.narrow(node, value, to).map(|value| (value, to))
            }
            (kind, _) => literal(kind, self.text(node))
                .map(constant)
                .ok_or_else(|| self.refuse_kind(node)),
        }
    }

    fn symbol(&self, node: Node<'a>) -> Checked<&'a str> {
        Ok(self.text(self.part(node, "operator")?))
    }

    pub(super) fn expression_as(&mut self, node: Node<'a>, to: Type) -> Checked<Expression> {
        let value = self.expression(node)?;
        self.convert(node, value, to)
    }

    pub(super) fn convert(&self, node: Node<'a>, value: Typed, to: Type) -> Checked<Expression> {
        match to {
            _ if !value.1.converts_to(to, true) => {
                Err(self.refuse(node, format!("{} where {to} is needed", value.1)))
            }
            Type::Primitive(scalar) => Ok(cast(value, scalar)),
            _ => Ok(value.0),
        }
    }

    /// As a cast converts.
    fn narrow(&self, node: Node<'a>, value: Typed, to: Type) -> Checked<Expression> {
        match to {
            Type::Primitive(scalar) if value.1.promoted(to).is_some() => Ok(cast(value, scalar)),
            _ => self.convert(node, value, to),
        }
    }

    fn variable(&mut self, node: Node<'a>) -> Checked<Typed> {
        let name = self.text(node);
        match self.local(name) {
            Some((slot, kind)) => Ok((Expression::Local(slot), kind)),
            None => self
                .field(name)?
                .ok_or_else(|| self.refuse(node, format!("the name {name}"))),
        }
    }

    /// `symbol` is empty for a plain assignment.
    fn assignment(&self, target: Node<'a>, symbol: &str, mut value: Typed) -> Checked<Typed> {
        let stateful = || {
            self.refuse(
                target,
                format!(
                    "an assignment to {}, which is not a local",
                    self.text(target)
                ),
            )
        };
        let (slot, kind) = self.local(self.text(target)).ok_or_else(stateful)?;
        if !symbol.is_empty() {
            value = self.binary(target, symbol, ((Expression::Local(slot), kind), value))?;
        }
        Ok((
            Expression::Assign(slot, self.narrow(target, value, kind)?.into()),
            kind,
        ))
    }

    /// `++` or `--`, as a statement of its own.
    pub(super) fn update(&mut self, node: Node<'a>) -> Checked<Expression> {
        let target = parts(node).pop().ok_or_else(|| self.refuse_kind(node))?;
        let rises = node
            .children(&mut node.walk())
            .any(|child| child.kind() == "++");
        Ok(self
            .assignment(
                target,
                if rises { "+" } else { "-" },
                constant((1.into(), Type::INT)),
            )?
            .0)
    }

    fn unary(&mut self, node: Node<'a>, operand: Node<'a>) -> Checked<Typed> {
        let symbol = self.symbol(node)?;
        // The least number has no positive literal.
        if symbol == "-" && operand.kind() == "decimal_integer_literal" {
            return literal(operand.kind(), &format!("-{}", self.text(operand)))
                .map(constant)
                .ok_or_else(|| self.refuse_kind(node));
        }
        let (binary, other) = match symbol {
            "!" => ("^", (true.into(), Type::BOOLEAN)),
            "~" => ("^", ((-1).into(), Type::INT)),
            "-" => ("*", ((-1).into(), Type::INT)),
            _ => ("*", (1.into(), Type::INT)),
        };
        let operand = self.expression(operand)?;
        self.binary(node, binary, (operand, constant(other)))
    }

    fn binary(&self, at: Node<'a>, symbol: &str, (left, right): (Typed, Typed)) -> Checked<Typed> {
        let kinds = [left.1, right.1];
        let misfit = || self.refuse(at, format!("{} {symbol} {}", kinds[0], kinds[1]));
        let has_text =
            |kind: &Type| kind.is_plain_value() || *kind == Type::Address || self.scope.is_printing;
        let is_logical = kinds.map(Type::scalar) == [Some(Scalar::Boolean); 2];
        let operator = match symbol {
            "&&" | "||" if is_logical => {
                let (left, right) = (cast(left, Scalar::Boolean), cast(right, Scalar::Boolean));
                let both = if symbol == "&&" {
                    choose(left, right, boolean(false))
                } else {
                    choose(left, boolean(true), right)
                };
                return Ok((both, Type::BOOLEAN));
            }
            "+" if kinds.contains(&Type::String) && kinds.iter().all(has_text) => {
                return Ok((
                    Expression::Native(library::concatenate, vec![left.0, right.0]),
                    Type::String,
                ));
            }
            "==" | "!=" if !kinds.into_iter().any(Type::is_primitive) => {
                if !kinds.contains(&Type::Null) {
                    return Err(self.refuse(
                        at,
                        format!("{symbol} on two objects, which compares identity; use equals"),
                    ));
                }
                let are_null = Expression::Native(
                    |_, sides| Ok(sides.iter().all(Value::is_null).into()),
                    vec![left.0, right.0],
                );
                return Ok((
                    choose(are_null, boolean(symbol == "=="), boolean(symbol != "==")),
                    Type::BOOLEAN,
                ));
            }
            _ => Operator::named(symbol).ok_or_else(misfit)?,
        };
        let promoted = kinds[0].promoted(kinds[1]);
        let whole = promoted.filter(|scalar| *scalar < Scalar::Double);
        let scalar = match operator {
            Operator::Bitwise(_) if is_logical => Some(Scalar::Boolean),
            Operator::Compare(_) if is_logical && matches!(symbol, "==" | "!=") => {
                Some(Scalar::Boolean)
            }
            Operator::Bitwise(_) => whole,
            Operator::Shift(_) => whole.and(kinds[0].promoted(Type::INT)),
            Operator::Arithmetic(..) | Operator::Compare(_) => promoted,
        };
        let scalar = scalar.ok_or_else(misfit)?;
        let result = if matches!(operator, Operator::Compare(_)) {
            Type::BOOLEAN
        } else {
            Type::Primitive(scalar)
        };
        Ok((
            Expression::Binary(
                operator,
                Box::new([cast(left, scalar), cast(right, scalar)]),
            ),
            result,
        ))
    }

    fn ternary(
        &mut self,
        node: Node<'a>,
        condition: Node<'a>,
        [then, otherwise]: [Node<'a>; 2],
    ) -> Checked<Typed> {
        let condition = self.expression_as(condition, Type::BOOLEAN)?;
        let (then, otherwise) = (self.expression(then)?, self.expression(otherwise)?);
        let misfit = || {
            self.refuse(
                node,
                format!("a choice between {} and {}", then.1, otherwise.1),
            )
        };
        let kind = match (then.1, otherwise.1) {
            (a, b) if a == b => a,
            (Type::Null, other) | (other, Type::Null) => other.scalar().map_or(other, Type::Boxed),
            (a, b) => match (a.scalar(), b.scalar()) {
                (Some(a), Some(b)) if a == b => Type::Primitive(a),
                // Java's type for a char beside an int depends on whether the int is a constant.
                (Some(a), Some(b)) if a.min(b) > Scalar::Char => Type::Primitive(a.max(b)),
                _ => return Err(misfit()),
            },
        };
        Ok((
            choose(
                condition,
                self.convert(node, then, kind)?,
                self.convert(node, otherwise, kind)?,
            ),
            kind,
        ))
    }
}
