//! The Rust client as a load, measured as `ClientLoad.java` measures the Java client.
//!
//! Usage: `client-load NAME_SERVERS COUNT`

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use retrorocket_client::admin::Topic;
use retrorocket_client::{Client, Error, Message, Position};
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

const QUEUES: i32 = 16;
const BODY_BYTES: usize = 128;
const MAX_PENDING_RECEIPTS: usize = 1024;

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

/// Measures both the time that passes and this process's CPU time.
struct Stopwatch {
    started: Instant,
    cpu_at_start: Duration,
}

impl Stopwatch {
    fn start() -> Self {
        Self {
            started: Instant::now(),
            cpu_at_start: cpu_time(),
        }
    }

    fn rates(&self, count: usize) -> Value {
        let rate = |time: Duration| (count as f64 / time.as_secs_f64()).round();
        json!({
            "perSecond": rate(self.started.elapsed()),
            "perCpuSecond": rate(cpu_time() - self.cpu_at_start),
        })
    }
}

async fn create_topic(client: &Client, topic: &str) -> Result<(), Box<dyn std::error::Error>> {
    let admin = client.admin();
    for broker in admin.brokers().await? {
        let master = broker.master().ok_or("no master")?;
        admin
            .at(master)
            .put_topic(&Topic::new(topic, QUEUES))
            .await?;
    }
    while client.queues(topic).await.is_err() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

async fn send_and_consume(client: Client, topic: String, count: usize) -> Result<Value, Error> {
    let producer = client.producer("load")?;
    let mut receipts = VecDeque::new();
    let stopwatch = Stopwatch::start();
    for number in 0..count {
        let message = Message::new(&topic, vec![0; BODY_BYTES])
            .tag("TagA")
            .key(format!("order-{number}"));
        receipts.push_back(producer.enqueue(message).await?);
        if receipts.len() > MAX_PENDING_RECEIPTS {
            receipts.pop_front().unwrap().await?;
        }
    }
    for receipt in receipts {
        receipt.await?;
    }
    let send_rates = stopwatch.rates(count);

    let mut consumer = client
        .consumer(&topic)
        .subscribe(&topic, "*")
        .start_from(Position::First)
        .start()
        .await?;
    let stopwatch = Stopwatch::start();
    for _ in 0..count {
        consumer.recv().await.ack();
    }
    let consume_rates = stopwatch.rates(count);
    Ok(json!({"send": send_rates, "consume": consume_rates}))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [name_servers, count] = &arguments[..] else {
        return Err("usage: client-load NAME_SERVERS COUNT".into());
    };
    let client = Client::builder()
        .name_servers(name_servers)
        .max_in_flight(256)
        .connect()
        .await?;
    let topic = format!("load-{}", std::process::id());
    create_topic(&client, &topic).await?;
    // The load runs on a worker thread, as an application's own tasks do.
    let load = tokio::spawn(send_and_consume(client, topic, count.parse()?));
    println!("{}", load.await??);
    Ok(())
}
