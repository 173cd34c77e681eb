//! Java's choice among methods of the same name.

use crate::types::{Boxing, Type};

/// One of the methods that a call could mean.
pub(crate) struct Overload<T> {
    pub(crate) parameters: Vec<Type>,
    pub(crate) method: T,
}

/// The overload that Java calls with these arguments. Boxing is considered only if no overload is
/// applicable without it.
pub(crate) fn choose<'a, T>(
    overloads: &'a [Overload<T>],
    arguments: &[Type],
) -> Option<&'a Overload<T>> {
    most_specific(overloads, arguments, Boxing::Forbidden)
        .or_else(|| most_specific(overloads, arguments, Boxing::Allowed))
}

fn most_specific<'a, T>(
    overloads: &'a [Overload<T>],
    arguments: &[Type],
    boxing: Boxing,
) -> Option<&'a Overload<T>> {
    let mut best: Option<&Overload<T>> = None;
    for overload in overloads {
        if !all_convert(arguments, &overload.parameters, boxing) {
            continue;
        }
        let is_more_specific = best.is_none_or(|best| {
            all_convert(&overload.parameters, &best.parameters, Boxing::Forbidden)
        });
        if is_more_specific {
            best = Some(overload);
        }
    }
    best
}

fn all_convert(arguments: &[Type], parameters: &[Type], boxing: Boxing) -> bool {
    arguments.len() == parameters.len()
        && std::iter::zip(arguments, parameters)
            .all(|(argument, parameter)| argument.converts_to(*parameter, boxing))
}
