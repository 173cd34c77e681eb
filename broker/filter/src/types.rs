//! The static types of the subset, and Java's rules for converting between them.

use std::fmt;

/// The primitive types. The numeric ones are listed in the order in which they widen.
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
    /// Only a library method's parameter can have this type.
    Object,
    /// `byte[]`, which can only be the message's body.
    Body,
    /// `String[]`, which only `split` makes.
    Strings,
    Pattern,
    Matcher,
    Message,
    Context,
    Properties,
    Address,
    Exception,
    /// A locale that has no special rules for upper and lower case.
    Locale,
}

/// Whether a conversion may box or unbox.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Boxing {
    Forbidden,
    Allowed,
}

/// How each type is written in Java. A type with two names is shown by the first.
const NAMES: [(&str, Type); 26] = [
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
    ("String[]", Type::Strings),
    ("Pattern", Type::Pattern),
    ("Matcher", Type::Matcher),
    ("MessageExt", Type::Message),
    ("Message", Type::Message),
    ("FilterContext", Type::Context),
    ("Map<String,String>", Type::Properties),
    ("SocketAddress", Type::Address),
    ("Locale", Type::Locale),
    ("Exception", Type::Exception),
    ("Throwable", Type::Exception),
];

impl Scalar {
    pub(crate) fn is_numeric(self) -> bool {
        self != Self::Boolean
    }

    fn widens_to(self, target: Self) -> bool {
        self == target || (self.is_numeric() && self < target)
    }
}

impl Type {
    pub(crate) const BOOLEAN: Self = Self::Primitive(Scalar::Boolean);
    pub(crate) const CHAR: Self = Self::Primitive(Scalar::Char);
    pub(crate) const INT: Self = Self::Primitive(Scalar::Int);
    pub(crate) const LONG: Self = Self::Primitive(Scalar::Long);
    pub(crate) const DOUBLE: Self = Self::Primitive(Scalar::Double);

    pub(crate) fn named(name: &str) -> Option<Self> {
        let (_, found) = NAMES.iter().find(|(known, _)| *known == name)?;
        Some(*found)
    }

    /// The primitive type that this type is, or that it boxes.
    pub(crate) fn scalar(self) -> Option<Scalar> {
        match self {
            Self::Primitive(scalar) | Self::Boxed(scalar) => Some(scalar),
            _ => None,
        }
    }

    pub(crate) fn is_primitive(self) -> bool {
        matches!(self, Self::Primitive(_))
    }

    /// True for `boolean` and for `Boolean`.
    pub(crate) fn is_boolean(self) -> bool {
        self.scalar() == Some(Scalar::Boolean)
    }

    /// True if `toString` and `equals` give the same results for this type here as in Java.
    pub(crate) fn is_plain_value(self) -> bool {
        self.scalar().is_some() || matches!(self, Self::String | Self::Null)
    }

    /// Java's binary numeric promotion: the type that arithmetic on the two is done in.
    pub(crate) fn promoted(self, other: Self) -> Option<Scalar> {
        let left = self.scalar()?;
        let right = other.scalar()?;
        if !left.is_numeric() || !right.is_numeric() {
            return None;
        }
        Some(left.max(right).max(Scalar::Int))
    }

    /// True if a value of this type can be passed for `target` without a cast.
    pub(crate) fn converts_to(self, target: Self, boxing: Boxing) -> bool {
        let may_box = boxing == Boxing::Allowed;
        match (self, target) {
            (Self::Void, _) => false,
            (Self::Primitive(from), Self::Primitive(to)) => from.widens_to(to),
            (Self::Boxed(from), Self::Primitive(to)) => may_box && from.widens_to(to),
            (Self::Primitive(from), Self::Boxed(to)) => may_box && from == to,
            (Self::Null, _) => !target.is_primitive(),
            (_, Self::Object) => self.is_plain_value() && (may_box || !self.is_primitive()),
            _ => self == target,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMES.iter().find(|(_, known)| known == self) {
            Some((name, _)) => out.write_str(name),
            None => Ok(()),
        }
    }
}
