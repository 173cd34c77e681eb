//! What each call does. A handler checks the caller's account, and then asks whether it is the one to serve.

pub(super) mod members;
pub(super) mod queues;
pub(super) mod receipts;
pub(super) mod receive;
pub(super) mod send;
pub(super) mod telemetry;
pub(super) mod transactions;
