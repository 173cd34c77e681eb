//! Parsing Java source within bounds on size, time and depth, and finding one's way in the result.

use std::ops::ControlFlow;

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree, TreeCursor};

use crate::error::Unsupported;

/// The longest source that compiles.
pub const MAX_SOURCE_BYTES: usize = 32 << 10;
/// The depth is checked before anything recurses over the tree.
const MAX_DEPTH: u32 = 128;
/// The parser reports its progress about once in a hundred operations. Only recovery from syntax
/// errors needs this many reports.
const MAX_PARSER_REPORTS: u32 = 3000;
/// A refusal may quote the source, so it is cut to this length.
const MAX_CONSTRUCT_CHARS: usize = 200;

pub(crate) fn parse(source: &str) -> Result<Tree, Unsupported> {
    if source.len() > MAX_SOURCE_BYTES {
        let construct = format!("a source of more than {MAX_SOURCE_BYTES} bytes");
        return Err(unsupported_source(construct));
    }
    let mut parser = Parser::new();
    parser
        .set_language(&tree_sitter_java::LANGUAGE.into())
        .map_err(unsupported_source)?;
    let Some(tree) = parse_within_limit(&mut parser, source) else {
        return Err(unsupported_source("text that is not Java"));
    };
    check_errors_and_depth(&tree, source)?;
    Ok(tree)
}

fn parse_within_limit(parser: &mut Parser, source: &str) -> Option<Tree> {
    let mut reports = 0;
    let mut on_progress = |_: &ParseState| {
        reports += 1;
        if reports > MAX_PARSER_REPORTS {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    let options = ParseOptions::new().progress_callback(&mut on_progress);
    let mut read = |offset: usize, _| source.as_bytes().get(offset..).unwrap_or_default();
    parser.parse_with_options(&mut read, None, Some(options))
}

fn check_errors_and_depth(tree: &Tree, source: &str) -> Result<(), Unsupported> {
    let mut cursor = tree.walk();
    loop {
        let node = cursor.node();
        if node.is_error() || node.is_missing() {
            return Err(unsupported(node, source, "a syntax error"));
        }
        if cursor.depth() > MAX_DEPTH {
            let construct = format!("nesting deeper than {MAX_DEPTH}");
            return Err(unsupported(node, source, construct));
        }
        if !goto_next_in_preorder(&mut cursor) {
            return Ok(());
        }
    }
}

/// Returns false once every node has been visited.
fn goto_next_in_preorder(cursor: &mut TreeCursor<'_>) -> bool {
    if cursor.goto_first_child() {
        return true;
    }
    while !cursor.goto_next_sibling() {
        if !cursor.goto_parent() {
            return false;
        }
    }
    true
}

/// Refuses the source as a whole.
fn unsupported_source(construct: impl ToString) -> Unsupported {
    Unsupported {
        line: 1,
        column: 1,
        construct: construct.to_string(),
    }
}

/// Refuses the source at the start of `node`. The column counts characters, not bytes.
pub(crate) fn unsupported(node: Node<'_>, source: &str, construct: impl ToString) -> Unsupported {
    let before_node = source.get(..node.start_byte()).unwrap_or_default();
    let line_before_node = before_node.rsplit('\n').next().unwrap_or_default();
    let construct = construct.to_string();
    Unsupported {
        line: node.start_position().row + 1,
        column: line_before_node.chars().count() + 1,
        construct: construct.chars().take(MAX_CONSTRUCT_CHARS).collect(),
    }
}

/// A node's named children, without comments.
pub(crate) fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk())
        .filter(|child| !child.is_extra())
        .collect()
}

/// The last part of a dotted name.
pub(crate) fn simple_name(qualified: &str) -> &str {
    qualified.rsplit('.').next().unwrap_or(qualified).trim()
}
