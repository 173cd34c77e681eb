//! What both servers need in order to run, whatever they serve: settings, the access policy,
//! TLS, metrics, the memory budget, the clock, files and the supervision of tasks.
//!
//! This crate is internal: its API may change in any release.
#![doc(hidden)]

pub mod budget;
pub mod cluster_secret;
pub mod credentials;
pub mod disk;
pub mod files;
pub mod host;
pub mod proof;
pub mod throttle;
pub mod tls;

#[cfg(feature = "server")]
pub mod access;
#[cfg(feature = "server")]
pub mod accounts;
#[cfg(feature = "server")]
pub mod audit;
#[cfg(feature = "server")]
pub mod clock;
#[cfg(feature = "server")]
pub mod metrics;
#[cfg(feature = "server")]
pub mod relation;
#[cfg(feature = "server")]
pub mod resources;
#[cfg(feature = "server")]
pub mod settings;
#[cfg(feature = "server")]
pub mod tasks;
#[cfg(feature = "server")]
pub mod time_zone;
#[cfg(feature = "server")]
pub mod wake;
