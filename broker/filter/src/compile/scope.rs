//! What the compiler keeps track of within one function.

use super::typed::Typed;
use crate::tree::Expression;
use crate::types::Type;

pub(super) struct Scope<'a> {
    /// The parameters and locals that are visible, innermost last.
    pub(super) locals: Vec<Local<'a>>,
    /// A slot is never used again, not even once its local is out of sight.
    pub(super) slot_count: usize,
    pub(super) return_type: Type,
    pub(super) is_in_switch: bool,
    /// The text being made is only for output or for an exception, so it need not equal Java's.
    pub(super) is_in_diagnostic: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Local<'a> {
    name: &'a str,
    pub(super) static_type: Type,
    pub(super) slot: usize,
}

impl<'a> Scope<'a> {
    pub(super) fn new(return_type: Type) -> Self {
        Self {
            locals: Vec::new(),
            slot_count: 0,
            return_type,
            is_in_switch: false,
            is_in_diagnostic: false,
        }
    }

    /// Makes a local visible, and returns its slot.
    pub(super) fn declare(&mut self, name: &'a str, static_type: Type) -> usize {
        let slot = self.slot_count;
        self.slot_count += 1;
        self.locals.push(Local {
            name,
            static_type,
            slot,
        });
        slot
    }

    pub(super) fn local(&self, name: &str) -> Option<Local<'a>> {
        self.locals
            .iter()
            .rfind(|local| local.name == name)
            .copied()
    }
}

impl Local<'_> {
    pub(super) fn read(self) -> Typed {
        Typed::new(Expression::Local { slot: self.slot }, self.static_type)
    }
}
