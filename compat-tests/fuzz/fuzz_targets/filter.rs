//! Filter source: whole, as a method's body, and as an expression.
#![no_main]

use retrorocket_filter::{Budget, Filter};
use retrorocket_message::UnixMillis;
use retrorocket_message::record::{Draft, Record};

/// A class up to the middle of its `match` method, with a variable of each type in scope.
const START: &str = r#"class F {
    boolean show(String s) { return s == null; }
    boolean match(MessageExt m) {
        String a = m.getProperty("a"), b = m.getProperty("b");
        int i = -3; long l = 7; double d = 0.5;"#;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut bytes = Vec::new();
    let draft = Draft::new(
        "T",
        "127.0.0.1:1".parse().unwrap(),
        UnixMillis::ZERO,
        b"body",
    );
    draft
        .write("a\x0112\x02b\x01中\x02".as_bytes(), &mut bytes)
        .unwrap();
    let record = Record::parse(&bytes).unwrap();

    let as_body = format!("{START} {text} }} }}");
    let as_expression = format!("{START} return show(\"\" + ({text})); }} }}");
    for source in [text, &as_body, &as_expression] {
        if let Ok(filter) = Filter::compile("F", source.as_bytes()) {
            let mut budget = Budget {
                steps: 10_000,
                bytes: 1 << 20,
            };
            _ = filter.matches(&record, "g", &mut budget);
        }
    }
});
