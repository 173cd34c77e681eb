//! The series that consumers report of themselves. One that is slow to answer is left out.

use std::time::Duration;

use futures_util::future::join_all;
use retrorocket_core::State;
use retrorocket_core::state::Member;
use retrorocket_remoting::bodies::{ConsumeRates, RunningInfo};
use retrorocket_remoting::requests::GetRunningInfo;
use retrorocket_service::metrics::{Labels, Page};

use crate::front::remoting::peer_of;

const MAX_ASKED: usize = 200;
const MAX_TOPICS_OF_EACH: usize = 20;
const TIMEOUT: Duration = Duration::from_secs(1);

struct Consumer {
    group: String,
    member: Member,
}

pub(super) async fn add(state: &State, page: &mut Page) {
    let mut consumers = Vec::new();
    for group in state.members.consumer_group_names() {
        let room = MAX_ASKED - consumers.len();
        for member in state.members.consumers(&group).into_iter().take(room) {
            consumers.push(Consumer {
                group: group.clone(),
                member,
            });
        }
    }

    let answers = join_all(consumers.iter().map(|consumer| ask(state, consumer))).await;
    for (Consumer { group, member }, answer) in consumers.iter().zip(answers) {
        for (topic, rates) in answer.unwrap_or_default() {
            let labels: &Labels<'_> = &[
                ("clientAddr", &member.client.client_addr),
                ("clientId", &member.client.client_id),
                ("group", group),
                ("topic", &topic),
            ];
            add_rates(&rates, labels, page);
        }
    }
}

/// The consumer's rates for each of its topics that this broker has.
async fn ask(state: &State, consumer: &Consumer) -> Option<Vec<(String, ConsumeRates)>> {
    let question = GetRunningInfo {
        group: consumer.group.clone(),
        client_id: consumer.member.client.client_id.clone(),
        with_stacks: Some(false),
    };
    let answer = peer_of(&consumer.member)?
        .call(&question, TIMEOUT)
        .await
        .ok()?;
    let info: RunningInfo = retrorocket_fastjson::from_slice(&answer).ok()?;
    let of_known_topics = info
        .status_table
        .into_iter()
        .filter(|(topic, _)| state.topics.get(topic).is_some());
    Some(of_known_topics.take(MAX_TOPICS_OF_EACH).collect())
}

fn add_rates(rates: &ConsumeRates, labels: &Labels<'_>, page: &mut Page) {
    for (name, value) in [
        ("consume_fail_msg_count", rates.consume_failed_msgs as f64),
        ("consume_fail_msg_tps", rates.consume_failed_tps),
        ("consume_ok_msg_tps", rates.consume_ok_tps),
        ("consume_rt", rates.consume_millis),
        ("consumer_pull_rt", rates.pull_millis),
        ("consumer_pull_tps", rates.pull_tps),
    ] {
        page.gauge(
            &format!("rocketmq_client_{name}"),
            "As the consumer reports it.",
            labels,
            value,
        );
    }
}
