//! Deleting a consumer group.

use std::sync::Arc;

use crate::state::{ConsumeModes, FilterClasses, Groups, HiddenMessages, Offsets};
use crate::stats::Stats;
use crate::table::{CatalogError, Table};

/// What becomes of a deleted group's offsets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OffsetsOnDelete {
    /// They stay, as in 3.2.6.
    Keep,
    Delete,
}

pub struct GroupAdmin {
    pub(crate) groups: Arc<Groups>,
    pub(crate) offsets: Arc<Offsets>,
    pub(crate) hidden: Arc<HiddenMessages>,
    pub(crate) consume_modes: Arc<ConsumeModes>,
    pub(crate) filter_classes: Arc<FilterClasses>,
    pub(crate) stats: Arc<Stats>,
}

impl GroupAdmin {
    pub fn delete(&self, group: &str, offsets: OffsetsOnDelete) -> Result<(), CatalogError> {
        self.groups.remove(group)?;
        self.stats.forget_group(group);
        self.filter_classes.forget_group(group);
        self.hidden.forget_group(group);
        self.hidden.save().map_err(CatalogError::Unsaved)?;
        self.consume_modes.forget_group(group);
        self.consume_modes.save().map_err(CatalogError::Unsaved)?;
        if offsets == OffsetsOnDelete::Delete {
            self.offsets.forget_group(group);
            self.offsets.save().map_err(CatalogError::Unsaved)?;
        }
        Ok(())
    }
}
