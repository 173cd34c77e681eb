//! Handles messages, 16 at a time, until Ctrl-C. An error has the message delivered again later.
//!
//! With a server running: `NAMESRV_ADDR=127.0.0.1:9876 cargo run --example consume`

use std::str::Utf8Error;

use retrorocket_client::{Client, Position, Received};

const CONCURRENCY: usize = 16;

async fn print(message: Received) -> Result<(), Utf8Error> {
    let text = std::str::from_utf8(message.body())?;
    println!("{text}");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::builder().connect().await?;
    let consumer = client
        .consumer("kitchen")
        .subscribe("Orders", "new || reminder")
        .start_from(Position::First)
        .start()
        .await?;
    let stop = tokio::signal::ctrl_c();
    consumer.handle_until(stop, CONCURRENCY, print).await?;
    Ok(())
}
