//! Statements. The subset has no loops.

use tree_sitter::Node;

use super::compiler::{Checked, Compiler};
use crate::exceptions;
use crate::syntax::{children, simple_name};
use crate::tree::{Case, Catch, Expression, Statement, Switch, Try};
use crate::types::{Scalar, Type};
use crate::value::Value;

impl<'a> Compiler<'a> {
    pub(super) fn statement(&mut self, node: Node<'a>) -> Checked<Statement> {
        match (node.kind(), &children(node)[..]) {
            (";", _) => Ok(Statement::EMPTY),
            ("block", body) => self.in_inner_scope(|this| this.block(body)),
            ("local_variable_declaration", _) => self.declaration(node),
            ("expression_statement", &[expression]) => self.expression_statement(expression),
            ("if_statement", _) => self.if_statement(node),
            ("switch_expression", _) => self.in_inner_scope(|this| this.switch(node)),
            ("break_statement", []) if self.scope.is_in_switch => Ok(Statement::Break),
            ("return_statement", []) if self.scope.return_type == Type::Void => {
                Ok(Statement::Return(Expression::Constant(Value::Null)))
            }
            ("return_statement", &[value]) => {
                let value = self.expression_as(value, self.scope.return_type)?;
                Ok(Statement::Return(value))
            }
            ("throw_statement", &[creation]) if creation.kind() == "object_creation_expression" => {
                self.throw(creation)
            }
            ("try_statement", [body, clauses @ ..]) => self.try_statement(*body, clauses),
            _ => Err(self.refuse_kind(node)),
        }
    }

    /// Runs `compile`, and then forgets the locals that it declared and the switch that it entered.
    fn in_inner_scope<T>(&mut self, compile: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<T> {
        let outer_locals = self.scope.locals.len();
        let was_in_switch = self.scope.is_in_switch;
        let compiled = compile(self);
        self.scope.locals.truncate(outer_locals);
        self.scope.is_in_switch = was_in_switch;
        compiled
    }

    fn block(&mut self, nodes: &[Node<'a>]) -> Checked<Statement> {
        let mut statements = Vec::new();
        for node in nodes {
            statements.push(self.statement(*node)?);
        }
        Ok(Statement::Block(statements))
    }

    fn declaration(&mut self, node: Node<'a>) -> Checked<Statement> {
        let mut assignments = Vec::new();
        for declarator in node.children_by_field_name("declarator", &mut node.walk()) {
            let static_type = self.declared_type(declarator)?;
            let value = match declarator.child_by_field_name("value") {
                Some(value) => Some(self.expression_as(value, static_type)?),
                None => None,
            };
            let slot = self.scope.declare(self.name(declarator), static_type);
            if let Some(value) = value {
                assignments.push(Statement::Evaluate(Expression::assign(slot, value)));
            }
        }
        Ok(Statement::Block(assignments))
    }

    fn expression_statement(&mut self, node: Node<'a>) -> Checked<Statement> {
        match node.kind() {
            // The grammar takes a switch that is followed by a semicolon for an expression.
            "switch_expression" => self.statement(node),
            "update_expression" => Ok(Statement::Evaluate(self.update(node)?)),
            _ => Ok(Statement::Evaluate(self.expression(node)?.expression)),
        }
    }

    fn if_statement(&mut self, node: Node<'a>) -> Checked<Statement> {
        let condition = self.expression_as(self.child(node, "condition")?, Type::BOOLEAN)?;
        let then = self.statement(self.child(node, "consequence")?)?;
        let otherwise = match node.child_by_field_name("alternative") {
            Some(alternative) => self.statement(alternative)?,
            None => Statement::EMPTY,
        };
        Ok(Statement::If {
            condition,
            then: Box::new(then),
            otherwise: Box::new(otherwise),
        })
    }

    fn switch(&mut self, node: Node<'a>) -> Checked<Statement> {
        let condition = self.child(node, "condition")?;
        let subject = self.expression(condition)?;
        let label_type = match subject.static_type.scalar() {
            Some(Scalar::Char | Scalar::Int) => Type::INT,
            _ => Type::String,
        };
        let subject = self.convert(condition, subject, label_type)?;

        self.scope.is_in_switch = true;
        let mut cases = Vec::new();
        let mut default_start = None;
        let mut body = Vec::new();
        for group in children(self.child(node, "body")?) {
            if group.kind() != "switch_block_statement_group" {
                return Err(self.refuse_kind(group));
            }
            for item in children(group) {
                match (item.kind(), &children(item)[..]) {
                    ("switch_label", []) => default_start = Some(body.len()),
                    ("switch_label", &[label]) => cases.push(Case {
                        label: self.expression_as(label, label_type)?,
                        start: body.len(),
                    }),
                    _ => body.push(self.statement(item)?),
                }
            }
        }
        Ok(Statement::Switch(Switch {
            subject,
            cases,
            default_start: default_start.unwrap_or(body.len()),
            body,
        }))
    }

    fn throw(&mut self, creation: Node<'a>) -> Checked<Statement> {
        Ok(Statement::Throw {
            class: self.exception_class(self.child(creation, "type")?)?,
            arguments: self.diagnostic_arguments(creation)?,
        })
    }

    fn exception_class(&self, node: Node<'a>) -> Checked<&'static str> {
        let name = simple_name(self.text(node));
        exceptions::known_class(name)
            .ok_or_else(|| self.refuse(node, format!("the exception {name}")))
    }

    fn try_statement(&mut self, body: Node<'a>, clauses: &[Node<'a>]) -> Checked<Statement> {
        let body = self.statement(body)?;
        let mut catches = Vec::new();
        let mut finally = Statement::EMPTY;
        for clause in clauses {
            match children(*clause)[..] {
                [parameter, block] => catches.push(self.catch(parameter, block)?),
                [block] => finally = self.statement(block)?,
                _ => return Err(self.refuse_kind(*clause)),
            }
        }
        Ok(Statement::Try(Try {
            body: Box::new(body),
            catches,
            finally: Box::new(finally),
        }))
    }

    fn catch(&mut self, parameter: Node<'a>, block: Node<'a>) -> Checked<Catch> {
        let classes = self.caught_classes(parameter)?;
        let handler = self.in_inner_scope(|this| {
            let slot = this.scope.declare(this.name(parameter), Type::Exception);
            let set_parameter = Expression::assign(slot, Expression::Constant(Value::Opaque));
            let block = this.statement(block)?;
            Ok(Statement::Block(vec![
                Statement::Evaluate(set_parameter),
                block,
            ]))
        })?;
        Ok(Catch { classes, handler })
    }

    /// Each class is listed once, so that repeating it cannot make a catch slow.
    fn caught_classes(&self, parameter: Node<'a>) -> Checked<Vec<&'static str>> {
        let mut classes = Vec::new();
        for child in children(parameter) {
            if child.kind() == "catch_type" {
                for class in children(child) {
                    classes.push(self.exception_class(class)?);
                }
            }
        }
        classes.sort_unstable();
        classes.dedup();
        Ok(classes)
    }
}
