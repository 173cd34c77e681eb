//! The consumer that pops.

use std::time::Duration;

use retrorocket_client::{ErrorKind, Message, PopConsumer, Popped};

use super::scenarios::{create_topic, fill_topic};
use super::{DEFAULT_SETTINGS, start};

const PATIENCE: Duration = Duration::from_secs(120);

async fn next(consumer: &mut PopConsumer) -> Popped {
    tokio::time::timeout(PATIENCE, consumer.recv())
        .await
        .unwrap()
}

#[tokio::test]
async fn two_members_share_one_queue_and_a_failed_message_comes_again() {
    let (_server, client) = start(DEFAULT_SETTINGS).await;
    create_topic(&client, "T", 1).await;
    let member = client
        .pop_consumer("g", "T")
        .hide_for(Duration::from_secs(3600));
    let mut left = member.clone().start().await.unwrap();
    let mut right = member.start().await.unwrap();
    let producer = client.producer("p").unwrap();
    for body in ["1", "2"] {
        producer.send(Message::new("T", body)).await.unwrap();
    }
    let failed = next(&mut left).await;
    let done = next(&mut right).await;
    assert_eq!([failed.body(), done.body()], ["1", "2"]);
    done.ack().await.unwrap();

    failed.hide_for(Duration::ZERO).await.unwrap();
    let again = next(&mut right).await;
    assert_eq!((&again.body()[..], again.retries()), (&b"1"[..], 1));
    assert_eq!(failed.ack().await.unwrap_err().code(), Some(208));
    again.ack().await.unwrap();
}

#[tokio::test]
async fn a_topic_that_is_made_later_is_found_and_filtered() {
    let (_server, client) = start(DEFAULT_SETTINGS).await;
    let member = client.pop_consumer("g", "T").tags("b").batch(32).orderly();
    let mut consumer = member.start().await.unwrap();
    fill_topic(&client, "T", &["a", "b"]).await;
    assert_eq!(next(&mut consumer).await.body(), "b");
}

#[tokio::test]
async fn a_refusal_fails_the_start() {
    let (_server, client) = start(DEFAULT_SETTINGS).await;
    create_topic(&client, "T", 1).await;
    let member = client.pop_consumer("g", "T");
    for (member, cause) in [
        (member.clone().sql("a = 1"), "enablePropertyFilter"),
        (member.hide_for(Duration::MAX), "12 hours"),
    ] {
        let refusal = member.start().await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Refused);
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
}
