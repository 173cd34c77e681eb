//! The compiler's state, and what every part of it needs: reading nodes, refusing them, looking up
//! members and converting between types.

use tree_sitter::Node;

use super::scope::Scope;
use super::typed::Typed;
use crate::error::Unsupported;
use crate::syntax::{self, children, simple_name};
use crate::tree::Expression;
use crate::types::{Boxing, Type};

const MAX_PARAMETERS: usize = 16;

pub(super) type Checked<T> = Result<T, Unsupported>;

pub(super) struct Compiler<'a> {
    pub(super) source: &'a str,
    pub(super) class_name: &'a str,
    /// The source's top-level classes, and all that the filter's class declares.
    pub(super) members: Vec<Member<'a>>,
    /// The methods and fields that are used. Each becomes the function with the same index.
    pub(super) reachable: Vec<Node<'a>>,
    pub(super) scope: Scope<'a>,
    pub(super) pattern_count: usize,
}

/// A class, a method or a field's declarator.
pub(super) struct Member<'a> {
    pub(super) name: &'a str,
    pub(super) node: Node<'a>,
}

pub(super) struct Parameter<'a> {
    pub(super) name: &'a str,
    pub(super) static_type: Type,
}

impl<'a> Compiler<'a> {
    pub(super) fn new(source: &'a str, class_name: &'a str) -> Self {
        Self {
            source,
            class_name,
            members: Vec::new(),
            reachable: Vec::new(),
            scope: Scope::new(Type::Void),
            pattern_count: 0,
        }
    }

    pub(super) fn text(&self, node: Node<'a>) -> &'a str {
        self.source.get(node.byte_range()).unwrap_or_default()
    }

    /// The name that a node declares or calls. It is empty if the node has none.
    pub(super) fn name(&self, node: Node<'a>) -> &'a str {
        node.child_by_field_name("name")
            .map_or("", |name| self.text(name))
    }

    /// The child that the grammar calls `role`. A node without one is refused.
    pub(super) fn child(&self, node: Node<'a>, role: &str) -> Checked<Node<'a>> {
        node.child_by_field_name(role)
            .ok_or_else(|| self.refuse_kind(node))
    }

    pub(super) fn refuse(&self, node: Node<'a>, construct: impl ToString) -> Unsupported {
        syntax::unsupported(node, self.source, construct)
    }

    /// Refuses a node under the name that the grammar has for it, such as "for statement".
    pub(super) fn refuse_kind(&self, node: Node<'a>) -> Unsupported {
        let kind = node.kind().replace('_', " ");
        let first_line = self.text(node).lines().next().unwrap_or("");
        self.refuse(node, format!("the {kind} `{first_line:.40}`"))
    }

    pub(super) fn methods_named(&self, name: &str) -> Vec<Node<'a>> {
        self.members_named(name, "method_declaration")
    }

    pub(super) fn fields_named(&self, name: &str) -> Vec<Node<'a>> {
        self.members_named(name, "variable_declarator")
    }

    fn members_named(&self, name: &str, kind: &str) -> Vec<Node<'a>> {
        self.members
            .iter()
            .filter(|member| member.name == name && member.node.kind() == kind)
            .map(|member| member.node)
            .collect()
    }

    /// Has a method or a field compiled, and returns the index of its function.
    pub(super) fn mark_reachable(&mut self, member: Node<'a>) -> usize {
        if let Some(index) = self.reachable.iter().position(|known| *known == member) {
            return index;
        }
        self.reachable.push(member);
        self.reachable.len() - 1
    }

    /// Calls the function that a method or a field compiles to.
    pub(super) fn call_member(
        &mut self,
        member: Node<'a>,
        arguments: Vec<Expression>,
    ) -> Checked<Typed> {
        let call = Expression::Call {
            function: self.mark_reachable(member),
            arguments,
        };
        Ok(Typed::new(call, self.declared_type(member)?))
    }

    /// The type that is written in a method, a parameter, a cast or a variable's declarator.
    pub(super) fn declared_type(&self, node: Node<'a>) -> Checked<Type> {
        // In `int a, b;` the declarators share the type of their declaration.
        let declaration = match node.parent() {
            Some(parent) if node.kind() == "variable_declarator" => parent,
            _ => node,
        };
        let type_node = self.child(declaration, "type")?;
        let mut name = simple_name(self.text(type_node)).to_owned();
        // In `byte body[]` the brackets follow the variable.
        if let Some(dimensions) = node.child_by_field_name("dimensions") {
            name.push_str(self.text(dimensions));
        }
        name.retain(|character| !character.is_whitespace());
        match Type::named(&name) {
            None | Some(Type::Object | Type::Null) => {
                Err(self.refuse(type_node, format!("the type {name}")))
            }
            Some(declared) => Ok(declared),
        }
    }

    pub(super) fn parameters(&self, method: Node<'a>) -> Checked<Vec<Parameter<'a>>> {
        let list = self.child(method, "parameters")?;
        if list.named_child_count() > MAX_PARAMETERS {
            return Err(self.refuse(list, format!("more than {MAX_PARAMETERS} parameters")));
        }
        let mut parameters = Vec::new();
        for node in children(list) {
            parameters.push(Parameter {
                name: self.name(node),
                static_type: self.declared_type(node)?,
            });
        }
        Ok(parameters)
    }

    pub(super) fn parameter_types(&self, method: Node<'a>) -> Checked<Vec<Type>> {
        let parameters = self.parameters(method)?;
        Ok(parameters
            .iter()
            .map(|parameter| parameter.static_type)
            .collect())
    }

    /// Converts a value as passing it to a method does. A refusal points at `node`.
    pub(super) fn convert(
        &self,
        node: Node<'a>,
        value: Typed,
        target: Type,
    ) -> Checked<Expression> {
        let given = value.static_type;
        if !given.converts_to(target, Boxing::Allowed) {
            return Err(self.refuse(node, format!("{given} where {target} is needed")));
        }
        match target {
            Type::Primitive(scalar) => Ok(value.cast(scalar)),
            _ => Ok(value.expression),
        }
    }

    /// Converts a value as a cast does, which may also narrow a number.
    pub(super) fn convert_by_cast(
        &self,
        node: Node<'a>,
        value: Typed,
        target: Type,
    ) -> Checked<Expression> {
        let are_numbers = value.static_type.promoted(target).is_some();
        match target {
            Type::Primitive(scalar) if are_numbers => Ok(value.cast(scalar)),
            _ => self.convert(node, value, target),
        }
    }
}
