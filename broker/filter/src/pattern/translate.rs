//! Rewriting a Java pattern for the `regex` crate. What looks the same often means something else
//! there: `\d` and `(?i)` reach beyond ASCII, `.` and `$` know fewer line ends, and `a++` backtracks.

use std::fmt::Write;
use std::ops::RangeInclusive;
use std::str::Chars;

const MAX_PATTERN_BYTES: usize = 4 << 10;
const QUANTIFIERS: [char; 4] = ['+', '*', '?', '{'];
const LINE_END: &str = r"\n\r\x{85}\x{2028}\x{2029}";

/// How much of the text a match must cover.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Extent {
    Whole,
    Part,
}

#[derive(Debug, Default)]
pub(super) struct Translation {
    pub(super) text: String,
    /// The translation's number for each of Java's groups.
    pub(super) groups: Vec<usize>,
    /// Java's `$` also holds before a line end that ends the text. These groups take such a line
    /// end, which is then no part of the match.
    pub(super) final_line_ends: Vec<usize>,
    /// At most how many characters of the pattern a search follows at once.
    pub(super) positions: usize,
    /// A match may be of any length.
    is_unbounded: bool,
    /// The pattern has alternatives, or a group with a quantifier.
    has_branches: bool,
}

impl Translation {
    /// This counts the whole match too.
    pub(super) fn group_count(&self) -> usize {
        self.groups.len() + self.final_line_ends.len()
    }

    /// Whether search after search may read far beyond its match, as in `a.*b|a`. Without branches, a
    /// later match within that stretch would have lengthened the earlier one.
    pub(super) fn may_reread(&self) -> bool {
        self.is_unbounded && self.has_branches
    }
}

/// An error names what has no translation.
type Translated<T> = Result<T, &'static str>;

enum Item {
    Character(char),
    /// This is written as it would be inside brackets.
    Class(&'static str),
}

struct Translator<'a> {
    rest: Chars<'a>,
    extent: Extent,
    ignores_case: bool,
    dot_takes_all: bool,
    /// The count of positions at the start of each open group.
    open_groups: Vec<usize>,
    /// The same at the start of what a quantifier would repeat.
    last_start: usize,
    out: Translation,
}

pub(super) fn translate(java: &str, extent: Extent) -> Translated<Translation> {
    if java.len() > MAX_PATTERN_BYTES {
        return Err("its size");
    }
    let mut translator = Translator {
        rest: java.chars(),
        extent,
        ignores_case: false,
        dot_takes_all: false,
        open_groups: Vec::new(),
        last_start: 0,
        out: Translation {
            groups: vec![0],
            positions: 1,
            ..Translation::default()
        },
    };
    translator.read_flags();
    while let Some(next) = translator.rest.next() {
        translator.read(next)?;
    }
    let mut out = translator.out;
    if extent == Extent::Whole {
        out.text = format!(r"\A(?:{})\z", out.text);
    }
    Ok(out)
}

impl Translator<'_> {
    fn take(&mut self, prefix: &str) -> bool {
        let after = self.rest.as_str().strip_prefix(prefix);
        self.rest = after.map_or(self.rest.clone(), str::chars);
        after.is_some()
    }

    /// Takes the text up to `end`, and that too.
    fn take_until(&mut self, end: &str) -> Option<String> {
        let (before, after) = self.rest.as_str().split_once(end)?;
        self.rest = after.chars();
        Some(before.into())
    }

    fn read_flags(&mut self) {
        loop {
            let has_both = self.take("(?is)") || self.take("(?si)");
            let ignores_case = has_both || self.take("(?i)");
            let dot_takes_all = has_both || self.take("(?s)");
            if !ignores_case && !dot_takes_all {
                return;
            }
            self.ignores_case |= ignores_case;
            self.dot_takes_all |= dot_takes_all;
        }
    }

    fn read(&mut self, next: char) -> Translated<()> {
        match next {
            '(' => self.open_group()?,
            ')' => {
                self.last_start = self.open_groups.pop().ok_or("its syntax")?;
                self.out.text.push(')');
                self.out.has_branches |= self.rest.as_str().starts_with(QUANTIFIERS);
            }
            '|' => {
                self.out.has_branches = true;
                self.out.text.push(next);
            }
            '^' => self.out.text.push(next),
            '$' => self.write_end(),
            '*' | '+' | '?' | '{' => self.read_quantifier(next)?,
            '[' => self.read_class()?,
            '.' if self.dot_takes_all => self.write_position("(?s:.)"),
            '.' => self.write_position(&format!("[^{LINE_END}]")),
            '\\' => self.read_escape()?,
            _ => self.write_item(Item::Character(next)),
        }
        Ok(())
    }

    fn open_group(&mut self) -> Translated<()> {
        self.open_groups.push(self.out.positions);
        if self.take("?:") {
            self.out.text.push_str("(?:");
            return Ok(());
        }
        if self.take("?") {
            return Err(
                "a lookaround, a named or atomic group, or a flag other than a leading (?i) or (?s)",
            );
        }
        self.out.groups.push(self.out.group_count());
        self.out.text.push('(');
        Ok(())
    }

    fn write_end(&mut self) {
        if self.extent == Extent::Whole {
            return self.out.text.push_str(r"\z");
        }
        self.out.final_line_ends.push(self.out.group_count());
        self.write_position(&format!(r"(?:(\r\n|[{LINE_END}])?\z)"));
    }

    fn read_quantifier(&mut self, first: char) -> Translated<()> {
        self.out.text.push(first);
        self.out.is_unbounded |= matches!(first, '*' | '+');
        if first == '{' {
            let bounds = self.take_until("}").ok_or("its syntax")?;
            let counts = bounds.split(',').filter_map(|count| count.parse().ok());
            let copies: usize = counts.max().ok_or("its syntax")?;
            let repeated = self.out.positions - self.last_start;
            let added = repeated.saturating_mul(copies.saturating_sub(1));
            self.out.positions = self.out.positions.saturating_add(added);
            self.out.is_unbounded |= bounds.ends_with(',');
            _ = write!(self.out.text, "{bounds}}}");
        }
        if self.take("?") {
            self.out.text.push('?');
        }
        if self.rest.as_str().starts_with(QUANTIFIERS) {
            return Err("a possessive or doubled quantifier");
        }
        Ok(())
    }

    fn read_escape(&mut self) -> Translated<()> {
        for anchor in ["A", "z", "b", "B"] {
            if self.take(anchor) {
                _ = write!(self.out.text, r"\{anchor}");
                return Ok(());
            }
        }
        if !self.take("Q") {
            let item = self.escaped_item()?;
            self.write_item(item);
            return Ok(());
        }
        while !self.take(r"\E")
            && let Some(quoted) = self.rest.next()
        {
            self.write_item(Item::Character(quoted));
        }
        Ok(())
    }

    fn escaped_item(&mut self) -> Translated<Item> {
        Ok(match self.rest.next().ok_or("its syntax")? {
            'd' => Item::Class("0-9"),
            'D' => Item::Class("[^0-9]"),
            'w' => Item::Class("0-9A-Za-z_"),
            'W' => Item::Class("[^0-9A-Za-z_]"),
            's' => Item::Class(r"\t-\r "),
            'S' => Item::Class(r"[^\t-\r ]"),
            'p' => Item::Class(self.named_class()?),
            't' => Item::Character('\t'),
            'n' => Item::Character('\n'),
            'r' => Item::Character('\r'),
            'f' => Item::Character('\x0C'),
            'x' => Item::Character(self.hexadecimal(2)?),
            'u' => Item::Character(self.hexadecimal(4)?),
            '1'..='9' | 'k' => return Err("a back reference"),
            other if other.is_ascii_alphanumeric() => return Err("an escape that is not offered"),
            other => Item::Character(other),
        })
    }

    fn named_class(&mut self) -> Translated<&'static str> {
        Ok(match self.take_until("}").as_deref() {
            Some("{Alpha") => "A-Za-z",
            Some("{Digit") => "0-9",
            Some("{Alnum") => "0-9A-Za-z",
            Some("{XDigit") => "0-9A-Fa-f",
            Some("{Punct") => "[:punct:]",
            Some("{L") => r"\p{L}",
            Some("{IsHan") => r"\p{Han}",
            _ => return Err("a named class that is not offered"),
        })
    }

    fn hexadecimal(&mut self, digit_count: usize) -> Translated<char> {
        let digits: String = self.rest.by_ref().take(digit_count).collect();
        let number = u32::from_str_radix(&digits, 16).ok();
        number
            .and_then(char::from_u32)
            .ok_or("an escape that is not offered")
    }

    fn read_class(&mut self) -> Translated<()> {
        let opening = if self.take("^") { "[^" } else { "[" };
        let mut class = String::from(opening);
        // A bracket that comes first stands for itself.
        while class == opening || !self.take("]") {
            match self.class_item()? {
                Item::Class(members) => class.push_str(members),
                Item::Character(first) => {
                    let last = self.end_of_range()?.unwrap_or(first);
                    self.add_range(&mut class, first..=last);
                }
            }
        }
        class.push(']');
        self.write_position(&class);
        Ok(())
    }

    fn class_item(&mut self) -> Translated<Item> {
        if self.take("[") || self.take("&&") {
            return Err("a class within a class");
        }
        match self.rest.next().ok_or("its syntax")? {
            '\\' => self.escaped_item(),
            other => Ok(Item::Character(other)),
        }
    }

    fn end_of_range(&mut self) -> Translated<Option<char>> {
        if self.rest.as_str().starts_with("-]") || !self.take("-") {
            return Ok(None);
        }
        match self.class_item()? {
            Item::Character(last) => Ok(Some(last)),
            Item::Class(_) => Err("its syntax"),
        }
    }

    /// Java ignores the case of ASCII letters only.
    fn add_range(&self, class: &mut String, range: RangeInclusive<char>) {
        let first = u32::from(*range.start());
        let last = u32::from(*range.end());
        _ = write!(class, r"\x{{{first:X}}}-\x{{{last:X}}}");
        if !self.ignores_case {
            return;
        }
        for (upper, lower) in ('A'..='Z').zip('a'..='z') {
            if range.contains(&upper) || range.contains(&lower) {
                class.extend([upper, lower]);
            }
        }
    }

    fn write_item(&mut self, item: Item) {
        let mut class = String::from("[");
        match item {
            Item::Class(members) => class.push_str(members),
            Item::Character(character) => self.add_range(&mut class, character..=character),
        }
        class.push(']');
        self.write_position(&class);
    }

    fn write_position(&mut self, text: &str) {
        self.last_start = self.out.positions;
        self.out.positions = self.out.positions.saturating_add(1);
        self.out.text.push_str(text);
    }
}
