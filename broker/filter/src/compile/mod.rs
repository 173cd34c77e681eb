//! Checking a class and turning it into functions. Only what `match` can reach is looked at, so a
//! class may hold other code, such as a `main` method, that lies outside the subset.
//!
//! `compiler` holds the state. Each of the modules `calls`, `expressions`, `operators` and
//! `statements` adds the methods for its part of the grammar.

mod calls;
mod compiler;
mod expressions;
mod members;
mod operators;
mod scope;
mod statements;
mod typed;

use compiler::Compiler;
use tree_sitter::Node;

use crate::error::Unsupported;
use crate::syntax::simple_name;
use crate::tree::Function;

/// The functions of the class called `qualified_name`, with `match` first.
pub(crate) fn class<'a>(
    root: Node<'a>,
    source: &'a str,
    qualified_name: &'a str,
) -> Result<Vec<Function>, Unsupported> {
    let mut compiler = Compiler::new(source, simple_name(qualified_name));
    let class = compiler.list_top_level_classes(root)?;
    compiler.list_members(class)?;
    let entry = compiler.find_match_method(class)?;
    compiler.mark_reachable(entry);

    // Compiling a function adds the members that it uses to the end of the list.
    let mut functions = Vec::new();
    while let Some(&member) = compiler.reachable.get(functions.len()) {
        functions.push(compiler.function(member)?);
    }
    Ok(functions)
}
