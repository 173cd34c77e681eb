//! Asks a question through the broker, and answers it from a consumer.
//!
//! With a server running: `NAMESRV_ADDR=127.0.0.1:9876 cargo run --example request`

use std::time::Duration;

use retrorocket_client::{Client, Error, Message, Position};

async fn answer_one(client: Client) -> Result<(), Error> {
    let producer = client.producer("price-list")?;
    let member = client.consumer("price-list").subscribe("Prices", "*");
    let mut consumer = member.start_from(Position::First).start().await?;
    let question = consumer.recv().await;
    producer.reply(&question, "4.80").await?;
    question.ack();
    consumer.drain().await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::builder().connect().await?;
    let responder = tokio::spawn(answer_one(client.clone()));

    let producer = client.producer("checkout")?;
    let question = Message::new("Prices", "two teas");
    let answer = producer.request(question, Duration::from_secs(10)).await?;
    println!("two teas cost {}", String::from_utf8_lossy(answer.body()));
    Ok(responder.await??)
}
