//! Handles messages, 16 at a time, until Ctrl-C. An error has the message delivered again later.
//!
//! With a server running: `NAMESRV_ADDR=127.0.0.1:9876 cargo run --example consume`

use retrorocket_client::{Client, Position, Received};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::builder().connect().await?;
    let consumer = client
        .consumer("kitchen")
        .subscribe("Orders", "new || reminder")
        .start_from(Position::First)
        .start()
        .await?;
    let handler = |message: Received| async move {
        std::str::from_utf8(message.body()).map(|text| println!("{text}"))
    };
    consumer
        .handle_until(tokio::signal::ctrl_c(), 16, handler)
        .await?;
    Ok(())
}
