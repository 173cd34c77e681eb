//! What the client does on the brokers that have SQL92, timers and request-reply. `compat-tests` runs
//! these scenarios on Apache 5.5 too.

use std::time::{Duration, SystemTime};

use retrorocket_client::{Client, ErrorKind, Message, Position};

use super::scenarios::{create_topic, member_of, next};

pub(crate) const SETTINGS: &str = "enablePropertyFilter=true\nrecallMessageEnable=true";
const PATIENCE: Duration = Duration::from_secs(120);

/// Calls the macro `$run` with the names of all scenarios.
macro_rules! for_each {
    ($run:ident) => {
        $run! {
            the_broker_filters_by_sql
            a_timed_message_waits_and_a_recalled_one_never_comes
            a_request_gets_its_reply
        }
    };
}
pub(crate) use for_each;

pub(crate) async fn the_broker_filters_by_sql(client: &Client) {
    create_topic(client, "Sql", 1).await;
    let producer = client.producer("sql").unwrap();
    for total in ["9", "120", "many", "300"] {
        let bill = Message::new("Sql", total).property("total", total);
        producer.send(bill).await.unwrap();
    }
    let member = |expression| client.consumer("Sql").subscribe_sql("Sql", expression);
    let refusal = member("total >").start().await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Refused);

    let member = member("total > 100").start_from(Position::First);
    let mut consumer = member.start().await.unwrap();
    let first = next(&mut consumer).await;
    assert_eq!(first.body(), "120");
    assert_eq!(next(&mut consumer).await.body(), "300");
}

pub(crate) async fn a_timed_message_waits_and_a_recalled_one_never_comes(client: &Client) {
    create_topic(client, "Timed", 1).await;
    let producer = client.producer("timed").unwrap();
    let far = Message::new("Timed", "recalled").deliver_after(Duration::from_secs(3600));
    let handle = producer.send(far).await.unwrap().recall_handle.unwrap();
    producer.recall(&handle).await.unwrap();
    let due = SystemTime::now() + Duration::from_secs(2);
    producer
        .send(Message::new("Timed", "timed").deliver_at(due))
        .await
        .unwrap();

    let mut consumer = member_of(client, "Timed").start().await.unwrap();
    assert_eq!(next(&mut consumer).await.body(), "timed");
    assert!(SystemTime::now() >= due);
}

pub(crate) async fn a_request_gets_its_reply(client: &Client) {
    create_topic(client, "Asked", 1).await;
    let long_answer = "answer ".repeat(1000);
    let mut consumer = member_of(client, "Asked").start().await.unwrap();
    let responder = client.producer("responder").unwrap();
    let respond = async {
        let question = next(&mut consumer).await;
        responder
            .reply(&question, long_answer.clone())
            .await
            .unwrap();
        question.ack();
    };
    let requester = client.producer("requester").unwrap();
    let (answer, ()) = tokio::join!(
        requester.request(Message::new("Asked", "question"), PATIENCE),
        respond
    );
    assert_eq!(answer.unwrap().body(), &long_answer);

    let unanswered = requester.request(Message::new("Asked", "again"), Duration::from_millis(50));
    assert_eq!(
        unanswered.await.unwrap_err().error().kind(),
        ErrorKind::Timeout
    );
}
