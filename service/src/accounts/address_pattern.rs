//! The addresses of a white list, as Apache writes them, or as networks like `10.0.0.0/8`.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

/// A blank pattern has no alternative, and so matches nobody.
#[derive(Clone, Debug, Default)]
pub(super) struct AddressPattern(Vec<Alternative>);

#[derive(Clone, Debug)]
enum Alternative {
    Anyone,
    Network(IpNet),
    /// Unlike in Apache, every part counts, also one after a wildcard.
    V4(Vec<RangeInclusive<u16>>),
    V6(Vec<RangeInclusive<u16>>),
}

impl AddressPattern {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut alternatives = Vec::new();
        for item in items_of(text.trim()) {
            alternatives.push(parse_alternative(item.trim()).ok_or_else(|| {
                format!(
                    "{text:?} is not an address pattern like 10.1.2.3, 10.1.*.*, 10.1.2.5-9, \
                     10.1.2.{{1,7}} or 10.0.0.0/8"
                )
            })?);
        }
        Ok(Self(alternatives))
    }

    #[inline]
    pub(super) fn matches(&self, address: IpAddr) -> bool {
        let are_within = |ranges: &[RangeInclusive<u16>], parts: &[u16]| {
            let mut pairs = ranges.iter().zip(parts);
            pairs.all(|(range, part)| range.contains(part))
        };
        self.0
            .iter()
            .any(|alternative| match (alternative, address) {
                (Alternative::Anyone, _) => true,
                (Alternative::Network(network), _) => network.contains(&address),
                (Alternative::V4(ranges), IpAddr::V4(v4)) => {
                    are_within(ranges, &v4.octets().map(u16::from))
                }
                (Alternative::V6(ranges), IpAddr::V6(v6)) => are_within(ranges, &v6.segments()),
                _ => false,
            })
    }
}

/// Writes out `10.1.2.{1,7}` and `10.1.2.1,10.1.2.7` alike.
fn items_of(text: &str) -> Vec<String> {
    let braced = text.strip_suffix('}').and_then(|rest| rest.split_once('{'));
    let (start, list) = braced.unwrap_or(("", text));
    let ends = list.split(',').filter(|_| !text.is_empty());
    ends.map(|end| format!("{start}{}", end.trim())).collect()
}

fn parse_alternative(text: &str) -> Option<Alternative> {
    if matches!(text, "*" | "*.*.*.*" | "*:*:*:*:*:*:*:*") {
        return Some(Alternative::Anyone);
    }
    if let Ok(address) = text.parse::<IpAddr>() {
        return Some(Alternative::Network(address.to_canonical().into()));
    }
    if text.contains('/') {
        return text.parse().ok().map(Alternative::Network);
    }
    if !text.contains(':') {
        let ranges = parse_parts(text.split('.'), 10, u8::MAX.into())?;
        return (ranges.len() == 4).then_some(Alternative::V4(ranges));
    }
    let groups = |text: &str| {
        let parts = text.split(':').filter(|_| !text.is_empty());
        parse_parts(parts, 16, u16::MAX)
    };
    let ranges = match text.split_once("::") {
        Some((start, end)) => {
            let (start, end) = (groups(start)?, groups(end)?);
            let zeros = vec![0..=0; 8_usize.checked_sub(start.len() + end.len())?];
            [start, zeros, end].concat()
        }
        None => groups(text)?,
    };
    (ranges.len() == 8).then_some(Alternative::V6(ranges))
}

fn parse_parts<'a>(
    parts: impl Iterator<Item = &'a str>,
    radix: u32,
    max: u16,
) -> Option<Vec<RangeInclusive<u16>>> {
    let number = |text| u16::from_str_radix(text, radix).ok().filter(|n| *n <= max);
    let range = |part: &'a str| {
        if part == "*" {
            return Some(0..=max);
        }
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(number(first)?..=number(last)?).filter(|range| !range.is_empty())
    };
    parts.map(range).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_its_addresses_and_no_others() {
        for (pattern, inside, outside) in [
            ("10.1.2.1,10.1.2.7", "10.1.2.7", "10.1.2.2"),
            ("10.1.2.{1,7}", "10.1.2.7", "10.1.2.2"),
            ("10.1.*.*", "10.1.9.9", "10.2.9.9"),
            ("10.1.2.5-9", "10.1.2.9", "10.1.2.10"),
            ("10.1-3.*.*", "10.3.0.1", "10.4.0.1"),
            ("10.1.*.5", "10.1.2.5", "10.1.2.3"),
            ("10.0.0.0/8", "10.200.0.1", "11.0.0.1"),
            ("fe80::1:*", "fe80::1:abcd", "fe80::2:1"),
            ("10.*.*.*", "10.0.0.0", "a::1"),
        ] {
            let parsed = AddressPattern::parse(pattern).unwrap();
            assert!(parsed.matches(inside.parse().unwrap()), "{pattern}");
            assert!(!parsed.matches(outside.parse().unwrap()), "{pattern}");
        }
    }

    #[test]
    fn a_star_matches_everyone_and_a_blank_nobody() {
        let address = "::1".parse().unwrap();
        assert!(AddressPattern::parse("*").unwrap().matches(address));
        assert!(!AddressPattern::parse(" ").unwrap().matches(address));
    }

    #[test]
    fn what_is_no_pattern_is_refused() {
        for text in ["localhost", "10.*", "10.1.2.256", "10.1.2.9-5", "1.2.3.4,"] {
            assert!(AddressPattern::parse(text).is_err(), "{text}");
        }
    }
}
