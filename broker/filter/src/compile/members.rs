//! The filter's class: listing its members, finding `match`, and making a function of a member.

use tree_sitter::Node;

use super::compiler::{Checked, Compiler, Member};
use super::scope::Scope;
use crate::syntax::children;
use crate::tree::{Function, Statement};
use crate::types::Type;

/// A method that could be the `match` of Java's filter interface.
struct MatchCandidate<'a> {
    method: Node<'a>,
    is_marked_override: bool,
    parameter_count: usize,
}

impl<'a> Compiler<'a> {
    /// Adds the source's classes to the members, and returns the filter's own.
    pub(super) fn list_top_level_classes(&mut self, root: Node<'a>) -> Checked<Node<'a>> {
        for node in children(root) {
            if node.kind() == "class_declaration" {
                self.add_member(node);
            }
        }
        let class_name = self.class_name;
        match self.members.iter().find(|class| class.name == class_name) {
            Some(class) => Ok(class.node),
            None => Err(self.refuse(root, format!("a source without the class {class_name}"))),
        }
    }

    pub(super) fn list_members(&mut self, class: Node<'a>) -> Checked<()> {
        if let Some(superclass) = class.child_by_field_name("superclass") {
            return Err(self.refuse_kind(superclass));
        }
        for member in children(self.child(class, "body")?) {
            match member.kind() {
                "field_declaration" => {
                    let mut cursor = member.walk();
                    for declarator in member.children_by_field_name("declarator", &mut cursor) {
                        self.add_member(declarator);
                    }
                }
                "constructor_declaration" if children(self.child(member, "body")?).is_empty() => {}
                // Code that runs when the filter is loaded could give a field another value.
                "constructor_declaration" | "static_initializer" | "block" => {
                    return Err(self.refuse_kind(member));
                }
                _ => self.add_member(member),
            }
        }
        Ok(())
    }

    fn add_member(&mut self, node: Node<'a>) {
        let name = self.name(node);
        self.members.push(Member { name, node });
    }

    /// Java's interface has had two signatures of `match`. If a class has both, the one marked
    /// `@Override` is taken, or else the older, which has no context.
    pub(super) fn find_match_method(&self, class: Node<'a>) -> Checked<Node<'a>> {
        let best = self
            .methods_named("match")
            .into_iter()
            .filter_map(|method| self.match_candidate(method))
            .min_by_key(|candidate| (!candidate.is_marked_override, candidate.parameter_count));
        match best {
            Some(candidate) => Ok(candidate.method),
            None => Err(self.refuse(class, "a class without `boolean match(MessageExt)`")),
        }
    }

    fn match_candidate(&self, method: Node<'a>) -> Option<MatchCandidate<'a>> {
        let types = self.parameter_types(method).ok()?;
        let takes_message = matches!(types[..], [Type::Message] | [Type::Message, Type::Context]);
        if !takes_message || self.declared_type(method) != Ok(Type::BOOLEAN) {
            return None;
        }
        let modifiers = method.child(0).map_or("", |node| self.text(node));
        Some(MatchCandidate {
            method,
            is_marked_override: modifiers.contains("@Override"),
            parameter_count: types.len(),
        })
    }

    pub(super) fn function(&mut self, member: Node<'a>) -> Checked<Function> {
        self.scope = Scope::new(self.declared_type(member)?);
        if member.kind() == "method_declaration" {
            self.method_function(member)
        } else {
            self.field_function(member)
        }
    }

    fn method_function(&mut self, method: Node<'a>) -> Checked<Function> {
        for parameter in self.parameters(method)? {
            self.scope.declare(parameter.name, parameter.static_type);
        }
        let body = self.statement(self.child(method, "body")?)?;
        Ok(Function {
            slot_count: self.scope.slot_count,
            body,
            frozen_clock_millis: None,
        })
    }

    /// A field never changes, so it becomes a function that gives its initial value.
    fn field_function(&mut self, declarator: Node<'a>) -> Checked<Function> {
        let Some(value) = declarator.child_by_field_name("value") else {
            return Err(self.refuse(declarator, "a field without a value"));
        };
        let value = self.expression_as(value, self.scope.return_type)?;
        Ok(Function {
            slot_count: self.scope.slot_count,
            body: Statement::Return(value),
            frozen_clock_millis: Some(retrorocket_message::UnixMillis::now().get()),
        })
    }
}
