//! Filter source: whole, as a method's body, and as an expression.
#![no_main]

use retrorocket_filter::{Budget, Filter};
use retrorocket_message::record::{Draft, Record};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut bytes = Vec::new();
    Draft::new("T", 0, "127.0.0.1:1".parse().unwrap(), b"body")
        .write("a\x0112\x02b\x01中\x02".as_bytes(), &mut bytes)
        .unwrap();
    let start = r#"class F { boolean show(String s) { return s == null; } boolean match(MessageExt m) {
        String a = m.getProperty("a"), b = m.getProperty("b"); int i = -3; long l = 7; double d = 0.5;"#;
    for source in [
        text.into(),
        format!("{start} {text} }} }}"),
        format!("{start} return show(\"\" + ({text})); }} }}"),
    ] {
        if let Ok(filter) = Filter::compile("F", source.as_bytes()) {
            _ = filter.matches(
                &Record::parse(&bytes).unwrap(),
                "g",
                &mut Budget {
                    steps: 10_000,
                    bytes: 1 << 20,
                },
            );
        }
    }
});
