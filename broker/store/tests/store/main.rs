//! The store through its public functions. `RETROROCKET_SEEDS` makes the seeded tests run longer.

mod bad_days;
#[cfg(target_os = "linux")]
mod cold;
mod damage;
mod faults;
mod java_stores;
mod model;
mod offers;
mod power_loss;
mod simulated_disk;
mod support;
mod truncation;
