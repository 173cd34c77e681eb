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
    let tags = expression
        .split("||")
        .map(|tag| tag.trim_matches(|c| c <= ' '))
        .filter(|tag| !tag.is_empty());
    (!matches!(expression, "" | "*")).then_some(tags)
}

/// Which tag hashes a subscription takes. Consumers compare the tags themselves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TagFilter(Option<Vec<i32>>);

impl TagFilter {
    /// None for an expression of separators alone, which the original refuses too.
    pub fn parse(expression: &str) -> Option<Self> {
        if !expression.is_empty() && expression.split("||").all(str::is_empty) {
            return None;
        }
        Some(Self(split(expression).map(|tags| {
            let mut hashes: Vec<i32> = tags.map(|tag| hash(tag.as_bytes())).collect();
            hashes.sort_unstable();
            hashes
        })))
    }

    pub fn takes_all(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub fn matches(&self, tag_hash: i64) -> bool {
        self.0
            .as_ref()
            .is_none_or(|hashes| hashes.binary_search(&(tag_hash as i32)).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_are_javas() {
        let hashes = [
            "TagA",
            "order-created",
            "标签",
            "😀",
            "Aa",
            "BB",
            "polygenelubricants",
        ]
        .map(|t| hash(t.as_bytes()));
        assert_eq!(
            hashes,
            [2598919, -392709271, 857175, 1772899, 2112, 2112, i32::MIN]
        );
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
