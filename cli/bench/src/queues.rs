//! The topics and queues that the load goes to.

use std::fmt;

use anyhow::{Context, Result};
use retrorocket_message::flags::Permission;
use retrorocket_message::names::TEMPLATE_TOPIC;
use retrorocket_remoting::net::Peer;
use retrorocket_remoting::requests::{GetMaxOffset, PutTopic};

use crate::connection::TIMEOUT;
use crate::options::Options;

const OFFSET_REQUESTS_IN_FLIGHT: usize = 256;

#[derive(Clone)]
pub(crate) struct Queue {
    pub(crate) topic: String,
    pub(crate) id: i32,
}

impl fmt::Display for Queue {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "({:?}, {})", self.topic, self.id)
    }
}

/// Consecutive queues belong to different topics, which is the harder case for a broker.
pub(crate) fn all(options: &Options) -> Vec<Queue> {
    let mut queues = Vec::new();
    for id in 0..options.queues as i32 {
        for topic in options.topic_names() {
            queues.push(Queue { topic, id });
        }
    }
    queues
}

pub(crate) async fn create_topics(broker: &Peer, options: &Options) -> Result<()> {
    for topic in options.topic_names() {
        let request = PutTopic {
            topic,
            template_topic: Some(TEMPLATE_TOPIC.into()),
            read_queues: options.queues as i32,
            write_queues: options.queues as i32,
            perm: Permission::READ_WRITE.bits(),
            filter_type: "SINGLE_TAG".into(),
            sys_flag: 0.into(),
            order: Some(false),
            attributes: None,
        };
        broker
            .call(&request, TIMEOUT)
            .await
            .with_context(|| format!("cannot create {}", request.topic))?;
    }
    Ok(())
}

/// For each queue, the offset that its next message will get.
pub(crate) async fn end_offsets(broker: &Peer, queues: &[Queue]) -> Result<Vec<i64>> {
    let mut ends = Vec::new();
    for batch in queues.chunks(OFFSET_REQUESTS_IN_FLIGHT) {
        let mut exchanges = Vec::new();
        for queue in batch {
            let request = GetMaxOffset {
                topic: queue.topic.clone(),
                queue_id: queue.id,
            };
            exchanges.push(broker.exchange(&request, TIMEOUT));
        }
        for exchange in exchanges {
            let (_code, reply) = exchange.finish().await?;
            ends.push(reply.offset);
        }
    }
    Ok(ends)
}
