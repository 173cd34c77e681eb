//! The static types of the subset, and Java's rules for converting between them.

use std::fmt;

/// Numbers are in the order in which they widen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scalar {
    Boolean,
    Char,
    Int,
    Long,
    Double,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Primitive(Scalar),
    Boxed(Scalar),
    String,
    Null,
    Void,
    /// Only a library method's parameter.
    Object,
    Body,
    Message,
    Context,
    Properties,
    Address,
    Exception,
    /// One without special rules for letters.
    Locale,
}

const NAMES: [(&str, Type); 23] = [
    ("boolean", Type::BOOLEAN),
    ("char", Type::CHAR),
    ("int", Type::INT),
    ("long", Type::LONG),
    ("double", Type::DOUBLE),
    ("Boolean", Type::Boxed(Scalar::Boolean)),
    ("Character", Type::Boxed(Scalar::Char)),
    ("Integer", Type::Boxed(Scalar::Int)),
    ("Long", Type::Boxed(Scalar::Long)),
    ("Double", Type::Boxed(Scalar::Double)),
    ("String", Type::String),
    ("null", Type::Null),
    ("void", Type::Void),
    ("Object", Type::Object),
    ("byte[]", Type::Body),
    ("MessageExt", Type::Message),
    ("Message", Type::Message),
    ("FilterContext", Type::Context),
    ("Map<String,String>", Type::Properties),
    ("SocketAddress", Type::Address),
    ("Locale", Type::Locale),
    ("Exception", Type::Exception),
    ("Throwable", Type::Exception),
];

/// Each with its superclass.
const EXCEPTIONS: [(&str, &str); 13] = [
    ("Throwable", ""),
    ("Exception", "Throwable"),
    ("RuntimeException", "Exception"),
    ("IOException", "Exception"),
    ("UnsupportedEncodingException", "IOException"),
    ("ArithmeticException", "RuntimeException"),
    ("NullPointerException", "RuntimeException"),
    ("IllegalStateException", "RuntimeException"),
    ("IllegalArgumentException", "RuntimeException"),
    ("NumberFormatException", "IllegalArgumentException"),
    ("IndexOutOfBoundsException", "RuntimeException"),
    (
        "StringIndexOutOfBoundsException",
        "IndexOutOfBoundsException",
    ),
    (
        "ArrayIndexOutOfBoundsException",
        "IndexOutOfBoundsException",
    ),
];

/// The class and its superclasses. Empty for one that is unknown.
pub(crate) fn exception_lineage(name: &str) -> impl Iterator<Item = &'static str> {
    let find = |name: &str| EXCEPTIONS.iter().find(|known| known.0 == name);
    std::iter::successors(find(name), move |known| find(known.1)).map(|known| known.0)
}

impl Type {
    pub(crate) const BOOLEAN: Self = Self::Primitive(Scalar::Boolean);
    pub(crate) const CHAR: Self = Self::Primitive(Scalar::Char);
    pub(crate) const INT: Self = Self::Primitive(Scalar::Int);
    pub(crate) const LONG: Self = Self::Primitive(Scalar::Long);
    pub(crate) const DOUBLE: Self = Self::Primitive(Scalar::Double);

    pub(crate) fn named(name: &str) -> Option<Self> {
        NAMES
            .iter()
            .find(|known| known.0 == name)
            .map(|known| known.1)
    }

    pub(crate) fn scalar(self) -> Option<Scalar> {
        if let Self::Primitive(scalar) | Self::Boxed(scalar) = self {
            Some(scalar)
        } else {
            None
        }
    }

    pub(crate) fn is_primitive(self) -> bool {
        matches!(self, Self::Primitive(_))
    }

    /// Its text and its `equals` are the same here as in Java.
    pub(crate) fn is_plain_value(self) -> bool {
        self.scalar().is_some() || matches!(self, Self::String | Self::Null)
    }

    /// The type that arithmetic on the two is done in.
    pub(crate) fn promoted(self, other: Self) -> Option<Scalar> {
        let (left, right) = (self.scalar()?, other.scalar()?);
        (left.min(right) > Scalar::Boolean).then_some(left.max(right).max(Scalar::Int))
    }

    pub(crate) fn converts_to(self, target: Self, may_box: bool) -> bool {
        let widens = |from: Scalar, to: Scalar| from == to || (Scalar::Boolean < from && from < to);
        match (self, target) {
            (Self::Void, _) => false,
            (Self::Primitive(from), Self::Primitive(to)) => widens(from, to),
            (Self::Boxed(from), Self::Primitive(to)) => may_box && widens(from, to),
            (Self::Primitive(from), Self::Boxed(to)) => may_box && from == to,
            (Self::Null, _) => !target.is_primitive(),
            (_, Self::Object) => self.is_plain_value() && (may_box || !self.is_primitive()),
            _ => self == target,
        }
    }
}

/// Java's choice among overloads: without boxing if any fits so, and then the most specific.
pub(crate) fn choose_overload<'a, T>(
    overloads: &'a [(Vec<Type>, T)],
    given: &[Type],
) -> Option<&'a (Vec<Type>, T)> {
    let fits = |given: &[Type], wanted: &[Type], may_box: bool| {
        given.len() == wanted.len()
            && given
                .iter()
                .zip(wanted)
                .all(|(from, to)| from.converts_to(*to, may_box))
    };
    [false, true].into_iter().find_map(|may_box| {
        let fitting = overloads
            .iter()
            .filter(|overload| fits(given, &overload.0, may_box));
        fitting.reduce(|best, next| {
            if fits(&next.0, &best.0, false) {
                next
            } else {
                best
            }
        })
    })
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(
            NAMES
                .iter()
                .find(|known| known.1 == *self)
                .map_or("", |known| known.0),
        )
    }
}
