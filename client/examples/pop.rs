//! Takes jobs one at a time without owning a queue, and has a failed one tried again.
//!
//! With a server running: `NAMESRV_ADDR=127.0.0.1:9876 cargo run --example pop`

use std::time::Duration;

use retrorocket_client::{Client, Message};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::builder().connect().await?;
    let producer = client.producer("office")?;
    producer
        .send(Message::new("Jobs", "print the menu"))
        .await?;

    let mut jobs = client.pop_consumer("printers", "Jobs").start().await?;
    let job = jobs.recv().await;
    println!("out of paper for {:?}", job.body());
    job.hide_for(Duration::from_secs(1)).await?;

    let job = jobs.recv().await;
    println!("done with {:?} at retry {}", job.body(), job.retries());
    job.ack().await?;
    Ok(())
}
