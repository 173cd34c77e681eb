//! Reads one batch of each queue with a cursor, and commits.
//!
//! With a server running: `NAMESRV_ADDR=127.0.0.1:9876 cargo run --example pull`

use std::time::Duration;

use retrorocket_client::Client;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::builder().connect().await?;
    for queue in client.queues("Orders").await? {
        let mut cursor = client.cursor("audit", &queue, "*").await?;
        for message in cursor.pull(Duration::ZERO).await? {
            println!("{}: {:?}", message.id(), message.body());
        }
        cursor.commit().await?;
    }
    Ok(())
}
