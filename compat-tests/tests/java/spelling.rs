//! Writing JSON in the loose forms that the original reads as it reads the plain one.

use fastrand::Rng;
use serde_json::{Map, Value};

/// Each enum's names, in Java's order.
const ENUMS: [&[&str]; 5] = [
    &["JAVA"],
    &["CONSUME_ACTIVELY", "CONSUME_PASSIVELY"],
    &["BROADCASTING", "CLUSTERING"],
    &["SINGLE_TAG", "MULTI_TAG"],
    &START_POLICIES,
];
pub(crate) const START_POLICIES: [&str; 6] = [
    "CONSUME_FROM_LAST_OFFSET",
    "CONSUME_FROM_LAST_OFFSET_AND_FROM_MIN_WHEN_BOOT_FIRST",
    "CONSUME_FROM_MIN_OFFSET",
    "CONSUME_FROM_MAX_OFFSET",
    "CONSUME_FROM_FIRST_OFFSET",
    "CONSUME_FROM_TIMESTAMP",
];
const UNKNOWN_FIELDS: [&str; 4] = [
    r#""extra":1"#,
    r#""extra":null"#,
    r#""extra":[1,,"]",{}]"#,
    r#""extra":{1:2,{"a":1}:Set[3L]}"#,
];

/// Chooses each form at random.
pub(crate) struct Speller(pub(crate) Rng);

impl Speller {
    fn pick<const N: usize>(&mut self, forms: [String; N]) -> String {
        self.0.choice(forms).unwrap()
    }

    fn blank(&mut self) -> &'static str {
        let blanks = ["", "", " ", "\n\t", "\u{c}", "\u{8}"];
        self.0.choice(blanks).unwrap()
    }

    /// A header or a body.
    pub(crate) fn document(&mut self, value: &Value) -> String {
        let mark = self.0.choice(["", "", "\u{feff}"]).unwrap();
        format!("{mark}{}{}", self.value(value), self.blank())
    }

    fn value(&mut self, value: &Value) -> String {
        match value {
            Value::Null => self.pick(["null", "NULL"].map(String::from)),
            Value::Bool(truth) => {
                let digit = u8::from(*truth);
                let capitals = truth.to_string().to_uppercase();
                self.pick([
                    format!("{truth}"),
                    format!("{digit}"),
                    format!("{}", 2 - digit),
                    format!("\"{digit}\""),
                    format!("'{truth}'"),
                    format!("\"{capitals}\""),
                ])
            }
            Value::Number(number) => self.pick([
                format!("{number}"),
                format!("\"{number}\""),
                format!("{number}.0"),
                format!("{number}.75"),
                format!("{number}.5D"),
            ]),
            Value::String(text) => match ordinal_of(text) {
                Some(ordinal) if self.0.bool() => ordinal.to_string(),
                _ => self.string(text),
            },
            Value::Array(items) => {
                let items = items.iter().map(|item| self.value(item)).collect();
                format!("[{}]", self.list(items))
            }
            Value::Object(fields) => self.object(fields),
        }
    }

    fn string(&mut self, text: &str) -> String {
        let plain = Value::from(text).to_string();
        let escape = |unit| format!("\\u{unit:04x}");
        let escaped: String = text.encode_utf16().map(escape).collect();
        let single_quoted = format!("'{}'", &plain[1..plain.len() - 1]);
        self.pick([plain, single_quoted, format!("\"{escaped}\"")])
    }

    fn object(&mut self, fields: &Map<String, Value>) -> String {
        let mut entries = Vec::new();
        for (name, value) in fields {
            let value_text = match (name.as_str(), value) {
                ("extFields", Value::Object(map)) => self.map(map, Self::header_field),
                ("topicConfigTable", Value::Object(map)) => self.map(map, Self::value),
                _ => self.value(value),
            };
            let key = self.name(name);
            let mut entry = format!("{key}{}:{}{value_text}", self.blank(), self.blank());
            if value.is_number() && self.0.u8(..8) == 0 {
                entry = format!("{}:77,{entry}", self.name(name));
            }
            entries.push(entry);
        }
        entries.extend(self.0.choice(UNKNOWN_FIELDS).map(String::from));
        self.0.shuffle(&mut entries);
        format!("{{{}}}", self.list(entries))
    }

    fn name(&mut self, name: &str) -> String {
        let quoted = self.string(name);
        self.pick([
            quoted,
            name.into(),
            format!("\"{name}\""),
            format!("\"{}\"", name.to_uppercase()),
            format!("\"{}\"", name.to_lowercase()),
        ])
    }

    /// The case of a map's keys matters.
    fn map(&mut self, map: &Map<String, Value>, spell: fn(&mut Self, &Value) -> String) -> String {
        let mut entries = Vec::new();
        for (key, value) in map {
            let key = self.pick([format!("\"{key}\""), format!("'{key}'")]);
            entries.push(format!("{key}:{}", spell(self, value)));
        }
        format!("{{{}}}", self.list(entries))
    }

    /// The original makes text of a header's field, and then parses that strictly.
    fn header_field(&mut self, value: &Value) -> String {
        match value {
            Value::String(text) => self.string(text),
            Value::Bool(true) => self.pick(["true", "\"True\""].map(String::from)),
            Value::Bool(false) => self.pick(["false", "0", "\"1\"", "\"no\""].map(String::from)),
            Value::Number(number) => {
                let sign = if number.is_u64() { "+0" } else { "" };
                self.pick([
                    format!("{number}"),
                    format!("{number}L"),
                    format!("\"{sign}{number}\""),
                ])
            }
            other => other.to_string(),
        }
    }

    fn list(&mut self, items: Vec<String>) -> String {
        let separator = self.0.choice([",", ", ", ",,"]).unwrap();
        let has_final_comma = !items.is_empty() && self.0.bool();
        items.join(separator) + if has_final_comma { "," } else { "" }
    }
}

fn ordinal_of(name: &str) -> Option<usize> {
    let position = |names: &&[&str]| names.iter().position(|known| *known == name);
    ENUMS.iter().find_map(position)
}
