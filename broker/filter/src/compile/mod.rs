//! Checking a class and turning it into functions. Only what `match` can reach is looked at.

mod calls;
mod expressions;
mod statements;

use tree_sitter::Node;

use crate::Unsupported;
use crate::syntax::{self, parts};
use crate::tree::{Expression, Function, Statement};
use crate::types::Type;

const MAX_PARAMETERS: usize = 16;

type Checked<T> = Result<T, Unsupported>;
type Typed = (Expression, Type);

struct Compiler<'a> {
    source: &'a str,
    class_name: &'a str,
    /// Classes, methods and field declarators, by name.
    members: Vec<(&'a str, Node<'a>)>,
    /// The members that are used, in the order of their functions.
    reached: Vec<Node<'a>>,
    scope: Scope<'a>,
}

/// The state within one function.
#[derive(Default)]
struct Scope<'a> {
    /// The locals that are visible, with their slots.
    locals: Vec<(&'a str, Type, usize)>,
    slots: usize,
    result: Option<Type>,
    is_in_switch: bool,
    /// The text being made is only shown to people, so it need not be Java's.
    is_printing: bool,
}

pub(crate) fn class<'a>(
    root: Node<'a>,
    source: &'a str,
    qualified_name: &'a str,
) -> Checked<Vec<Function>> {
    let class_name = simple_name(qualified_name);
    let mut compiler = Compiler {
        source,
        class_name,
        members: Vec::new(),
        reached: Vec::new(),
        scope: Scope::default(),
    };
    let is_named =
        |node: &Node<'a>| node.kind() == "class_declaration" && compiler.name(*node) == class_name;
    let class = parts(root).into_iter().find(is_named);
    let class = class
        .ok_or_else(|| compiler.refuse(root, format!("a source without the class {class_name}")))?;
    compiler.members = parts(root)
        .into_iter()
        .filter(|node| node.kind() == "class_declaration")
        .map(|node| (compiler.name(node), node))
        .collect();
    compiler.list_members(class)?;
    let entry = compiler.entry(class)?;
    compiler.reach(entry);
    let mut functions = Vec::new();
    while let Some(member) = compiler.reached.get(functions.len()).copied() {
        functions.push(compiler.function(member)?);
    }
    Ok(functions)
}

fn simple_name(qualified: &str) -> &str {
    qualified.rsplit('.').next().unwrap_or(qualified).trim()
}

impl<'a> Compiler<'a> {
    fn text(&self, node: Node<'a>) -> &'a str {
        self.source.get(node.byte_range()).unwrap_or_default()
    }

    fn name(&self, node: Node<'a>) -> &'a str {
        node.child_by_field_name("name")
            .map_or("", |name| self.text(name))
    }

    fn refuse(&self, node: Node<'a>, construct: impl ToString) -> Unsupported {
        syntax::unsupported(node, self.source, construct)
    }

    /// Names the construct as the grammar does, such as "for statement".
    fn refuse_kind(&self, node: Node<'a>) -> Unsupported {
        self.refuse(
            node,
            format!(
                "the {} `{:.40}`",
                node.kind().replace('_', " "),
                self.text(node).lines().next().unwrap_or("")
            ),
        )
    }

    fn part(&self, node: Node<'a>, field: &str) -> Checked<Node<'a>> {
        node.child_by_field_name(field)
            .ok_or_else(|| self.refuse_kind(node))
    }

    fn list_members(&mut self, class: Node<'a>) -> Checked<()> {
        if let Some(superclass) = class.child_by_field_name("superclass") {
            return Err(self.refuse_kind(superclass));
        }
        for member in parts(self.part(class, "body")?) {
            match member.kind() {
                "field_declaration" => {
                    for declarator in
                        member.children_by_field_name("declarator", &mut member.walk())
                    {
                        self.members.push((self.name(declarator), declarator));
                    }
                }
                "constructor_declaration" if parts(self.part(member, "body")?).is_empty() => {}
                // These could give a field another value.
                "constructor_declaration" | "static_initializer" | "block" => {
                    return Err(self.refuse_kind(member));
                }
                _ => self.members.push((self.name(member), member)),
            }
        }
        Ok(())
    }

    fn members_named(&self, name: &str, kind: &str) -> Vec<Node<'a>> {
        self.members
            .iter()
            .filter(|(known, node)| *known == name && node.kind() == kind)
            .map(|it| it.1)
            .collect()
    }

    /// Of two signatures, the one that is marked as the interface's, or else the older.
    fn entry(&self, class: Node<'a>) -> Checked<Node<'a>> {
        let rank = |method: Node<'a>| {
            let types: Vec<Type> = self
                .parameters(method)
                .ok()?
                .into_iter()
                .map(|parameter| parameter.1)
                .collect();
            let fits = matches!(types[..], [Type::Message] | [Type::Message, Type::Context]);
            let overrides = method
                .child(0)
                .is_some_and(|modifiers| self.text(modifiers).contains("@Override"));
            (fits && self.declared_type(method) == Ok(Type::BOOLEAN))
                .then_some(((!overrides, types.len()), method))
        };
        let best = self
            .members_named("match", "method_declaration")
            .into_iter()
            .filter_map(rank)
            .min_by_key(|it| it.0);
        best.map(|it| it.1)
            .ok_or_else(|| self.refuse(class, "a class without `boolean match(MessageExt)`"))
    }

    fn reach(&mut self, member: Node<'a>) -> usize {
        self.reached
            .iter()
            .position(|known| *known == member)
            .unwrap_or_else(|| {
                self.reached.push(member);
                self.reached.len() - 1
            })
    }

    /// Of a method, a parameter, a cast or a declarator.
    fn declared_type(&self, node: Node<'a>) -> Checked<Type> {
        let declaration = node
            .parent()
            .filter(|_| node.kind() == "variable_declarator")
            .unwrap_or(node);
        let written = self.part(declaration, "type")?;
        let dimensions = node
            .child_by_field_name("dimensions")
            .map_or("", |it| self.text(it));
        let name: String = simple_name(self.text(written))
            .chars()
            .chain(dimensions.chars())
            .filter(|it| !it.is_whitespace())
            .collect();
        let known = Type::named(&name).filter(|it| !matches!(it, Type::Object | Type::Null));
        known.ok_or_else(|| self.refuse(written, format!("the type {name}")))
    }

    fn parameters(&self, method: Node<'a>) -> Checked<Vec<(&'a str, Type)>> {
        let typed =
            |parameter: Node<'a>| Ok((self.name(parameter), self.declared_type(parameter)?));
        let list = self.part(method, "parameters")?;
        if list.named_child_count() > MAX_PARAMETERS {
            return Err(self.refuse(list, format!("more than {MAX_PARAMETERS} parameters")));
        }
        parts(list).into_iter().map(typed).collect()
    }

    /// A field never changes, so it is a function that gives its initial value.
    fn function(&mut self, member: Node<'a>) -> Checked<Function> {
        let result = self.declared_type(member)?;
        self.scope = Scope {
            result: Some(result),
            ..Scope::default()
        };
        let body = if member.kind() == "method_declaration" {
            self.parameters(member)?
                .into_iter()
                .for_each(|(name, kind)| _ = self.declare(name, kind));
            self.statement(self.part(member, "body")?)?
        } else {
            let value = member
                .child_by_field_name("value")
                .ok_or_else(|| self.refuse(member, "a field without a value"))?;
            Statement::Return(self.expression_as(value, result)?)
        };
        let clock = (member.kind() != "method_declaration").then(retrorocket_message::now_millis);
        Ok(Function {
            slots: self.scope.slots,
            body,
            clock,
        })
    }

    fn declare(&mut self, name: &'a str, kind: Type) -> usize {
        self.scope.locals.push((name, kind, self.scope.slots));
        self.scope.slots += 1;
        self.scope.slots - 1
    }

    fn local(&self, name: &str) -> Option<(usize, Type)> {
        self.scope
            .locals
            .iter()
            .rfind(|local| local.0 == name)
            .map(|local| (local.2, local.1))
    }

    fn field(&mut self, name: &str) -> Checked<Option<Typed>> {
        let Some(&field) = self.members_named(name, "variable_declarator").first() else {
            return Ok(None);
        };
        Ok(Some((
            Expression::Call(self.reach(field), Vec::new()),
            self.declared_type(field)?,
        )))
    }
}
