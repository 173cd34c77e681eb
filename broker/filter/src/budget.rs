//! The bound on the work that a filter may do.

use crate::error::Fault;

/// What a filter may still spend.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// Each statement and each expression that runs takes one step.
    pub steps: usize,
    /// Bytes of text that the filter makes or reads.
    pub bytes: usize,
}

impl Budget {
    /// The most that a filter may spend on one message.
    pub const FULL: Self = Self {
        steps: 1_000_000,
        bytes: 64 << 20,
    };

    pub(crate) fn spend_step(&mut self) -> Result<(), Fault> {
        self.steps = self.steps.checked_sub(1).ok_or(Fault::TOO_MANY_STEPS)?;
        Ok(())
    }

    pub(crate) fn spend_bytes(&mut self, bytes: usize) -> Result<(), Fault> {
        self.bytes = self.bytes.checked_sub(bytes).ok_or(Fault::TOO_MUCH_TEXT)?;
        Ok(())
    }
}
