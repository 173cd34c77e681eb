//! Statements. There are no loops.

use tree_sitter::Node;

use super::{Checked, Compiler, simple_name};
use crate::syntax::parts;
use crate::tree::{Expression, Statement};
use crate::types::{Scalar, Type, exception_lineage};
use crate::value::Value;

const NOTHING: Statement = Statement::Block(Vec::new());

impl<'a> Compiler<'a> {
    pub(super) fn statement(&mut self, node: Node<'a>) -> Checked<Statement> {
        Ok(match (node.kind(), &parts(node)[..]) {
            (";", _) => NOTHING,
            ("block", body) => Statement::Block(
                self.scoped(|this| body.iter().map(|it| this.statement(*it)).collect())?,
            ),
            ("local_variable_declaration", _) => self.declaration(node)?,
            ("expression_statement", &[switch]) if switch.kind() == "switch_expression" => {
                self.statement(switch)?
            }
            ("expression_statement", &[step]) if step.kind() == "update_expression" => {
                Statement::Evaluate(self.update(step)?)
            }
            ("expression_statement", &[expression]) => {
                Statement::Evaluate(self.expression(expression)?.0)
            }
            ("if_statement", _) => {
                let condition = self.expression_as(self.part(node, "condition")?, Type::BOOLEAN)?;
                let then = self.statement(self.part(node, "consequence")?)?;
                let otherwise = node
                    .child_by_field_name("alternative")
                    .map_or(Ok(NOTHING), |it| self.statement(it))?;
                Statement::If(condition, Box::new([then, otherwise]))
            }
            ("switch_expression", _) => self.scoped(|this| this.switch(node))?,
            ("break_statement", []) if self.scope.is_in_switch => Statement::Break,
            ("return_statement", []) if self.scope.result == Some(Type::Void) => {
                Statement::Return(Expression::Constant(Value::Null))
            }
            ("return_statement", &[value]) => Statement::Return(
                self.expression_as(value, self.scope.result.unwrap_or(Type::Void))?,
            ),
            ("throw_statement", &[creation]) if creation.kind() == "object_creation_expression" => {
                Statement::Throw(
                    self.exception(self.part(creation, "type")?)?,
                    self.printed(creation)?,
                )
            }
            ("try_statement", [body, clauses @ ..]) => self.attempt(*body, clauses)?,
            _ => return Err(self.refuse_kind(node)),
        })
    }

    fn scoped<T>(&mut self, compile: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<T> {
        let (visible, was_in_switch) = (self.scope.locals.len(), self.scope.is_in_switch);
        let compiled = compile(self);
        self.scope.locals.truncate(visible);
        self.scope.is_in_switch = was_in_switch;
        compiled
    }

    fn declaration(&mut self, node: Node<'a>) -> Checked<Statement> {
        let mut assignments = Vec::new();
        for declarator in node.children_by_field_name("declarator", &mut node.walk()) {
            let kind = self.declared_type(declarator)?;
            let value = declarator
                .child_by_field_name("value")
                .map(|it| self.expression_as(it, kind))
                .transpose()?;
            let slot = self.declare(self.name(declarator), kind);
            assignments.extend(
                value.map(|value| Statement::Evaluate(Expression::Assign(slot, value.into()))),
            );
        }
        Ok(Statement::Block(assignments))
    }

    fn switch(&mut self, node: Node<'a>) -> Checked<Statement> {
        let condition = self.part(node, "condition")?;
        let subject = self.expression(condition)?;
        let kind = if matches!(subject.1.scalar(), Some(Scalar::Char | Scalar::Int)) {
            Type::INT
        } else {
            Type::String
        };
        let subject = self.convert(condition, subject, kind)?;
        let (mut labels, mut default, mut body) = (Vec::new(), None, Vec::new());
        self.scope.is_in_switch = true;
        for group in parts(self.part(node, "body")?) {
            if group.kind() != "switch_block_statement_group" {
                return Err(self.refuse_kind(group));
            }
            for item in parts(group) {
                match (item.kind(), &parts(item)[..]) {
                    ("switch_label", []) => default = Some(body.len()),
                    ("switch_label", &[label]) => {
                        labels.push((self.expression_as(label, kind)?, body.len()))
                    }
                    _ => body.push(self.statement(item)?),
                }
            }
        }
        Ok(Statement::Switch {
            subject,
            labels,
            default: default.unwrap_or(body.len()),
            body,
        })
    }

    fn exception(&self, class: Node<'a>) -> Checked<&'static str> {
        let name = simple_name(self.text(class));
        exception_lineage(name)
            .next()
            .ok_or_else(|| self.refuse(class, format!("the exception {name}")))
    }

    fn attempt(&mut self, body: Node<'a>, clauses: &[Node<'a>]) -> Checked<Statement> {
        let (body, mut catches, mut finally) = (self.statement(body)?, Vec::new(), NOTHING);
        for clause in clauses {
            match parts(*clause)[..] {
                [block] => finally = self.statement(block)?,
                [parameter, block] => {
                    let classes = parts(parameter)
                        .into_iter()
                        .filter(|it| it.kind() == "catch_type")
                        .flat_map(parts);
                    let mut classes = classes
                        .map(|class| self.exception(class))
                        .collect::<Checked<Vec<_>>>()?;
                    classes.sort_unstable();
                    classes.dedup();
                    let handler = self.scoped(|this| {
                        let slot = this.declare(this.name(parameter), Type::Exception);
                        let caught =
                            Expression::Assign(slot, Expression::Constant(Value::Opaque).into());
                        Ok(Statement::Block(vec![
                            Statement::Evaluate(caught),
                            this.statement(block)?,
                        ]))
                    })?;
                    catches.push((classes, handler));
                }
                _ => return Err(self.refuse_kind(*clause)),
            }
        }
        Ok(Statement::Try {
            body: body.into(),
            catches,
            finally: finally.into(),
        })
    }
}
