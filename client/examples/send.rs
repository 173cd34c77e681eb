//! Sends one message, one later, and then many without waiting for each.
//!
//! With a server running: `NAMESRV_ADDR=127.0.0.1:9876 cargo run --example send`

use retrorocket_client::{Client, Message};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::builder().connect().await?;
    let producer = client.producer("checkout")?;
    let receipt = producer
        .send(Message::new("Orders", "two teas").tag("new").key("order-1"))
        .await?;
    println!("stored as {} ({:?})", receipt.id, receipt.durability);
    producer
        .send(
            Message::new("Orders", "still unpaid?")
                .tag("reminder")
                .delay_level(2),
        )
        .await?;

    let mut pending = Vec::new();
    for number in 0..1000 {
        let order = Message::new("Orders", format!("order {number}"))
            .tag("new")
            .ordered_by_number(number % 7);
        pending.push(producer.enqueue(order).await?);
    }
    for receipt in pending {
        receipt.await?;
    }
    Ok(())
}
