//! The one list of replicated tables.

use std::io;
use std::sync::Arc;

use crate::table::{Promotion, Table};

pub struct Tables {
    list: Vec<Arc<dyn Table>>,
}

impl Tables {
    /// Changes are sent and applied in the order of `list`.
    pub(crate) fn new(list: Vec<Arc<dyn Table>>) -> Self {
        Self { list }
    }

    pub fn iter(&self) -> impl Iterator<Item = &dyn Table> {
        self.list.iter().map(Arc::as_ref)
    }

    pub fn shared(&self) -> Vec<Arc<dyn Table>> {
        self.list.clone()
    }

    pub fn named(&self, name: &str) -> Option<&dyn Table> {
        self.iter().find(|table| table.name() == name)
    }

    /// Every table is tried, and the first error is returned.
    pub fn save(&self) -> io::Result<()> {
        let mut result = Ok(());
        for table in self.iter() {
            result = result.and(table.save());
        }
        result
    }

    /// Every table is tried, and the first error is returned.
    pub(crate) fn close(&self) -> io::Result<()> {
        let mut result = Ok(());
        for table in self.iter() {
            result = result.and(table.close());
        }
        result
    }

    /// Removes what belongs to a deleted topic, and saves the tables that had any of it.
    pub fn forget_topic(&self, topic: &str) -> io::Result<()> {
        let mut result = Ok(());
        for table in self.iter() {
            let before = table.cursor();
            table.forget_topic(topic);
            if table.cursor() != before {
                result = result.and(table.save());
            }
        }
        result
    }

    pub(crate) fn on_promotion(&self, promotion: Promotion) -> io::Result<()> {
        for table in self.iter() {
            table.on_promotion(promotion)?;
        }
        Ok(())
    }
}
