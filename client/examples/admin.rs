//! Creates a topic on every master, and shows its queues.
//!
//! With a server running: `NAMESRV_ADDR=127.0.0.1:9876 cargo run --example admin`

use retrorocket_client::Client;
use retrorocket_client::admin::Topic;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::builder().connect().await?;
    let admin = client.admin();
    for broker in admin.brokers().await? {
        let master = admin.at(broker.master().ok_or("a master is down")?);
        master.put_topic(&Topic::new("Invoices", 4)).await?;
        let queues = master.queue_stats("Invoices").await?;
        println!("{}: {queues:#?}", broker.name);
    }
    Ok(())
}
