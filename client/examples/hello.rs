//! Sends a message and receives it.
//!
//! With a server running: `NAMESRV_ADDR=127.0.0.1:9876 cargo run --example hello`

use retrorocket_client::{Client, Message, Position};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::builder().connect().await?;
    let producer = client.producer("checkout")?;
    let message = Message::new("Orders", "one scone").tag("food");
    producer.send(message).await?;

    let mut consumer = client
        .consumer("bakery")
        .subscribe("Orders", "food")
        .start_from(Position::First)
        .start()
        .await?;
    let order = consumer.recv().await;
    println!("received {}", String::from_utf8_lossy(order.body()));
    order.ack();
    consumer.drain().await?;
    Ok(())
}
