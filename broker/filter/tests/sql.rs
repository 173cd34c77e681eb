//! SQL92 expressions on one message. `compat-tests` holds random ones against Apache's filter.

use retrorocket_filter::sql::{BadSql, MAX_EXPRESSION_BYTES, SqlFilter};

const PROPERTIES: &str = "a=5 b=10 z=05 f=2.5 big=3000000000 s=abc q=it's t=true TAGS=A";

fn matches(expression: &str) -> bool {
    let properties = PROPERTIES.replace('=', "\x01").replace(' ', "\x02");
    let filter = SqlFilter::compile(expression).unwrap_or_else(|bad| panic!("{expression}: {bad}"));
    filter.matches(properties.as_bytes())
}

/// Only the negation tells false from unknown, and only an alternative tells that from an error.
fn outcome(expression: &str) -> &'static str {
    if matches(expression) {
        "true"
    } else if matches(&format!("NOT ({expression})")) {
        "false"
    } else if matches(&format!("({expression}) OR TRUE")) {
        "unknown"
    } else {
        "error"
    }
}

fn assert_outcomes(expected: &str, expressions: &str) {
    for expression in expressions.split("; ") {
        assert_eq!(outcome(expression), expected, "{expression}");
    }
}

fn refusal(expression: &str) -> BadSql {
    SqlFilter::compile(expression).expect_err(expression)
}

#[test]
fn outcomes_are_those_seen_with_apaches_filter() {
    assert_outcomes(
        "true",
        "a = 5; a = '5'; a = 5.0; z = 5; f > 2.0; f > -1.5; big > 2147483648; a < b; q = 'it''s'; \
         t = TRUE; s = FALSE; a BETWEEN 5 AND 9; a BETWEEN 1 AND b; TAGS IN ('A', 'B'); m IS NULL; \
         NOT (a = 6); m = 1 OR a = 5; a = 5 OR s > 1; a = 5 OR a = 6 AND b = 11; s NOT CONTAINS 'x'",
    );
    assert_outcomes(
        "false",
        "z = '5'; a = z; m IS NOT NULL; m = 1 AND a = 6; a NOT BETWEEN 5 AND 9; m NOT CONTAINS 'x'; \
         s CONTAINS ''; t",
    );
    assert_outcomes(
        "unknown",
        "m = 1; m <> 1; NOT (m = 1); m = 1 AND a = 5; m NOT IN ('A'); tags in ('A'); -a = -5",
    );
    assert_outcomes("error", "s > 1; NOT (s > 1); s < b; s > 1 OR a = 5");
}

#[test]
fn apaches_defects_are_not_copied() {
    assert_outcomes(
        "true",
        "NOT a = 6; a = 05; f > 2; big > 1; big > 1L; TRUE = t; f > 0.0",
    );
    assert_outcomes("unknown", "1 <> m; a <> m; m = m2");
}

#[test]
fn comments_and_every_form_of_number_are_read() {
    assert!(matches(
        "/* one */ a = 5. -- two\n and f > .5 AND big = 3E9 and a > -9223372036854775808"
    ));
}

#[test]
fn a_refusal_names_the_place_and_the_cause() {
    for (expression, position, cause) in [
        ("a = 5 garbage", 7, "found `garbage`, but expected"),
        ("a = 5) AND b = 11", 6, "found `) AND b = 11`"),
        ("s LIKE 'a%'", 3, "found `LIKE 'a%'`"),
        ("a + 1 = 7", 3, "found `+ 1 = 7`"),
        ("s > 'a'", 5, "only numbers and properties"),
        ("m = NULL", 5, "write IS NULL"),
        ("a IN (5)", 7, "a text in single quotes"),
        ("a BETWEEN 9 AND 5", 17, "the upper bound"),
        ("a != 6", 3, "a comparison"),
        ("a == 5", 4, "a name or a value"),
        ("s = \"abc\"", 5, "a name or a value"),
        ("s = '中文' AND x.y = 1", 15, "found `.y = 1`"),
        (
            "s = 'abc",
            9,
            "found the end, but expected the closing quote",
        ),
        ("*", 1, "a name or a value"),
        ("", 1, "a name or a value"),
        ("5", 1, "a condition is needed"),
    ] {
        let bad = refusal(expression);
        assert_eq!(bad.position, position, "{expression}: {bad}");
        assert!(bad.cause.contains(cause), "{expression}: {bad}");
    }
}

#[test]
fn length_and_nesting_are_bounded() {
    let nested = |depth| format!("{}a = 5{}", "(".repeat(depth), ")".repeat(depth));
    assert!(matches(&nested(64)));
    for too_deep in [nested(65), "NOT ".repeat(4000), "- ".repeat(8000)] {
        assert!(refusal(&too_deep).cause.contains("nest 64 deep"));
    }
    let long = format!("{}a = 5", "b = 1 OR ".repeat(1800));
    assert!(matches(&long));
    let too_long = format!("{long:MAX_EXPRESSION_BYTES$} ");
    assert!(refusal(&too_long).cause.contains("16384 bytes"));
}

#[test]
fn many_names_are_told_apart() {
    let missing: String = (0..20).map(|n| format!("m{n} IS NULL AND ")).collect();
    assert!(matches(&format!("{missing}a = 5 AND b = 10")));
}

#[test]
fn a_flaw_within_nested_negations_is_found_without_backtracking() {
    assert_eq!(refusal(&format!("{}?", "NOT (".repeat(30))).position, 151);
}
