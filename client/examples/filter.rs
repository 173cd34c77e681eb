//! Has the broker pick messages: by an SQL92 expression for one group, and by a Java class for another.
//!
//! With a server running that has `enablePropertyFilter=true` and `filterServerNums=1`:
//! `NAMESRV_ADDR=127.0.0.1:9876 cargo run --example filter`

use retrorocket_client::{Client, Message, Position};

const TERRACE_TABLES: &str = r#"
public class Terrace implements MessageFilter {
    public boolean match(MessageExt message) {
        return message.getProperty("table").matches("T\\d+");
    }
}"#;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::builder().connect().await?;
    let producer = client.producer("checkout")?;
    for (table, total) in [("4", "4.80"), ("T2", "9.50"), ("7", "120")] {
        let bill = Message::new("Bills", format!("table {table} owes {total}"));
        producer
            .send(bill.property("table", table).property("total", total))
            .await?;
    }

    let manager = client
        .consumer("manager")
        .subscribe_sql("Bills", "total > 100");
    let waiter = client
        .consumer("waiter")
        .subscribe_class("Bills", "Terrace", TERRACE_TABLES);
    for member in [manager, waiter] {
        let mut consumer = member.start_from(Position::First).start().await?;
        let bill = consumer.recv().await;
        println!("{}", String::from_utf8_lossy(bill.body()));
        bill.ack();
        consumer.drain().await?;
    }
    Ok(())
}
