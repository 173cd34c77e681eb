//! Sends a message for a time of its own, and takes another back before it is due.
//!
//! With a server running that has `recallMessageEnable=true`:
//! `NAMESRV_ADDR=127.0.0.1:9876 cargo run --example timer`

use std::time::{Duration, SystemTime};

use retrorocket_client::{Client, Message};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::builder().connect().await?;
    let producer = client.producer("checkout")?;

    let closing_time = SystemTime::now() + Duration::from_secs(5);
    let last_orders = Message::new("Orders", "last orders").tag("reminder");
    producer.send(last_orders.deliver_at(closing_time)).await?;

    let reminder = Message::new("Orders", "still unpaid?").tag("reminder");
    let receipt = producer
        .send(reminder.deliver_after(Duration::from_secs(1800)))
        .await?;
    // The customer has paid after all.
    let handle = receipt
        .recall_handle
        .ok_or("the broker has not timed the message")?;
    producer.recall(&handle).await?;
    println!("recalled {}", receipt.id);
    Ok(())
}
