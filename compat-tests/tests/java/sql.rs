//! Our SQL92 filter against Apache's, on random expressions and messages.
//!
//! The expressions stay clear of Apache's defects, whose right outcomes the filter's own tests pin:
//! `NOT` is always bracketed, no real is zero, nothing follows an expression, and what is on the
//! right of `=` is never missing. An integer is compared only with what Apache can read as one, or
//! with what is no number at all.

use std::fs;

use fastrand::Rng;
use retrorocket_compat_tests::{Output, Site, seeds};
use retrorocket_filter::sql::SqlFilter;

const EXPRESSIONS: usize = 4000;
const MESSAGES: usize = 40;

/// The values of `i` and `j`. The empty one leaves the property out.
const INTEGERS: [&str; 10] = [
    "",
    "5",
    "05",
    "+5",
    "-7",
    "0",
    "10",
    "2147483647",
    "abc",
    "5 ",
];
/// The values of `r` and `s`. `p` has one of them too, but is never left out.
const OTHERS: [&str; 17] = [
    "",
    "5",
    "5.0",
    "2.5",
    "-1.5",
    "5E3",
    "2.5d",
    " 2.5",
    "NaN",
    "Infinity",
    "3000000000",
    "abc",
    "it's",
    "true",
    "TRUE",
    "中文",
    "A",
];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn random_message(rng: &mut Rng) -> String {
    let pairs = [
        ("i", pick(rng, &INTEGERS)),
        ("j", pick(rng, &INTEGERS)),
        ("r", pick(rng, &OTHERS)),
        ("s", pick(rng, &OTHERS)),
        ("p", pick(rng, &OTHERS[1..])),
    ];
    let present = pairs.iter().filter(|(_, value)| !value.is_empty());
    Vec::from_iter(present.map(|(name, value)| format!("{name}={value}"))).join(";")
}

fn random_test(rng: &mut Rng) -> String {
    let name = pick(rng, &["i", "j", "r", "s", "m", "I"]);
    let whole = pick(rng, &["i", "j", "m"]);
    let integer = pick(rng, &["5", "0", "-7", "+10", "5L", "3000000000"]);
    let real = pick(rng, &["5.", ".5", "2.5", "-1.5", "5E3", "5.0e-1"]);
    let texts = ["'5'", "'abc'", "'it''s'", "''", "'A'", "'中'", "'b'"];
    let text = pick(rng, &texts);
    let order = pick(rng, &["<", "<=", ">", ">="]);
    let equal = pick(rng, &["=", "<>"]);
    let any = pick(rng, &[order, equal]);
    let not = pick(rng, &["", "NOT ", "not "]);
    let search = pick(rng, &["CONTAINS", "STARTSWITH", "endswith"]);
    match rng.u8(..20) {
        0 | 1 => format!("{whole} {any} {integer}"),
        2 | 3 => format!("{name} {any} {real}"),
        4 => format!("{integer} {order} {whole}"),
        5 => format!("{real} {any} p"),
        6 => format!("{name} {any} p"),
        7 => format!("{name} {order} {whole}"),
        8 => format!("{name} {any} {text}"),
        9 => format!("{name} {any} {}", pick(rng, &["TRUE", "false", "NULL"])),
        10 => format!("{name} IS {not}NULL"),
        11 => format!(
            "{whole} {not}BETWEEN {integer} AND {}",
            pick(rng, &["5", "9", "j"])
        ),
        12 => format!(
            "{name} {not}BETWEEN {real} AND {}",
            pick(rng, &["2.5", "p", "'a'"])
        ),
        13 | 14 => format!("{name} {not}IN ({text}, {})", pick(rng, &texts)),
        15 | 16 => format!("{name} {not}{search} {text}"),
        17 => format!("{integer} {any} {real}"),
        18 => format!("-{name} {order} {real}"),
        _ => pick(rng, &[name, "TRUE", "FALSE", "NULL", integer, text]).into(),
    }
}

fn random_expression(rng: &mut Rng, depth: u8) -> String {
    if depth == 0 {
        return random_test(rng);
    }
    let left = random_expression(rng, depth - 1);
    let right_depth = rng.u8(..depth);
    let right = random_expression(rng, right_depth);
    match rng.u8(..5) {
        0 => format!("{left} AND {right}"),
        1 => format!("{left} or {right}"),
        2 => format!("({left}) and /* both */ ({right})"),
        3 => format!("({left}) OR {right}"),
        _ => format!("(NOT ({left}))"),
    }
}

/// The outcomes in the form in which `SqlOracle.java` prints them.
fn our_outcomes(expression: &str, messages: &[String]) -> String {
    let Ok(filter) = SqlFilter::compile(expression) else {
        return "refused".into();
    };
    let negation = SqlFilter::compile(&format!("NOT ({expression})")).unwrap();
    let alternative = SqlFilter::compile(&format!("({expression}) OR TRUE")).unwrap();
    let letter = |message: &String| {
        let properties = message.replace('=', "\x01").replace(';', "\x02");
        let probes = [(&filter, 't'), (&negation, 'f'), (&alternative, 'u')];
        let first_true = probes
            .iter()
            .find(|(probe, _)| probe.matches(properties.as_bytes()));
        first_true.map_or('e', |(_, letter)| *letter)
    };
    messages.iter().map(letter).collect()
}

#[test]
fn sql92_agrees_with_apaches_filter() {
    for seed in seeds(1) {
        let mut rng = Rng::with_seed(seed);
        let messages = Vec::from_iter((0..MESSAGES).map(|_| random_message(&mut rng)));
        let depths = (0..4).cycle().take(EXPRESSIONS);
        let expressions = Vec::from_iter(depths.map(|depth| random_expression(&mut rng, depth)));

        let site = Site::default();
        fs::write(site.path().join("expressions"), expressions.join("\n")).unwrap();
        fs::write(site.path().join("messages"), messages.join("\n")).unwrap();
        let mut oracle = site.java("apache-5.5.0", &["SqlOracle", "expressions", "messages"]);
        let printed = Output::of(&mut oracle).ok().stdout;
        let apaches = Vec::from_iter(printed.lines().filter_map(|line| line.strip_prefix("SQL ")));
        assert_eq!(apaches.len(), EXPRESSIONS);

        let mut differences = Vec::new();
        for (expression, apaches) in expressions.iter().zip(apaches) {
            let ours = our_outcomes(expression, &messages);
            let mut letters = ours.chars().zip(apaches.chars());
            if let Some(index) = letters.position(|(ours, apaches)| ours != apaches) {
                let message = &messages[index];
                differences.push(format!(
                    "{expression}: {ours}, not {apaches}; see {message}"
                ));
            }
        }
        differences.sort_by_key(String::len);
        differences.truncate(20);
        assert!(differences.is_empty(), "seed {seed}: {differences:#?}");
    }
}
