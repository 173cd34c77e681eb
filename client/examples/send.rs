//! Sends one message, then a delayed one, and then many without waiting for each.
//!
//! With a server running: `NAMESRV_ADDR=127.0.0.1:9876 cargo run --example send`

use retrorocket_client::{Client, Message};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::builder().connect().await?;
    let producer = client.producer("checkout")?;

    let order = Message::new("Orders", "two teas").tag("new").key("order-1");
    let receipt = producer.send(order).await?;
    println!("stored as {} ({:?})", receipt.id, receipt.durability);

    let reminder = Message::new("Orders", "still unpaid?")
        .tag("reminder")
        .delay_level(2);
    producer.send(reminder).await?;

    // Each customer's orders go to one queue, and so keep their order.
    let mut pending = Vec::new();
    for number in 0..1000 {
        let customer = number % 7;
        let order = Message::new("Orders", format!("order {number}"))
            .tag("new")
            .ordered_by_number(customer);
        pending.push(producer.enqueue(order).await?);
    }
    for receipt in pending {
        receipt.await?;
    }
    Ok(())
}
