//! What a store does. Each operation only puts the steps of the store's parts in order.

pub(crate) mod append;
pub(crate) mod copy;
mod deletion;
mod flush;
mod inherited;
mod lookup;
pub(crate) mod offers;
pub(crate) mod read;
pub(crate) mod retention;
mod truncate;
