//! Expressions, with Java's promotions and conversions made explicit.

use tree_sitter::Node;

use super::compiler::{Checked, Compiler};
use super::typed::Typed;
use crate::syntax::children;
use crate::tree::Expression;
use crate::types::{Scalar, Type};
use crate::value::Constant;
use crate::{library, literal};

impl<'a> Compiler<'a> {
    pub(super) fn expression(&mut self, node: Node<'a>) -> Checked<Typed> {
        match (node.kind(), &children(node)[..]) {
            ("parenthesized_expression", &[inner]) => self.expression(inner),
            ("identifier", _) => self.variable(node),
            ("field_access", _) => self.field_access(node),
            ("method_invocation", _) => self.invocation(node),
            ("object_creation_expression", _) => self.creation(node),
            ("array_access", &[array, index]) => self.array_access(array, index),
            ("unary_expression", &[operand]) => self.unary(node, operand),
            ("binary_expression", &[left, right]) => self.binary(node, left, right),
            ("ternary_expression", &[condition, then, otherwise]) => {
                self.ternary(node, condition, then, otherwise)
            }
            ("assignment_expression", &[target, value]) => self.assignment(node, target, value),
            ("cast_expression", &[_, operand]) => self.cast(node, operand),
            (kind, _) => self.literal(node, kind, self.text(node)),
        }
    }

    /// Compiles an expression, and converts it to the type that is needed.
    pub(super) fn expression_as(&mut self, node: Node<'a>, target: Type) -> Checked<Expression> {
        let value = self.expression(node)?;
        self.convert(node, value, target)
    }

    fn literal(&self, node: Node<'a>, kind: &str, text: &str) -> Checked<Typed> {
        match literal::parse(kind, text) {
            Some(constant) => Ok(constant.into()),
            None => Err(self.refuse_kind(node)),
        }
    }

    fn variable(&mut self, node: Node<'a>) -> Checked<Typed> {
        let name = self.text(node);
        if let Some(local) = self.scope.local(name) {
            return Ok(local.read());
        }
        match self.fields_named(name).first() {
            Some(&field) => self.call_member(field, Vec::new()),
            None => Err(self.refuse(node, format!("the name {name}"))),
        }
    }

    fn array_access(&mut self, node: Node<'a>, index: Node<'a>) -> Checked<Typed> {
        let array = self.expression(node)?;
        let index = self.expression_as(index, Type::INT)?;
        if array.static_type == Type::Strings {
            let operands = vec![array.expression, index];
            let element = Expression::call_native(library::patterns::element, operands);
            return Ok(Typed::new(element, Type::String));
        }
        let body = self.convert(node, array, Type::Body)?;
        let element = Expression::call_native(library::body::element, vec![body, index]);
        Ok(Typed::new(element, Type::INT))
    }

    fn cast(&mut self, node: Node<'a>, operand: Node<'a>) -> Checked<Typed> {
        let operand = self.expression(operand)?;
        let target = self.declared_type(node)?;
        Ok(Typed::new(
            self.convert_by_cast(node, operand, target)?,
            target,
        ))
    }

    /// A unary operator becomes a binary one with a constant: `-x` is `x * -1`.
    fn unary(&mut self, node: Node<'a>, operand: Node<'a>) -> Checked<Typed> {
        let symbol = self.text(self.child(node, "operator")?);
        // The least int and the least long have no positive literal, so the minus is read with it.
        if symbol == "-" && operand.kind() == "decimal_integer_literal" {
            return self.literal(node, operand.kind(), &format!("-{}", self.text(operand)));
        }
        let (binary_symbol, constant) = match symbol {
            "!" => ("^", Constant::new(true, Type::BOOLEAN)),
            "~" => ("^", Constant::new(-1, Type::INT)),
            "-" => ("*", Constant::new(-1, Type::INT)),
            _ => ("*", Constant::new(1, Type::INT)),
        };
        let operand = self.expression(operand)?;
        self.apply_operator(node, binary_symbol, operand, constant.into())
    }

    fn binary(&mut self, node: Node<'a>, left: Node<'a>, right: Node<'a>) -> Checked<Typed> {
        let left = self.expression(left)?;
        let right = self.expression(right)?;
        let operator = self.child(node, "operator")?;
        self.apply_operator(operator, self.text(operator), left, right)
    }

    fn ternary(
        &mut self,
        node: Node<'a>,
        condition: Node<'a>,
        then: Node<'a>,
        otherwise: Node<'a>,
    ) -> Checked<Typed> {
        let condition = self.expression_as(condition, Type::BOOLEAN)?;
        let then = self.expression(then)?;
        let otherwise = self.expression(otherwise)?;
        let Some(static_type) = common_type(then.static_type, otherwise.static_type) else {
            let construct = format!(
                "a choice between {} and {}",
                then.static_type, otherwise.static_type
            );
            return Err(self.refuse(node, construct));
        };
        let then = self.convert(node, then, static_type)?;
        let otherwise = self.convert(node, otherwise, static_type)?;
        Ok(Typed::new(
            Expression::conditional(condition, then, otherwise),
            static_type,
        ))
    }

    fn assignment(&mut self, node: Node<'a>, target: Node<'a>, value: Node<'a>) -> Checked<Typed> {
        let value = self.expression(value)?;
        let symbol = self.text(self.child(node, "operator")?);
        let compound_symbol = match symbol.trim_end_matches('=') {
            "" => None,
            binary_symbol => Some(binary_symbol),
        };
        self.assign(target, compound_symbol, value)
    }

    /// `++` or `--`, which the subset has only as a statement of its own.
    pub(super) fn update(&mut self, node: Node<'a>) -> Checked<Expression> {
        let target = children(node).pop().ok_or_else(|| self.refuse_kind(node))?;
        let is_increment = node
            .children(&mut node.walk())
            .any(|child| child.kind() == "++");
        let symbol = if is_increment { "+" } else { "-" };
        let one = Constant::new(1, Type::INT);
        Ok(self.assign(target, Some(symbol), one.into())?.expression)
    }

    /// `compound_symbol` is the `+` of `+=`. Only a local can be assigned to, so that a filter
    /// keeps no state from one message to the next.
    fn assign(
        &self,
        target: Node<'a>,
        compound_symbol: Option<&str>,
        value: Typed,
    ) -> Checked<Typed> {
        let name = self.text(target);
        let Some(local) = self.scope.local(name) else {
            let construct = format!("an assignment to {name}, which is not a local");
            return Err(self.refuse(target, construct));
        };
        let value = match compound_symbol {
            Some(symbol) => self.apply_operator(target, symbol, local.read(), value)?,
            None => value,
        };
        let value = self.convert_by_cast(target, value, local.static_type)?;
        Ok(Typed::new(
            Expression::assign(local.slot, value),
            local.static_type,
        ))
    }
}

/// The type of a conditional expression whose branches have these types.
fn common_type(then: Type, otherwise: Type) -> Option<Type> {
    if then == otherwise {
        return Some(then);
    }
    if let (Type::Null, other) | (other, Type::Null) = (then, otherwise) {
        return Some(other.scalar().map_or(other, Type::Boxed));
    }
    let then = then.scalar()?;
    let otherwise = otherwise.scalar()?;
    // A char beside an int is refused, since Java's type for the two depends on whether the int is
    // a constant.
    if then != otherwise && then.min(otherwise) <= Scalar::Char {
        return None;
    }
    Some(Type::Primitive(then.max(otherwise)))
}
