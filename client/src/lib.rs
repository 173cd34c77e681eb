//! An async client for Retrorocket and for the original RocketMQ 3.x servers. It needs a Tokio
//! runtime.
//!
//! Start from a [`Client`], which makes a [`Producer`], a [`TransactionalProducer`], a
//! [`Consumer`], a [`PopConsumer`], a [`Cursor`] or an [`admin::Admin`].
//!
//! ```
//! use retrorocket_client::{Client, Message, Position};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = retrorocket::Embedded::start()?;
//! let client = Client::connect(server.name_server()).await?;
//!
//! let producer = client.producer("checkout")?;
//! producer.send(Message::new("Orders", "two teas").tag("new").key("order-1")).await?;
//!
//! let mut consumer = client
//!     .consumer("kitchen")
//!     .subscribe("Orders", "new")
//!     .start_from(Position::First)
//!     .start()
//!     .await?;
//! let order = consumer.recv().await;
//! assert_eq!(order.body(), "two teas");
//! order.ack();
//! consumer.drain().await?;
//! # Ok(()) }
//! ```
#![warn(missing_docs)]

pub mod admin;
mod client;
mod connections;
mod consumer;
mod cursor;
mod decode;
mod error;
mod heartbeats;
mod message;
mod name_servers;
mod pop;
mod position;
mod producer;
mod project;
mod received;
mod remote_queue;
mod routes;
mod selection;
mod time;
mod tls;
mod topic_route;

pub use bytes::Bytes;
pub use client::{Client, ClientBuilder};
pub use consumer::{Allocation, Consumer, ConsumerBuilder, Delivery, Event, Events};
pub use cursor::Cursor;
pub use error::{Error, ErrorKind};
pub use message::Message;
pub use pop::{PopConsumer, PopConsumerBuilder, Popped};
pub use position::Position;
pub use producer::{
    Decision, Durability, PendingSend, Prepared, Producer, Receipt, SendError,
    TransactionalProducer,
};
pub use received::Received;
#[doc(inline)]
pub use retrorocket_remoting::bodies::MessageQueue;
pub use tls::Tls;
