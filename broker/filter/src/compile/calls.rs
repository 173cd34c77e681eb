//! Uses of fields, methods and constructors: those of the filter's own class, and the library's.

use tree_sitter::Node;

use super::compiler::{Checked, Compiler};
use super::typed::Typed;
use crate::library::{self, Call, CallKind, intrinsics, patterns};
use crate::literal;
use crate::overload::{self, Overload};
use crate::pattern::{Extent, Pattern};
use crate::syntax::{children, simple_name};
use crate::tree::Expression;
use crate::types::Type;
use crate::value::{Constant, Value};

const MAX_OVERLOADS: usize = 8;
/// The budget for one message pays for compiling this many.
const MAX_PATTERNS: usize = 32;

/// The overload that a call means, and the arguments as converted for it.
struct ResolvedCall<T> {
    method: T,
    arguments: Vec<Expression>,
}

impl<'a> Compiler<'a> {
    /// The class that `node` names, as in `Math` or `java.lang.Math`. There is none if the node is
    /// a value, as in `message` or `Boolean.TRUE`.
    fn named_class(&self, node: Node<'a>) -> Option<&'a str> {
        if node.kind() == "this" {
            return Some(self.class_name);
        }
        let first = first_of_dotted_name(node);
        if first.kind() != "identifier" || self.is_variable(self.text(first)) {
            return None;
        }
        // Packages are in lower case, so a name that follows a capitalized one is a static field.
        if let Some(qualifier) = node.child_by_field_name("object")
            && simple_name(self.text(qualifier)).starts_with(char::is_uppercase)
        {
            return None;
        }
        Some(simple_name(self.text(node)))
    }

    fn is_variable(&self, name: &str) -> bool {
        self.scope.local(name).is_some() || !self.fields_named(name).is_empty()
    }

    pub(super) fn field_access(&mut self, node: Node<'a>) -> Checked<Typed> {
        let object = self.child(node, "object")?;
        let name = self.text(self.child(node, "field")?);
        match self.named_class(object) {
            Some(class) if class == self.class_name => {
                if let Some(&field) = self.fields_named(name).first() {
                    return self.call_member(field, Vec::new());
                }
            }
            Some(class) => {
                if let Some(constant) = library::constant(class, name) {
                    return Ok(constant.into());
                }
            }
            None if name == "length" => {
                let array = self.expression(object)?;
                let length = match array.static_type {
                    Type::Strings => {
                        Expression::call_native(patterns::length, vec![array.expression])
                    }
                    _ => {
                        let body = self.convert(object, array, Type::Body)?;
                        Expression::call_native(library::body::length, vec![body])
                    }
                };
                return Ok(Typed::new(length, Type::INT));
            }
            None => {}
        }
        Err(self.refuse(node, format!("the field {}", self.text(node))))
    }

    pub(super) fn invocation(&mut self, call: Node<'a>) -> Checked<Typed> {
        let Some(object) = call.child_by_field_name("object") else {
            return self.own_call(call);
        };
        let name = self.name(call);
        if matches!(self.text(object), "System.out" | "System.err")
            && matches!(name, "print" | "println" | "printf")
        {
            return self.print_call(call);
        }
        match self.named_class(object) {
            Some(class) if class == self.class_name => self.own_call(call),
            Some(class) => self.library_call(call, class, name, None),
            None => self.instance_call(call, object, name),
        }
    }

    /// Output goes nowhere, but its arguments are evaluated, since that can throw. Arguments that
    /// lie outside the subset are left out, unless they assign to something.
    fn print_call(&mut self, call: Node<'a>) -> Checked<Typed> {
        let reachable_before = self.reachable.len();
        let arguments = match self.diagnostic_arguments(call) {
            Ok(arguments) => arguments,
            Err(refusal) => {
                self.reachable.truncate(reachable_before);
                if contains_assignment(call) {
                    return Err(refusal);
                }
                Vec::new()
            }
        };
        Ok(Typed::new(
            Expression::call_native(intrinsics::discard, arguments),
            Type::Void,
        ))
    }

    fn instance_call(&mut self, call: Node<'a>, object: Node<'a>, name: &str) -> Checked<Typed> {
        let receiver = self.expression(object)?;
        // An object's description is not known here, and in a diagnostic it does not matter.
        if self.scope.is_in_diagnostic
            && !receiver.static_type.is_plain_value()
            && matches!(name, "toString" | "getMessage")
        {
            return Ok(Constant::new("...", Type::String).into());
        }
        let class = receiver.static_type.to_string();
        let receiver =
            Expression::call_native(intrinsics::check_receiver, vec![receiver.expression]);
        self.library_call(call, &class, name, Some(receiver))
    }

    fn library_call(
        &mut self,
        call: Node<'a>,
        class: &str,
        name: &str,
        receiver: Option<Expression>,
    ) -> Checked<Typed> {
        if self.means_another_method(class, name) {
            let construct = format!("a {class}.{name} that differs from the built-in one");
            return Err(self.refuse(call, construct));
        }
        if patterns::takes_pattern_first(class, name)
            && let Some(&regex) = children(self.child(call, "arguments")?).first()
        {
            self.check_pattern(regex)?;
        }
        let arguments = self.arguments(call)?;
        let kind = match receiver {
            Some(_) => CallKind::Instance,
            None => CallKind::Static,
        };
        let overloads = library::overloads(&Call {
            class,
            name,
            kind,
            argument_count: arguments.len(),
        });
        let ResolvedCall { method, arguments } =
            self.resolve(call, &format!("{class}.{name}"), &overloads, arguments)?;
        let arguments = receiver.into_iter().chain(arguments).collect();
        Ok(Typed::new(
            Expression::call_native(method.native, arguments),
            method.return_type,
        ))
    }

    /// A regular expression that is written out, in place or as a field's value, is refused now
    /// rather than at the first message.
    fn check_pattern(&mut self, argument: Node<'a>) -> Checked<()> {
        let written = self.field_value(self.text(argument)).unwrap_or(argument);
        let constant = literal::parse(written.kind(), self.text(written));
        let Some(Value::Text(regex)) = constant.map(|constant| constant.value) else {
            return Ok(());
        };
        self.pattern_count += 1;
        if self.pattern_count > MAX_PATTERNS {
            let construct = format!("more than {MAX_PATTERNS} regular expressions");
            return Err(self.refuse(argument, construct));
        }
        match Pattern::compile(&String::from_utf16_lossy(&regex), Extent::Part) {
            Ok(_) => Ok(()),
            Err(construct) => Err(self.refuse(written, construct)),
        }
    }

    /// True if in Java this source would call something other than the library's method.
    fn means_another_method(&self, class: &str, name: &str) -> bool {
        // The library follows Commons Lang 3. In version 2 an empty string counts as numeric.
        if name == "isNumeric" && self.source.contains("commons.lang.StringUtils") {
            return true;
        }
        self.members
            .iter()
            .any(|member| member.name == class && member.node.kind().ends_with("_declaration"))
    }

    fn own_call(&mut self, call: Node<'a>) -> Checked<Typed> {
        let name = self.name(call);
        let arguments = self.arguments(call)?;
        let methods = self.methods_named(name);
        if methods.len() > MAX_OVERLOADS {
            let construct = format!("more than {MAX_OVERLOADS} methods named {name}");
            return Err(self.refuse(call, construct));
        }
        let mut overloads = Vec::new();
        for method in methods {
            let parameters = self.parameter_types(method)?;
            overloads.push(Overload { parameters, method });
        }
        let resolved = self.resolve(call, name, &overloads, arguments)?;
        self.call_member(resolved.method, resolved.arguments)
    }

    fn arguments(&mut self, call: Node<'a>) -> Checked<Vec<Typed>> {
        let mut arguments = Vec::new();
        for argument in children(self.child(call, "arguments")?) {
            arguments.push(self.expression(argument)?);
        }
        Ok(arguments)
    }

    /// The arguments of a print or of an exception's constructor, which only people would read.
    pub(super) fn diagnostic_arguments(&mut self, call: Node<'a>) -> Checked<Vec<Expression>> {
        let was_in_diagnostic = self.scope.is_in_diagnostic;
        self.scope.is_in_diagnostic = true;
        let arguments = self.arguments(call);
        self.scope.is_in_diagnostic = was_in_diagnostic;
        Ok(arguments?
            .into_iter()
            .map(|argument| argument.expression)
            .collect())
    }

    /// Chooses an overload, and converts the arguments for it.
    fn resolve<T: Copy>(
        &self,
        call: Node<'a>,
        name: &str,
        overloads: &[Overload<T>],
        arguments: Vec<Typed>,
    ) -> Checked<ResolvedCall<T>> {
        let types: Vec<Type> = arguments
            .iter()
            .map(|argument| argument.static_type)
            .collect();
        let Some(chosen) = overload::choose(overloads, &types) else {
            let type_names: Vec<String> = types.iter().map(Type::to_string).collect();
            let construct = format!("the call {name}({})", type_names.join(", "));
            let name_node = call.child_by_field_name("name").unwrap_or(call);
            return Err(self.refuse(name_node, construct));
        };
        let mut converted = Vec::new();
        for (argument, parameter) in arguments.into_iter().zip(&chosen.parameters) {
            converted.push(self.convert(call, argument, *parameter)?);
        }
        Ok(ResolvedCall {
            method: chosen.method,
            arguments: converted,
        })
    }

    /// `new Class(arguments)`
    pub(super) fn creation(&mut self, node: Node<'a>) -> Checked<Typed> {
        let class = simple_name(self.text(self.child(node, "type")?));
        match (class, &children(self.child(node, "arguments")?)[..]) {
            ("String", &[array]) => self.string_from_bytes(node, array, "UTF-8"),
            ("String", &[array, charset]) => {
                self.string_from_bytes(node, array, self.charset_name(charset)?)
            }
            _ => self.library_call(node, class, "new", None),
        }
    }

    fn string_from_bytes(
        &mut self,
        node: Node<'a>,
        array: Node<'a>,
        charset: &str,
    ) -> Checked<Typed> {
        let Some(decode) = library::body::decoder(charset) else {
            return Err(self.refuse(node, format!("the charset {charset}")));
        };
        let array = self.expression_as(array, Type::Body)?;
        Ok(Typed::new(
            Expression::call_native(decode, vec![array]),
            Type::String,
        ))
    }

    /// A charset must be written out, in place or as a field's value, so that an unknown one is
    /// refused at compile time.
    fn charset_name(&self, node: Node<'a>) -> Checked<&'a str> {
        let written = self.field_value(self.text(node)).unwrap_or(node);
        parse_charset(self.text(written))
            .ok_or_else(|| self.refuse(node, "a charset that is not written out"))
    }

    /// The initial value of a field, unless a local hides the field.
    fn field_value(&self, name: &str) -> Option<Node<'a>> {
        if self.scope.local(name).is_some() {
            return None;
        }
        self.fields_named(name).pop()?.child_by_field_name("value")
    }
}

/// The `a` of `a.b.c`. Any other node is its own first part.
fn first_of_dotted_name(mut node: Node<'_>) -> Node<'_> {
    while node.kind() == "field_access"
        && let Some(object) = node.child_by_field_name("object")
    {
        node = object;
    }
    node
}

fn contains_assignment(node: Node<'_>) -> bool {
    matches!(node.kind(), "assignment_expression" | "update_expression")
        || children(node).into_iter().any(contains_assignment)
}

/// The charset's name, if the expression is one of the usual ways to write a charset.
fn parse_charset(expression: &str) -> Option<&str> {
    if matches!(
        expression,
        "RemotingHelper.DEFAULT_CHARSET" | "MixAll.DEFAULT_CHARSET" | "Charset.defaultCharset()"
    ) {
        return Some("UTF-8");
    }
    if expression.contains("Charsets.") {
        return Some(simple_name(expression));
    }
    let quoted = strip_around(expression, "Charset.forName(", ")").unwrap_or(expression);
    strip_around(quoted, "\"", "\"")
}

fn strip_around<'a>(text: &'a str, prefix: &str, suffix: &str) -> Option<&'a str> {
    text.strip_prefix(prefix)?.strip_suffix(suffix)
}
