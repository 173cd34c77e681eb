//! Consuming without owning queues: the brokers hand out single messages, and hide each until it is
//! acknowledged.

mod builder;
mod consumer;
mod popped;

pub use builder::PopConsumerBuilder;
pub use consumer::PopConsumer;
pub use popped::Popped;
