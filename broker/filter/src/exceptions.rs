//! The exception classes that a filter can throw and catch.

struct Class {
    name: &'static str,
    superclass: Option<&'static str>,
}

const fn extends(name: &'static str, superclass: &'static str) -> Class {
    Class {
        name,
        superclass: Some(superclass),
    }
}

const CLASSES: &[Class] = &[
    Class {
        name: "Throwable",
        superclass: None,
    },
    extends("Exception", "Throwable"),
    extends("RuntimeException", "Exception"),
    extends("IOException", "Exception"),
    extends("UnsupportedEncodingException", "IOException"),
    extends("ArithmeticException", "RuntimeException"),
    extends("NullPointerException", "RuntimeException"),
    extends("IllegalStateException", "RuntimeException"),
    extends("IllegalArgumentException", "RuntimeException"),
    extends("NumberFormatException", "IllegalArgumentException"),
    extends("PatternSyntaxException", "IllegalArgumentException"),
    extends("IndexOutOfBoundsException", "RuntimeException"),
    extends(
        "StringIndexOutOfBoundsException",
        "IndexOutOfBoundsException",
    ),
    extends(
        "ArrayIndexOutOfBoundsException",
        "IndexOutOfBoundsException",
    ),
];

fn find(name: &str) -> Option<&'static Class> {
    CLASSES.iter().find(|class| class.name == name)
}

/// The same name with a static lifetime, if the class is one of the subset.
pub(crate) fn known_class(name: &str) -> Option<&'static str> {
    Some(find(name)?.name)
}

/// The names of a class and of all its superclasses. There are none for an unknown class.
pub(crate) fn class_and_superclasses(name: &str) -> Vec<&'static str> {
    let mut names = Vec::new();
    let mut next = find(name);
    while let Some(class) = next {
        names.push(class.name);
        next = class.superclass.and_then(find);
    }
    names
}
