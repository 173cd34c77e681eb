//! How library methods are declared, and how a call finds them.

use crate::environment::Native;
use crate::overload::Overload;
use crate::types::Type;

/// Declares a module's table of `METHODS`. Each row is `"signature" [arguments] => body`.
///
/// The signature is `ReturnType Class.name ParameterType...`. With `#` in place of the dot the
/// method is an instance method, whose first argument is the receiver. The class and the name may
/// each be several, joined by `|`. A last parameter that ends in `*` may repeat.
///
/// The arguments are a slice pattern. The body gives anything that converts to a `Value`, and may
/// use `?` and the environment, which the line before the rows names.
macro_rules! methods {
    ($environment:ident; $($signature:literal $arguments:pat => $body:expr,)*) => {
        pub(super) const METHODS: &[$crate::library::method::Row] = &[$(
            $crate::library::method::Row {
                signature: $signature,
                native: |$environment, arguments| {
                    // Most methods have no use for the environment.
                    _ = &$environment;
                    #[allow(irrefutable_let_patterns, reason = "a repeated parameter takes all")]
                    let $arguments = arguments else {
                        unreachable!("a call is checked against {}", $signature)
                    };
                    Ok($crate::value::Value::from($body))
                },
            },
        )*];
    };
}
pub(super) use methods;

/// One row of a [`methods!`] table.
pub(super) struct Row {
    pub(super) signature: &'static str,
    pub(super) native: Native,
}

/// What the compiler knows of a call before it chooses an overload.
pub(crate) struct Call<'a> {
    pub(crate) class: &'a str,
    pub(crate) name: &'a str,
    pub(crate) kind: CallKind,
    /// A receiver does not count.
    pub(crate) argument_count: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum CallKind {
    /// Constructors are static methods with the name `new`.
    Static,
    Instance,
}

#[derive(Clone, Copy)]
pub(crate) struct LibraryMethod {
    pub(crate) return_type: Type,
    pub(crate) native: Native,
}

impl Row {
    /// This row as an overload, if it has the call's class, name and kind.
    pub(super) fn overload_for(&self, call: &Call<'_>) -> Option<Overload<LibraryMethod>> {
        let separator = match call.kind {
            CallKind::Static => '.',
            CallKind::Instance => '#',
        };
        let mut words = self.signature.split(' ');
        let return_type = words.next()?;
        let (classes, names) = words.next()?.split_once(separator)?;
        if !is_listed(call.class, classes) || !is_listed(call.name, names) {
            return None;
        }

        let mut parameters: Vec<Type> = words
            .filter_map(|word| Type::named(word.trim_end_matches('*')))
            .collect();
        if self.signature.ends_with('*') && call.argument_count > parameters.len() {
            let repeated = *parameters.last()?;
            parameters.resize(call.argument_count, repeated);
        }
        let method = LibraryMethod {
            return_type: Type::named(return_type)?,
            native: self.native,
        };
        Some(Overload { parameters, method })
    }
}

fn is_listed(name: &str, alternatives: &str) -> bool {
    alternatives.split('|').any(|listed| listed == name)
}
