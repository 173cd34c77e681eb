//! Sends a message that is delivered only if the local work succeeds.
//!
//! With a server running: `NAMESRV_ADDR=127.0.0.1:9876 cargo run --example transaction`

use retrorocket_client::{Client, Decision, Message};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::builder().connect().await?;
    // Asked about an undecided message, a real application would look in its database.
    let producer =
        client.transactional_producer("payments", |_undecided| async { Decision::Rollback })?;
    let payment = Message::new("Payments", "9.50").key("order-1");
    let prepared = producer.prepare(payment).await?;
    let id = &prepared.receipt().id;
    println!("prepared {id}; the local work goes here");
    prepared.commit().await?;
    Ok(())
}
