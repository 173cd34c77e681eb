//! Members: of the filter's own class, and of the library.

use tree_sitter::Node;

use super::expressions::constant;
use super::{Checked, Compiler, Typed, simple_name};
use crate::library;
use crate::syntax::parts;
use crate::tree::Expression;
use crate::types::{Type, choose_overload};
use crate::value::{Value, null_pointer};

const MAX_OVERLOADS: usize = 8;

fn assigns(node: Node<'_>) -> bool {
    matches!(node.kind(), "assignment_expression" | "update_expression")
        || parts(node).into_iter().any(assigns)
}

impl<'a> Compiler<'a> {
    /// The class that a dotted name stands for, unless it starts with a variable.
    fn class_of(&self, node: Node<'a>) -> Option<&'a str> {
        let first = std::iter::successors(Some(node), |it| {
            it.child_by_field_name("object")
                .filter(|_| it.kind() == "field_access")
        })
        .last()?;
        let (name, last) = (self.text(first), simple_name(self.text(node)));
        let is_variable = self.local(name).is_some()
            || !self.members_named(name, "variable_declarator").is_empty();
        let is_constant = node
            .child_by_field_name("object")
            .is_some_and(|it| simple_name(self.text(it)).starts_with(char::is_uppercase));
        match node.kind() {
            "this" => Some(self.class_name),
            _ => (first.kind() == "identifier" && !is_variable && !is_constant).then_some(last),
        }
    }

    pub(super) fn field_access(&mut self, node: Node<'a>) -> Checked<Typed> {
        let (object, name) = (
            self.part(node, "object")?,
            self.text(self.part(node, "field")?),
        );
        let found = match self.class_of(object) {
            Some(class) if class == self.class_name => self.field(name)?,
            Some(class) => library::constant(class, name).map(constant),
            None if name == "length" => Some((
                Expression::Native(
                    library::body_length,
                    vec![self.expression_as(object, Type::Body)?],
                ),
                Type::INT,
            )),
            None => None,
        };
        found.ok_or_else(|| self.refuse(node, format!("the field {}", self.text(node))))
    }

    fn arguments(&mut self, call: Node<'a>) -> Checked<Vec<Typed>> {
        parts(self.part(call, "arguments")?)
            .into_iter()
            .map(|argument| self.expression(argument))
            .collect()
    }

    /// Arguments that are evaluated, since that can throw, and only shown.
    pub(super) fn printed(&mut self, call: Node<'a>) -> Checked<Vec<Expression>> {
        let was_printing = std::mem::replace(&mut self.scope.is_printing, true);
        let arguments = self.arguments(call)?;
        self.scope.is_printing = was_printing;
        Ok(arguments.into_iter().map(|argument| argument.0).collect())
    }

    /// Picks an overload, and converts the arguments for it.
    fn bind<T: Copy>(
        &self,
        call: Node<'a>,
        name: &str,
        overloads: &[(Vec<Type>, T)],
        arguments: Vec<Typed>,
    ) -> Checked<(T, Vec<Expression>)> {
        let given: Vec<Type> = arguments.iter().map(|argument| argument.1).collect();
        let Some((parameters, chosen)) = choose_overload(overloads, &given) else {
            let given: Vec<String> = given.iter().map(Type::to_string).collect();
            return Err(self.refuse(
                call.child_by_field_name("name").unwrap_or(call),
                format!("the call {name}({})", given.join(", ")),
            ));
        };
        let converted = arguments
            .into_iter()
            .zip(parameters)
            .map(|(argument, to)| self.convert(call, argument, *to));
        Ok((*chosen, converted.collect::<Checked<_>>()?))
    }

    pub(super) fn invocation(&mut self, call: Node<'a>) -> Checked<Typed> {
        let (name, Some(object)) = (self.name(call), call.child_by_field_name("object")) else {
            return self.own_call(call);
        };
        if matches!(
            (self.text(object), name),
            ("System.out" | "System.err", "print" | "println" | "printf")
        ) {
            // What only feeds the output may lie outside the subset, unless it assigns.
            let (reached, was_printing) = (self.reached.len(), self.scope.is_printing);
            let shown = self.printed(call).or_else(|refusal| {
                self.reached.truncate(reached);
                self.scope.is_printing = was_printing;
                if assigns(call) {
                    Err(refusal)
                } else {
                    Ok(Vec::new())
                }
            });
            return Ok((
                Expression::Native(|_, _| Ok(Value::Null), shown?),
                Type::Void,
            ));
        }
        match self.class_of(object) {
            Some(class) if class == self.class_name => self.own_call(call),
            Some(class) => self.library_call(call, class, name, None),
            None => {
                let (receiver, kind) = self.expression(object)?;
                if self.scope.is_printing
                    && !kind.is_plain_value()
                    && matches!(name, "toString" | "getMessage")
                {
                    return Ok(constant(("...".into(), Type::String)));
                }
                let present = |_: &mut crate::interpreter::Machine<'_>, it: &[Value]| {
                    if it[0].is_null() {
                        Err(null_pointer())
                    } else {
                        Ok(it[0].clone())
                    }
                };
                self.library_call(
                    call,
                    &kind.to_string(),
                    name,
                    Some(Expression::Native(present, vec![receiver])),
                )
            }
        }
    }

    fn library_call(
        &mut self,
        call: Node<'a>,
        class: &str,
        name: &str,
        receiver: Option<Expression>,
    ) -> Checked<Typed> {
        let is_lang_2 = name == "isNumeric" && self.source.contains("commons.lang.StringUtils");
        if is_lang_2
            || self
                .members
                .iter()
                .any(|(known, node)| *known == class && node.kind().ends_with("_declaration"))
        {
            return Err(self.refuse(
                call,
                format!("a {class}.{name} that differs from the built-in one"),
            ));
        }
        let arguments = self.arguments(call)?;
        let overloads = library::overloads(
            class,
            if receiver.is_some() { '#' } else { '.' },
            name,
            arguments.len(),
        );
        let ((result, native), arguments) =
            self.bind(call, &format!("{class}.{name}"), &overloads, arguments)?;
        Ok((
            Expression::Native(native, receiver.into_iter().chain(arguments).collect()),
            result,
        ))
    }

    fn own_call(&mut self, call: Node<'a>) -> Checked<Typed> {
        let (name, arguments) = (self.name(call), self.arguments(call)?);
        let overload = |method: Node<'a>| {
            Ok((
                self.parameters(method)?
                    .into_iter()
                    .map(|it| it.1)
                    .collect(),
                method,
            ))
        };
        let methods = self.members_named(name, "method_declaration");
        if methods.len() > MAX_OVERLOADS {
            return Err(self.refuse(
                call,
                format!("more than {MAX_OVERLOADS} methods named {name}"),
            ));
        }
        let overloads = methods
            .into_iter()
            .map(overload)
            .collect::<Checked<Vec<_>>>()?;
        let (method, arguments) = self.bind(call, name, &overloads, arguments)?;
        Ok((
            Expression::Call(self.reach(method), arguments),
            self.declared_type(method)?,
        ))
    }

    pub(super) fn creation(&mut self, node: Node<'a>) -> Checked<Typed> {
        let class = simple_name(self.text(self.part(node, "type")?));
        let (body, charset) = match (class, &parts(self.part(node, "arguments")?)[..]) {
            ("String", &[body]) => (body, "UTF-8".into()),
            ("String", &[body, charset]) => (body, self.charset_name(charset)?),
            _ => return self.library_call(node, class, "new", None),
        };
        let decode = library::charset(&charset)
            .ok_or_else(|| self.refuse(node, format!("the charset {charset}")))?;
        Ok((
            Expression::Native(decode, vec![self.expression_as(body, Type::Body)?]),
            Type::String,
        ))
    }

    /// It must be written out, so that it can be checked now.
    fn charset_name(&self, node: Node<'a>) -> Checked<String> {
        let field = self
            .members_named(self.text(node), "variable_declarator")
            .pop()
            .filter(|_| self.local(self.text(node)).is_none());
        let text = self.text(
            field
                .and_then(|field| field.child_by_field_name("value"))
                .unwrap_or(node),
        );
        let quoted = text
            .strip_prefix("Charset.forName(")
            .and_then(|rest| rest.strip_suffix(')'))
            .unwrap_or(text);
        let name = match text {
            "RemotingHelper.DEFAULT_CHARSET"
            | "MixAll.DEFAULT_CHARSET"
            | "Charset.defaultCharset()" => Some("UTF-8"),
            _ if text.contains("Charsets.") => Some(simple_name(text)),
            _ => quoted
                .strip_prefix('"')
                .and_then(|rest| rest.strip_suffix('"')),
        };
        name.map(String::from)
            .ok_or_else(|| self.refuse(node, "a charset that is not written out"))
    }
}
