//! What is refused, and the bounds. `compat-tests` compares what is accepted with `javac`.

use retrorocket_filter::{Budget, Fault, Filter};
use retrorocket_message::compression;
use retrorocket_message::record::{Draft, Record};

fn compile(members: &str, body: &str) -> Result<Filter, String> {
    let source = format!(
        "class F implements MessageFilter {{ {members}\npublic boolean match(MessageExt m) {{\n{body} }} }}"
    );
    Filter::compile("a.F", source.as_bytes()).map_err(|refusal| refusal.to_string())
}

fn run(filter: &Filter, sys_flag: i32, body: &[u8]) -> Result<bool, Fault> {
    let mut bytes = Vec::new();
    Draft {
        sys_flag,
        ..Draft::new("T", 0, "127.0.0.1:1".parse().unwrap(), body)
    }
    .write(b"", &mut bytes)
    .unwrap();
    filter.matches(&Record::parse(&bytes).unwrap(), "g", &mut { Budget::FULL })
}

#[test]
fn refusals_name_line_column_and_construct() {
    for (members, body, expected) in [
        (
            "",
            "/* 中文 */ while (true) {}",
            "line 3, column 10: the while statement `while (true) {}`",
        ),
        (
            "",
            "return Runtime.getRuntime() == null;",
            "line 3, column 16: the call Runtime.getRuntime()",
        ),
        (
            "",
            "return new java.io.File(\"x\").exists();",
            "line 3, column 8: the call File.new(String)",
        ),
        (
            "",
            "return m.getClass() == null;",
            "line 3, column 10: the call MessageExt.getClass()",
        ),
        (
            "",
            "return m.getTags() == \"A\";",
            "line 3, column 20: == on two objects, which compares identity; use equals",
        ),
        (
            "int seen = 0;",
            "seen++; return true;",
            "line 3, column 1: an assignment to seen, which is not a local",
        ),
        (
            "static { }",
            "return true;",
            "line 1, column 36: the static initializer `static { }`",
        ),
        (
            "",
            "List<String> all;",
            "line 3, column 1: the type List<String>",
        ),
        (
            "static class Math {}",
            "return Math.abs(1) > 0;",
            "line 3, column 8: a Math.abs that differs from the built-in one",
        ),
        (
            "",
            "int n = 0; System.out.println(Other.of(n = 1));",
            "line 3, column 37: the call Other.of(int)",
        ),
        (
            &"void f() {}".repeat(9),
            "f();",
            "line 3, column 1: more than 8 methods named f",
        ),
        (
            "",
            "return 1;",
            "line 3, column 8: int where boolean is needed",
        ),
        (
            "",
            "return 1.5f > 1;",
            "line 3, column 8: the decimal floating point literal `1.5f`",
        ),
        (
            "",
            "return (\"\" + m).isEmpty();",
            "line 3, column 12: String + MessageExt",
        ),
        ("", "return true", "line 3, column 12: a syntax error"),
        (
            "",
            &format!("return {}true{};", "(".repeat(5000), ")".repeat(5000)),
            "line 3, column 130: nesting deeper than 128",
        ),
        (
            &" ".repeat(40_000),
            "",
            "line 1, column 1: a source of more than 32768 bytes",
        ),
    ] {
        assert_eq!(compile(members, body).err().as_deref(), Some(expected));
    }
    assert!(
        compile(
            "public static void main(String[] words) { while (true) {} } class Unused {}",
            "return true;"
        )
        .is_ok()
    );
}

#[test]
fn limits_cannot_be_caught() {
    for (member, limit) in [
        (
            "boolean go(String s, int n) { return go(s, n); }",
            "nested calls",
        ),
        (
            "boolean go(String s, int n) { return n > 40 || go(s, n + 1) & go(s, n + 1); }",
            "steps",
        ),
        (
            "boolean go(String s, int n) { return go(s + s, n); }",
            "text",
        ),
        (
            "boolean go(String s, int n) { return go(s.replace(\"\", s), n); }",
            "text",
        ),
    ] {
        let filter = compile(
            member,
            "try { return go(\"x\", 0); } catch (Throwable e) { } finally { return false; }",
        );
        assert_eq!(
            run(&filter.unwrap(), 0, b"x"),
            Err(Fault::Exceeded(limit)),
            "{member}"
        );
    }
}

#[test]
fn the_largest_body_can_be_searched_but_not_the_largest_bomb() {
    let filter = compile("", "return new String(m.getBody()).contains(\"ab\");").unwrap();
    assert_eq!(
        run(&filter, 0, &[vec![b'a'; 8_000_000], vec![b'b']].concat()),
        Ok(true)
    );
    assert_eq!(
        run(&filter, 1, &compression::compress(&vec![0; 30 << 20])),
        Err(Fault::Exceeded("text"))
    );
}

#[test]
fn the_deepest_source_fits_a_threads_stack() {
    let filter = compile(
        "",
        &format!("return {}true;", "m == null ? false : ".repeat(120)),
    )
    .unwrap();
    assert_eq!(run(&filter, 0, b"x"), Ok(true));
}

#[test]
fn a_field_keeps_the_time_of_the_upload() {
    let members = "final long start = now(); long now() { return System.currentTimeMillis(); }";
    let filter = compile(
        members,
        "return m.getBornTimestamp() > start && now() > start;",
    )
    .unwrap();
    let uploaded = retrorocket_message::now_millis();
    while retrorocket_message::now_millis() == uploaded {}
    assert_eq!(run(&filter, 0, b"x"), Ok(true));
}
