//! Administration: one call for each admin request. Names are taken as servers know them.
//!
//! ```no_run
//! use retrorocket_client::admin::Topic;
//!
//! # use retrorocket_client::{Client, Error};
//! # async fn example(client: Client) -> Result<(), Error> {
//! let admin = client.admin();
//! for broker in admin.brokers().await? {
//!     if let Some(master) = broker.master() {
//!         admin.at(master).put_topic(&Topic::new("Orders", 8)).await?;
//!     }
//! }
//! # Ok(()) }
//! ```

mod broker;
mod clients;
mod cluster;
mod messages;
mod offsets;
mod types;

pub use broker::BrokerAdmin;
pub use cluster::Admin;
pub use types::*;
