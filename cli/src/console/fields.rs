//! The fields of a request: the query of a GET, or the form of a POST.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use crate::time::Time;

pub(super) struct Fields {
    values: BTreeMap<String, String>,
}

impl Fields {
    pub(super) fn new(values: BTreeMap<String, String>) -> Self {
        Self { values }
    }

    /// The value without the blanks around it. A missing field reads as empty.
    pub(super) fn get(&self, name: &str) -> &str {
        self.get_untrimmed(name).trim()
    }

    pub(super) fn get_untrimmed(&self, name: &str) -> &str {
        self.values.get(name).map_or("", String::as_str)
    }

    /// Fails if the field is missing or blank.
    pub(super) fn require(&self, name: &str) -> Result<&str> {
        let value = self.get(name);
        ensure!(!value.is_empty(), "the {name} is missing");
        Ok(value)
    }

    /// The field `time`, if it is given. The field `zone` has the browser's minutes east of UTC.
    pub(super) fn time(&self) -> Result<Option<Time>> {
        let text = self.get("time");
        if text.is_empty() {
            return Ok(None);
        }
        let time = match self.get("zone").parse() {
            Ok(minutes_east) => Time::at_offset(text, minutes_east),
            Err(_) => text.parse().ok(),
        };
        time.with_context(|| format!("{text} is not a time since 1970"))
            .map(Some)
    }
}
