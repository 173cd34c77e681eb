//! Keeping the name servers informed. Each has a task of its own, so a dead one delays no other.

mod address_server;
mod known_master;
mod link;
mod registrar;
mod run;

pub(crate) use known_master::KnownMaster;
pub(crate) use registrar::Registrar;
pub(crate) use run::Registration;
