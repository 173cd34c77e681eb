//! Refusing expressions that parse, but could never be meant. These are Apache's rules.

use super::tree::{Comparison, Kind, Node, Test};

pub(super) struct Flaw {
    pub(super) at: usize,
    pub(super) cause: &'static str,
}

type Checked = Result<(), Flaw>;

fn refuse(node: &Node, cause: &'static str) -> Checked {
    Err(Flaw { at: node.at, cause })
}

/// Checks a node that has to be true or false.
pub(super) fn condition(node: &Node) -> Checked {
    match node.kind {
        Kind::Number(_) | Kind::Text(_) | Kind::Negate(_) => {
            refuse(node, "this is a value, but a condition is needed")
        }
        _ => any_node(node),
    }
}

fn any_node(node: &Node) -> Checked {
    match &node.kind {
        Kind::Null | Kind::Boolean(_) | Kind::Number(_) | Kind::Text(_) | Kind::Property(_) => {
            Ok(())
        }
        Kind::Negate(operand) => any_node(operand),
        Kind::Not(operand) => condition(operand),
        Kind::All(operands) | Kind::Any(operands) => operands.iter().try_for_each(condition),
        Kind::Test(test, operands) => {
            operands.iter().try_for_each(any_node)?;
            operands_of(test, operands)
        }
    }
}

fn operands_of(test: &Test, operands: &[Node]) -> Checked {
    match (test, operands) {
        (Test::Compare(Comparison::Equal), _) => operands.iter().try_for_each(not_null),
        (Test::Compare(_) | Test::Between { is_negated: true }, _) => {
            operands.iter().try_for_each(ordered)
        }
        (Test::Between { is_negated: false }, [_, low, high]) => {
            operands.iter().try_for_each(ordered)?;
            bounds(low, high)
        }
        (Test::In(_), [left]) if !matches!(left.kind, Kind::Property(_)) => {
            refuse(left, "IN needs a property's name on its left")
        }
        _ => Ok(()),
    }
}

fn not_null(node: &Node) -> Checked {
    match node.kind {
        Kind::Null => refuse(node, "nothing equals NULL; write IS NULL or IS NOT NULL"),
        _ => Ok(()),
    }
}

fn ordered(node: &Node) -> Checked {
    match node.kind {
        Kind::Number(_) | Kind::Property(_) | Kind::Negate(_) => Ok(()),
        _ => refuse(node, "only numbers and properties have an order"),
    }
}

fn bounds(low: &Node, high: &Node) -> Checked {
    if let (Kind::Number(least), Kind::Number(most)) = (&low.kind, &high.kind)
        && least.compare(*most).is_gt()
    {
        return refuse(high, "the upper bound is below the lower one");
    }
    Ok(())
}
