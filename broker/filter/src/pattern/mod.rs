//! Java's regular expressions, as far as they can be matched in linear time.

mod translate;

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use quick_cache::sync::Cache;
use regex::{Regex, RegexBuilder};

pub(crate) use self::translate::Extent;
use self::translate::{Translation, translate};
use crate::budget::Budget;
use crate::error::Fault;

const MAX_COMPILED_BYTES: usize = 128 << 10;
/// A search notes every group's place for every state. So for each this many groups, a pattern counts
/// once more against its size and the budget.
const GROUPS_PER_COST: usize = 4;
/// What each thread may remember of a pattern's states.
const MAX_STATE_BYTES: usize = 64 << 10;
/// All filters share this many compiled patterns, which bounds their memory.
const CACHED_PATTERNS: usize = 128;
/// This is more than a pull may spend on an async worker, so no pattern is compiled there.
const COMPILATION_COST_BYTES: usize = 1 << 20;
/// Reading one byte for this many positions of a pattern costs one byte of the budget.
const POSITIONS_PER_COST: usize = 4;
/// Some searches may read to the text's end even if they find an early match. That is rare, so each
/// further search in one text is charged this fraction of the rest.
const REREAD_DIVISOR: usize = 8;

/// Where each of Java's groups has matched. The first is the whole match.
pub(crate) type Groups = Vec<Option<Range<usize>>>;

#[derive(Debug)]
pub(crate) struct Pattern {
    regex: Regex,
    translation: Translation,
}

impl Pattern {
    /// An error says what is outside the subset.
    pub(crate) fn compile(java: &str, extent: Extent) -> Result<Self, String> {
        let refuse = |cause: &str| format!("the regular expression `{java:.40}`, for {cause}");
        let translation = translate(java, extent).map_err(refuse)?;
        let regex = RegexBuilder::new(&translation.text)
            .size_limit(MAX_COMPILED_BYTES / group_factor(&translation))
            .dfa_size_limit(MAX_STATE_BYTES)
            .build()
            .map_err(|error| match error {
                regex::Error::CompiledTooBig(_) => refuse("its size"),
                _ => refuse("its syntax"),
            })?;
        Ok(Self { regex, translation })
    }

    pub(crate) fn cached(
        java: &[u16],
        extent: Extent,
        budget: &mut Budget,
    ) -> Result<Arc<Self>, Fault> {
        type Key = (String, Extent);
        static CACHE: LazyLock<Cache<Key, Arc<Pattern>>> =
            LazyLock::new(|| Cache::new(CACHED_PATTERNS));
        let key = (String::from_utf16_lossy(java), extent);
        if let Some(pattern) = CACHE.get(&key) {
            return Ok(pattern);
        }
        budget.spend_bytes(COMPILATION_COST_BYTES)?;
        let pattern = Self::compile(&key.0, extent)
            .map_err(|construct| Fault::Impossible(format!("it cannot use {construct}")))?;
        let pattern = Arc::new(pattern);
        CACHE.insert(key, pattern.clone());
        Ok(pattern)
    }

    /// The first match that starts at the byte `from` or later.
    pub(crate) fn find(
        &self,
        text: &str,
        from: usize,
        budget: &mut Budget,
    ) -> Result<Option<Groups>, Fault> {
        let Some(rest) = text.len().checked_sub(from) else {
            return Ok(None);
        };
        let charged_bytes = match from {
            0 => rest,
            _ if self.translation.may_reread() => rest / REREAD_DIVISOR,
            _ => 0,
        };
        budget.spend_step()?;
        let weight = self.translation.positions.div_ceil(POSITIONS_PER_COST);
        let weight = weight.saturating_mul(group_factor(&self.translation));
        budget.spend_bytes(charged_bytes.saturating_mul(weight))?;

        let Some(captures) = self.regex.captures_at(text, from) else {
            return Ok(None);
        };
        let line_ends = self.translation.final_line_ends.iter();
        let line_end = line_ends.filter_map(|&group| captures.get(group)).next();
        let limit = line_end.map_or(text.len(), |found| found.start());
        let range_of = |&group: &usize| {
            let found = captures.get(group)?;
            Some(found.start().min(limit)..found.end().min(limit))
        };
        Ok(Some(self.translation.groups.iter().map(range_of).collect()))
    }
}

fn group_factor(translation: &Translation) -> usize {
    translation.group_count().div_ceil(GROUPS_PER_COST)
}

/// Where Java searches on after this match. It moves on by one character after an empty one.
pub(crate) fn search_on_from(text: &str, found: &Range<usize>) -> usize {
    if !found.is_empty() {
        return found.end;
    }
    found.end + text[found.end..].chars().next().map_or(1, char::len_utf8)
}
