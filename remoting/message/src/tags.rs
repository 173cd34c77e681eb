//! Java's string hash, and subscription expressions.

/// `String.hashCode` of UTF-8 text.
#[inline]
pub fn hash(text: &[u8]) -> i32 {
    continue_hash(0, text)
}

/// The hash of a longer string, given the hash of its start.
#[inline]
pub fn continue_hash(start: i32, text: &[u8]) -> i32 {
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    if text.is_ascii() {
        text.iter().map(|&byte| byte.into()).fold(start, step)
    } else {
        String::from_utf8_lossy(text)
            .encode_utf16()
            .fold(start, step)
    }
}

/// The tags of an expression such as `A || B`, or none if it matches everything.
pub fn split(expression: &str) -> Option<impl Iterator<Item = &str>> {
    if matches!(expression, "" | "*") {
        return None;
    }
    // Java trims every control character, not only blanks.
    let tags = expression
        .split("||")
        .map(|tag| tag.trim_matches(|character| character <= ' '));
    Some(tags.filter(|tag| !tag.is_empty()))
}

/// Which tag hashes a subscription takes. Consumers compare the tags themselves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum TagFilter {
    #[default]
    All,
    /// The hashes are sorted.
    Only(Vec<i32>),
}

impl TagFilter {
    /// Returns none for an expression of separators alone, which the original refuses too.
    pub fn parse(expression: &str) -> Option<Self> {
        let Some(tags) = split(expression) else {
            return Some(Self::All);
        };
        if expression.split("||").all(str::is_empty) {
            return None;
        }
        let mut hashes: Vec<i32> = tags.map(|tag| hash(tag.as_bytes())).collect();
        hashes.sort_unstable();
        Some(Self::Only(hashes))
    }

    #[inline]
    pub fn matches(&self, tag_hash: i64) -> bool {
        match self {
            Self::All => true,
            Self::Only(hashes) => hashes.binary_search(&(tag_hash as i32)).is_ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_are_javas() {
        for (text, expected) in [
            ("TagA", 2_598_919),
            ("order-created", -392_709_271),
            ("标签", 857_175),
            ("😀", 1_772_899),
            ("Aa", 2112),
            ("BB", 2112),
            ("polygenelubricants", i32::MIN),
        ] {
            assert_eq!(hash(text.as_bytes()), expected, "{text}");
        }
    }

    #[test]
    fn expressions_keep_javas_oddities() {
        let tags = |expression| split(expression).map(Vec::from_iter);
        assert_eq!(tags("*"), None);
        assert_eq!(tags(" * "), Some(vec!["*"]));
        assert_eq!(tags("A|B || C ||"), Some(vec!["A|B", "C"]));
        assert_eq!(tags("  "), Some(vec![]));
        assert_eq!(TagFilter::parse("||"), None);
    }
}
