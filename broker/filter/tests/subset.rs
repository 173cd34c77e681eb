//! What is refused, and the bounds. `compat-tests` compares what is accepted with `javac`.

use retrorocket_filter::{Budget, Fault, Filter, Unsupported};
use retrorocket_message::flags::RecordFlags;
use retrorocket_message::record::{Draft, Record};
use retrorocket_message::{UnixMillis, compression};

const NO_MEMBERS: &str = "";
const UNCOMPRESSED: RecordFlags = RecordFlags::empty();

/// Compiles a class with `members` on line 1, and the body of `match` on line 3.
fn compile(members: &str, match_body: &str) -> Result<Filter, Unsupported> {
    let source = format!(
        "class F implements MessageFilter {{ {members}\n\
         public boolean match(MessageExt m) {{\n\
         {match_body} }} }}"
    );
    Filter::compile("a.F", source.as_bytes())
}

#[track_caller]
fn assert_refused(members: &str, match_body: &str, expected: &str) {
    let Err(refusal) = compile(members, match_body) else {
        panic!("the class compiled, instead of failing with: {expected}");
    };
    assert_eq!(refusal.to_string(), expected);
}

fn run_on(filter: &Filter, sys_flag: RecordFlags, body: &[u8]) -> Result<bool, Fault> {
    run_within(Budget::FULL, filter, sys_flag, body)
}

fn run_within(
    mut budget: Budget,
    filter: &Filter,
    sys_flag: RecordFlags,
    body: &[u8],
) -> Result<bool, Fault> {
    let draft = Draft {
        sys_flag,
        ..Draft::new("T", "127.0.0.1:1".parse().unwrap(), UnixMillis::now(), body)
    };
    let mut bytes = Vec::new();
    draft.write(b"", &mut bytes).unwrap();
    filter.matches(&Record::parse(&bytes).unwrap(), "g", &mut budget)
}

fn run(filter: &Filter) -> Result<bool, Fault> {
    run_on(filter, UNCOMPRESSED, b"x")
}

#[test]
fn a_loop_is_refused_at_a_column_that_counts_characters() {
    assert_refused(
        NO_MEMBERS,
        "/* 中文 */ while (true) {}",
        "line 3, column 10: the while statement `while (true) {}`",
    );
}

#[test]
fn calls_outside_the_library_are_refused() {
    assert_refused(
        NO_MEMBERS,
        "return Runtime.getRuntime() == null;",
        "line 3, column 16: the call Runtime.getRuntime()",
    );
    assert_refused(
        NO_MEMBERS,
        "return new java.io.File(\"x\").exists();",
        "line 3, column 8: the call File.new(String)",
    );
    assert_refused(
        NO_MEMBERS,
        "return m.getClass() == null;",
        "line 3, column 10: the call MessageExt.getClass()",
    );
}

#[test]
fn comparing_objects_by_identity_is_refused() {
    assert_refused(
        NO_MEMBERS,
        "return m.getTags() == \"A\";",
        "line 3, column 20: == on two objects, which compares identity; use equals",
    );
}

#[test]
fn state_that_outlives_a_message_is_refused() {
    assert_refused(
        "int seen = 0;",
        "seen++; return true;",
        "line 3, column 1: an assignment to seen, which is not a local",
    );
    assert_refused(
        "static { }",
        "return true;",
        "line 1, column 36: the static initializer `static { }`",
    );
}

#[test]
fn types_outside_the_subset_are_refused() {
    assert_refused(
        NO_MEMBERS,
        "List<String> all;",
        "line 3, column 1: the type List<String>",
    );
    assert_refused(
        NO_MEMBERS,
        "return 1.5f > 1;",
        "line 3, column 8: the decimal floating point literal `1.5f`",
    );
}

#[test]
fn a_class_that_hides_a_library_class_is_refused() {
    assert_refused(
        "static class Math {}",
        "return Math.abs(1) > 0;",
        "line 3, column 8: a Math.abs that differs from the built-in one",
    );
}

#[test]
fn a_print_that_assigns_must_lie_within_the_subset() {
    assert_refused(
        NO_MEMBERS,
        "int n = 0; System.out.println(Other.of(n = 1));",
        "line 3, column 37: the call Other.of(int)",
    );
}

#[test]
fn a_value_of_the_wrong_type_is_refused() {
    assert_refused(
        NO_MEMBERS,
        "return 1;",
        "line 3, column 8: int where boolean is needed",
    );
    assert_refused(
        NO_MEMBERS,
        "return (\"\" + m).isEmpty();",
        "line 3, column 12: String + MessageExt",
    );
}

#[test]
fn a_syntax_error_is_refused() {
    assert_refused(
        NO_MEMBERS,
        "return true",
        "line 3, column 12: a syntax error",
    );
}

#[test]
fn too_many_overloads_are_refused() {
    assert_refused(
        &"void f() {}".repeat(9),
        "f();",
        "line 3, column 1: more than 8 methods named f",
    );
}

#[test]
fn too_deep_a_source_is_refused() {
    assert_refused(
        NO_MEMBERS,
        &format!("return {}true{};", "(".repeat(5000), ")".repeat(5000)),
        "line 3, column 130: nesting deeper than 128",
    );
}

#[test]
fn too_long_a_source_is_refused() {
    assert_refused(
        &" ".repeat(40_000),
        "",
        "line 1, column 1: a source of more than 32768 bytes",
    );
}

#[test]
fn members_that_match_does_not_use_may_lie_outside_the_subset() {
    let members = "public static void main(String[] words) { while (true) {} } class Unused {}";
    assert!(compile(members, "return true;").is_ok());
}

/// Runs a method `go` inside a `try` that catches all it can and has a `finally` that returns.
fn run_and_try_to_catch(method: &str) -> Result<bool, Fault> {
    let body = "try { return go(\"x\", 0); } catch (Throwable e) { } finally { return false; }";
    run(&compile(method, body).unwrap())
}

#[test]
fn the_limit_on_nested_calls_cannot_be_caught() {
    let endless = "boolean go(String s, int n) { return go(s, n); }";
    assert_eq!(
        run_and_try_to_catch(endless),
        Err(Fault::Exceeded("nested calls"))
    );
}

#[test]
fn the_limit_on_steps_cannot_be_caught() {
    let branching = "boolean go(String s, int n) { return n > 40 || go(s, n + 1) & go(s, n + 1); }";
    assert_eq!(
        run_and_try_to_catch(branching),
        Err(Fault::Exceeded("steps"))
    );
}

#[test]
fn the_limit_on_text_cannot_be_caught() {
    let doubling = "boolean go(String s, int n) { return go(s + s, n); }";
    assert_eq!(run_and_try_to_catch(doubling), Err(Fault::Exceeded("text")));

    let squaring = "boolean go(String s, int n) { return go(s.replace(\"\", s), n); }";
    assert_eq!(run_and_try_to_catch(squaring), Err(Fault::Exceeded("text")));
}

fn filter_that_searches_the_body() -> Filter {
    compile(
        NO_MEMBERS,
        "return new String(m.getBody()).contains(\"ab\");",
    )
    .unwrap()
}

#[test]
fn the_largest_body_can_be_searched() {
    let mut body = vec![b'a'; 8_000_000];
    body.push(b'b');
    let verdict = run_on(&filter_that_searches_the_body(), UNCOMPRESSED, &body);
    assert_eq!(verdict, Ok(true));
}

#[test]
fn a_compression_bomb_exceeds_the_limit_on_text() {
    let bomb = compression::compress(&vec![0; 30 << 20]);
    let verdict = run_on(
        &filter_that_searches_the_body(),
        RecordFlags::COMPRESSED,
        &bomb,
    );
    assert_eq!(verdict, Err(Fault::Exceeded("text")));
}

#[test]
fn the_deepest_source_fits_a_threads_stack() {
    let body = format!("return {}true;", "m == null ? false : ".repeat(120));
    let filter = compile(NO_MEMBERS, &body).unwrap();
    assert_eq!(run(&filter), Ok(true));
}

#[test]
fn a_field_keeps_the_time_of_the_upload() {
    let members = "final long start = now(); long now() { return System.currentTimeMillis(); }";
    let body = "return m.getBornTimestamp() > start && now() > start;";
    let filter = compile(members, body).unwrap();
    let uploaded_millis = UnixMillis::now();
    while UnixMillis::now() == uploaded_millis {
        std::hint::spin_loop();
    }
    assert_eq!(run(&filter), Ok(true));
}

#[test]
fn a_regular_expression_that_needs_backtracking_is_refused_where_it_is_written() {
    for (regex, cause) in [
        (r"(a)\\1", "a back reference"),
        ("a++", "a possessive or doubled quantifier"),
        ("(?<=a)b", "a lookaround"),
        ("(a{999}){999}", "its size"),
        ("(a", "its syntax"),
    ] {
        let members = format!("static final String R = \"{regex}\";");
        let refusal = compile(&members, "return m.getTags().matches(R);").err();
        let refusal = refusal.expect(regex).to_string();
        assert!(refusal.starts_with("line 1, column 60: "), "{refusal}");
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_pattern_that_takes_java_exponential_time_is_judged_within_the_budget() {
    let body = r#"return new String(m.getBody()).matches("(a+)+b");"#;
    let filter = compile(NO_MEMBERS, body).unwrap();
    assert_eq!(run_on(&filter, UNCOMPRESSED, &[b'a'; 5000]), Ok(false));
}

#[test]
fn searches_that_could_each_read_the_whole_text_run_into_the_limit() {
    let body = r#"return new String(m.getBody()).split(".*[^A]|A").length > 0;"#;
    let filter = compile(NO_MEMBERS, body).unwrap();
    let budget = Budget {
        bytes: 2 << 20,
        ..Budget::FULL
    };
    let verdict = run_within(budget, &filter, UNCOMPRESSED, &[b'A'; 8000]);
    assert_eq!(verdict, Err(Fault::Exceeded("text")));
}

#[test]
fn a_long_text_is_split_into_its_words() {
    let body = r#"return new String(m.getBody()).split("\\s+").length == 50000;"#;
    let filter = compile(NO_MEMBERS, body).unwrap();
    assert_eq!(
        run_on(&filter, UNCOMPRESSED, &b"word ".repeat(50_000)),
        Ok(true)
    );
}

#[test]
fn a_pattern_with_very_many_groups_is_refused() {
    let with_groups = |count| {
        let groups = "(a?)".repeat(count);
        compile(
            NO_MEMBERS,
            &format!(r#"return m.getTopic().matches("{groups}");"#),
        )
    };
    assert!(with_groups(20).is_ok());
    let refusal = with_groups(200).err().unwrap();
    assert!(refusal.to_string().contains("for its size"), "{refusal}");
}
