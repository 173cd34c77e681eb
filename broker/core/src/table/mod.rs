//! The one way in which state beside the log is replicated and saved.
//!
//! A follower that attaches gets a copy of each table, in pages, and beside that every change. So
//! the cost of keeping it up to date follows the changes and not the table's size, and a copy never
//! holds up an acknowledgement.

mod catalog;
mod feed;
mod interface;
mod page;
mod tracked;

pub use catalog::CatalogError;
pub(crate) use catalog::{Catalog, CatalogEntry};
pub use feed::{CopyPace, GENTLE_COPY_INTERVAL, TableFeed, TablePage};
pub use interface::{Promotion, Table, Timing};
pub use page::{Cursor, Page, PageLimits};
pub(crate) use tracked::{Change, Tracked};
