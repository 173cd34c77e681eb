//! What both servers need in order to run, whatever they serve.
//!
//! This crate is internal: its API may change in any release.
#![doc(hidden)]

#[cfg(feature = "server")]
pub mod access;
pub mod files;
pub mod host;
#[cfg(feature = "server")]
pub mod metrics;
#[cfg(feature = "server")]
pub mod settings;
pub mod throttle;
