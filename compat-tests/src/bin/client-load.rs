//! The Rust client as a load, measured as `ClientLoad.java` measures the Java one: `client-load NAME_SERVERS COUNT`.

use std::time::{Duration, Instant};

use retrorocket_client::admin::Topic;
use retrorocket_client::{Client, Message, Position};
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

fn clocks() -> (Instant, Duration) {
    (
        Instant::now(),
        clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap(),
    )
}

fn rates((started, cpu): (Instant, Duration), count: usize) -> Value {
    let per = |time: Duration| (count as f64 / time.as_secs_f64()).round();
    json!({"perSecond": per(started.elapsed()), "perCpuSecond": per(clocks().1 - cpu)})
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let client = Client::builder()
        .name_servers(&arguments[1])
        .max_in_flight(256)
        .connect()
        .await?;
    let (count, topic): (usize, _) = (
        arguments[2].parse()?,
        format!("load-{}", std::process::id()),
    );
    for broker in client.admin().brokers().await? {
        client
            .admin()
            .at(broker.master().ok_or("no master")?)
            .put_topic(&Topic::new(&topic, 16))
            .await?;
    }
    while client.queues(&topic).await.is_err() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    // On a worker, as an application's own tasks are.
    let load = tokio::spawn(async move {
        let (producer, mut pending, started) = (
            client.producer("load")?,
            std::collections::VecDeque::new(),
            clocks(),
        );
        for number in 0..count {
            pending.push_back(
                producer
                    .enqueue(
                        Message::new(&topic, vec![0; 128])
                            .tag("TagA")
                            .key(format!("order-{number}")),
                    )
                    .await?,
            );
            if pending.len() > 1024 {
                pending.pop_front().unwrap().await?;
            }
        }
        for receipt in pending {
            receipt.await?;
        }
        let sending = rates(started, count);
        let (mut consumer, started) = (
            client
                .consumer(&topic)
                .subscribe(&topic, "*")
                .start_from(Position::First)
                .start()
                .await?,
            clocks(),
        );
        for _ in 0..count {
            consumer.recv().await.ack();
        }
        Ok::<_, retrorocket_client::Error>(
            json!({"send": sending, "consume": rates(started, count)}),
        )
    });
    println!("{}", load.await??);
    Ok(())
}
