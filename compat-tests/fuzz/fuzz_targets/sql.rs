//! SQL92 expressions: a refusal points into the text, and what is accepted can judge a message.
#![no_main]

use retrorocket_filter::sql::SqlFilter;

libfuzzer_sys::fuzz_target!(|text: &str| {
    match SqlFilter::compile(text) {
        Ok(filter) => _ = filter.matches("a\x0112\x02b\x01中\x02c\x01-2.5e3\x02".as_bytes()),
        Err(bad) => assert!((1..=text.chars().count() + 1).contains(&bad.position)),
    }
});
