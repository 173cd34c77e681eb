//! The grammar. Each rule takes the blanks and comments that follow it.

use std::cell::RefCell;

use super::BadSql;
use super::number::Number;
use super::tree::{Comparison, Kind, Names, Node, Place, Test};

/// How deep brackets, signs and `NOT` may nest. This bounds the native stack.
const MAX_DEPTH: usize = 64;
/// The grammar expects this where the nesting is too deep.
const LESS_NESTING: &str = "less nesting";
const MAX_QUOTED_CHARS: usize = 20;

const KEYWORDS: [&str; 12] = [
    "AND",
    "BETWEEN",
    "CONTAINS",
    "ENDSWITH",
    "FALSE",
    "IN",
    "IS",
    "NOT",
    "NULL",
    "OR",
    "STARTSWITH",
    "TRUE",
];

pub(super) fn parse(text: &str) -> Result<(Node, Names), BadSql> {
    let names = RefCell::default();
    let error = match sql::whole(text, &names) {
        Ok(root) => return Ok((root, names.into_inner())),
        Err(error) => error,
    };
    let at = error.location.offset;
    let expected = Vec::from_iter(error.expected.tokens());
    if expected.contains(&LESS_NESTING) {
        let cause = format!("it may nest {MAX_DEPTH} deep");
        return Err(BadSql::at(text, at, cause));
    }
    let found = match &text[at..] {
        "" => "the end".into(),
        rest => format!("`{rest:.MAX_QUOTED_CHARS$}`"),
    };
    let cause = format!("found {found}, but expected {}", expected.join(" or "));
    Err(BadSql::at(text, at, cause))
}

/// What follows the left operand of a test.
struct Suffix {
    test: Test,
    operands: Vec<Node>,
    is_negated: bool,
}

impl Suffix {
    fn new(test: Test, operands: Vec<Node>, is_negated: bool) -> Self {
        Self {
            test,
            operands,
            is_negated,
        }
    }
}

fn apply(left: Node, suffix: Suffix) -> Node {
    let at = left.at;
    let operands = [left].into_iter().chain(suffix.operands).collect();
    let kind = Kind::Test(suffix.test, operands);
    if !suffix.is_negated {
        return Node { at, kind };
    }
    let kind = Kind::Not(Box::new(Node { at, kind }));
    Node { at, kind }
}

/// A long chain is one node, so it adds nothing to the depth.
fn chain(mut operands: Vec<Node>, kind: fn(Box<[Node]>) -> Kind) -> Node {
    if operands.len() == 1 {
        return operands.remove(0);
    }
    Node {
        at: operands[0].at,
        kind: kind(operands.into()),
    }
}

fn negate(operand: Node) -> Kind {
    match operand.kind {
        Kind::Number(number) => Kind::Number(number.negated()),
        _ => Kind::Negate(operand.into()),
    }
}

fn sorted(mut texts: Vec<Box<str>>) -> Box<[Box<str>]> {
    texts.sort();
    texts.into()
}

peg::parser! {
    grammar sql(names: &RefCell<Names>) for str {
        pub(super) rule whole() -> Node = _ root:any(0) (quiet! { ![_] } / expected!("the end")) { root }

        rule any(depth: usize) -> Node = operands:all(depth) ++ keyword("OR") { chain(operands, Kind::Any) }

        rule all(depth: usize) -> Node = operands:not(depth) ++ keyword("AND") { chain(operands, Kind::All) }

        rule not(depth: usize) -> Node
            = at:position!() quiet! { keyword("NOT") } deeper(depth) operand:not(depth + 1) {
                Node { at, kind: Kind::Not(operand.into()) }
            }
            // Without this guard, a flaw inside nested negations would be met twice at each level.
            / !keyword("NOT") inner:equality(depth) { inner }

        // Each further test would deepen the tree, and nobody means more than `a = 1 = TRUE`.
        rule equality(depth: usize) -> Node = left:order(depth) tests:equality_test(depth)*<,2> {
            tests.into_iter().fold(left, apply)
        }

        rule equality_test(depth: usize) -> Suffix
            = operator(<"=">) right:order(depth) { Suffix::new(Test::Compare(Comparison::Equal), vec![right], false) }
            / operator(<"<>">) right:order(depth) { Suffix::new(Test::Compare(Comparison::Equal), vec![right], true) }
            / operator(<keyword("IS")>) not:keyword("NOT")? keyword("NULL") {
                Suffix::new(Test::IsNull, Vec::new(), not.is_some())
            }

        rule order(depth: usize) -> Node = left:operand(depth) test:order_test(depth)? {
            test.into_iter().fold(left, apply)
        }

        rule order_test(depth: usize) -> Suffix
            = comparison:operator(<comparison()>) right:operand(depth) {
                Suffix::new(Test::Compare(comparison), vec![right], false)
            }
            / is_negated:negation() operator(<keyword("BETWEEN")>) low:operand(depth) keyword("AND") high:operand(depth) {
                Suffix::new(Test::Between { is_negated }, vec![low, high], false)
            }
            / is_negated:negation() operator(<keyword("IN")>) "(" _ texts:text() ++ ("," _) ")" _ {
                Suffix::new(Test::In(sorted(texts)), Vec::new(), is_negated)
            }
            / is_negated:negation() place:operator(<place()>) text:text() {
                Suffix::new(Test::Search { place, text, is_negated }, Vec::new(), false)
            }

        rule negation() -> bool = not:quiet! { keyword("NOT") }? { not.is_some() }

        rule comparison() -> Comparison
            = "<=" { Comparison::LessOrEqual }
            / "<" !">" { Comparison::Less }
            / ">=" { Comparison::GreaterOrEqual }
            / ">" { Comparison::Greater }

        rule place() -> Place
            = keyword("CONTAINS") { Place::Anywhere }
            / keyword("STARTSWITH") { Place::Start }
            / keyword("ENDSWITH") { Place::End }

        rule operand(depth: usize) -> Node
            = quiet! { "(" } _ deeper(depth) inner:any(depth + 1) ")" _ { inner }
            / quiet! { "+" } _ deeper(depth) inner:operand(depth + 1) { inner }
            / at:position!() kind:simple_operand(depth) { Node { at, kind } }

        rule simple_operand(depth: usize) -> Kind
            = quiet! { "-" } _ deeper(depth) inner:operand(depth + 1) { negate(inner) }
            / quiet! { keyword("NOT") } deeper(depth) inner:operand(depth + 1) { Kind::Not(inner.into()) }
            / &"'" text:text() { Kind::Text(text) }
            / kind:quiet! { word_or_number() } _ { kind }
            / expected!("a name or a value")

        rule word_or_number() -> Kind
            = keyword("TRUE") { Kind::Boolean(true) }
            / keyword("FALSE") { Kind::Boolean(false) }
            / keyword("NULL") { Kind::Null }
            / name:name() { Kind::Property(names.borrow_mut().add(name)) }
            / number:number() { Kind::Number(number) }

        rule number() -> Number
            = text:$((digits() "." digits()? / "." digits()) exponent()? / digits() exponent()) {?
                text.parse().map(Number::Real).or(Err("a number"))
            }
            / text:$(digits()) ['l' | 'L']? {? text.parse().map(Number::Integer).or(Err("a number")) }

        rule digits() = ['0'..='9']+

        rule exponent() = ['e' | 'E'] ['+' | '-']? digits()

        rule text() -> Box<str>
            = (quiet! { "'" } / expected!("a text in single quotes"))
              text:$(quiet! { ([^'\''] / "''")* })
              (quiet! { "'" } / expected!("the closing quote")) _ { text.replace("''", "'").into() }

        rule word() -> &'input str
            = $(['a'..='z' | 'A'..='Z' | '_' | '$'] ['a'..='z' | 'A'..='Z' | '0'..='9' | '_' | '$']*)

        rule name() -> &'input str = word:word() {?
            let is_keyword = KEYWORDS.iter().any(|keyword| word.eq_ignore_ascii_case(keyword));
            if is_keyword { Err("a name") } else { Ok(word) }
        }

        rule keyword(wanted: &'static str) -> ()
            = quiet! { word:word() {? word.eq_ignore_ascii_case(wanted).then_some(()).ok_or(wanted) } } _ {}
            / expected!(wanted)

        rule operator<T>(symbol: rule<T>) -> T = found:quiet! { symbol() } _ { found } / expected!("a comparison")

        rule deeper(depth: usize) = {? if depth < MAX_DEPTH { Ok(()) } else { Err(LESS_NESTING) } }

        rule _ = quiet! { ([' ' | '\t' | '\n' | '\r' | '\x0C'] / "--" [^'\n' | '\r']* / "/*" (!"*/" [_])* "*/")* }
    }
}
