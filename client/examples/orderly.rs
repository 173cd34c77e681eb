//! Takes each queue's messages one at a time and in order, until Ctrl-C.
//!
//! With a server running: `NAMESRV_ADDR=127.0.0.1:9876 cargo run --example orderly`

use retrorocket_client::{Client, Position};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::builder().connect().await?;
    let mut consumer = client
        .consumer("ledger")
        .subscribe("Orders", "*")
        .start_from(Position::First)
        .orderly()
        .start()
        .await?;
    loop {
        let delivery = tokio::select! {
            delivery = consumer.recv() => delivery,
            _ = tokio::signal::ctrl_c() => break,
        };
        println!(
            "queue {}, offset {}: {:?}",
            delivery.queue().queue_id,
            delivery.offset(),
            delivery.body()
        );
        delivery.ack();
    }
    consumer.drain().await?;
    Ok(())
}
