//! Producers, consumers and administrators that run all through a history.

use std::time::Duration;

use retrorocket_message::flags::{RecordFlags, TransactionState};
use retrorocket_message::record::Record;
use retrorocket_message::{LogOffset, MessageQueue};
use retrorocket_remoting::bodies::LockRequest;
use retrorocket_remoting::code::{PULL_OFFSET_MOVED, SUCCESS};
use retrorocket_remoting::net::CallError;
use retrorocket_remoting::requests::*;

use crate::ledger::{Fate, MessageNumber, Queue};
use crate::link::{self, Link, pause_for, pull_request, send_request};
use crate::servers::{BROKER_NAME, FIRST_MAX_MESSAGE_SIZE};
use crate::world::World;

const BUSY: Queue = Queue {
    topic: "Busy",
    id: 0,
};
/// It gets no message for so long that all of its messages can expire.
const QUIET: Queue = Queue {
    topic: "Quiet",
    id: 0,
};
const LATER: Queue = Queue {
    topic: "Busy",
    id: 1,
};
pub(crate) const CONSUMED: [Queue; 3] = [BUSY, QUIET, LATER];
/// Its topic is deleted and made again.
pub(crate) const REBORN: Queue = Queue {
    topic: "Reborn",
    id: 0,
};
/// A Java consumer trusts a lock for this long after it has asked for it.
const CLIENTS_LEASE: Duration = Duration::from_secs(30);

pub(crate) fn put_topic(topic: &str) -> PutTopic {
    PutTopic {
        topic: topic.into(),
        read_queues: 2,
        write_queues: 2,
        perm: 6,
        filter_type: "SINGLE_TAG".into(),
        ..PutTopic::default()
    }
}

pub(crate) fn number_of(record: &Record<'_>) -> MessageNumber {
    let body = std::str::from_utf8(record.body).unwrap();
    body.strip_prefix("message-").unwrap().parse().unwrap()
}

pub(crate) fn start(world: &World) {
    for queue in CONSUMED {
        world.spawn(consume(
            world.link(),
            "clustering",
            queue,
            PullFlags::COMMIT_OFFSET,
        ));
        world.spawn(consume(
            world.link(),
            "broadcasting",
            queue,
            PullFlags::empty(),
        ));
    }
    for topic in [BUSY.topic, BUSY.topic, QUIET.topic] {
        world.spawn(pop(world.link(), "popping", topic, false));
        world.spawn(pop(world.link(), "in-order", topic, true));
    }
    for client in ["left", "right"] {
        world.spawn(contend_for_lock(world.link(), client));
    }
    let jobs = [
        Job::Send(BUSY),
        Job::Send(REBORN),
        Job::Delay,
        Job::Timer,
        Job::Transaction,
        Job::RecreateTopic,
        Job::DeleteGroup,
        Job::ChangeSetting,
    ];
    for job in jobs {
        world.ledger.lock().busy_applications += 1;
        world.spawn(repeat(world.link(), job));
    }
}

#[derive(Clone, Copy)]
enum Job {
    Send(Queue),
    Delay,
    Timer,
    Transaction,
    RecreateTopic,
    DeleteGroup,
    ChangeSetting,
}

async fn repeat(mut link: Link, job: Job) {
    for round in 1.. {
        let pause = match job {
            Job::Send(BUSY) => 10..200,
            Job::Send(_) | Job::Delay | Job::Timer | Job::Transaction => 200..1500,
            Job::RecreateTopic | Job::DeleteGroup | Job::ChangeSetting => 1000..12_000,
        };
        pause_for(pause).await;
        if link.ledger.lock().is_winding_down {
            break;
        }
        match job {
            Job::Send(queue) => send(&mut link, queue).await,
            Job::Delay => send_delayed(&mut link).await,
            Job::Timer => send_timed(&mut link).await,
            Job::Transaction => transact(&mut link).await,
            Job::RecreateTopic => recreate_topic(&mut link).await,
            Job::DeleteGroup => make_and_delete_group(&mut link, format!("brief{round}")).await,
            Job::ChangeSetting => change_setting(&mut link, FIRST_MAX_MESSAGE_SIZE + round).await,
        }
    }
    link.ledger.lock().busy_applications -= 1;
}

pub(crate) async fn send_to_quiet_queue(mut link: Link) {
    for _ in 0..fastrand::u8(1..8) {
        send(&mut link, QUIET).await;
    }
}

fn log_offset_of(sent: &Sent) -> LogOffset {
    LogOffset::new(u64::from_str_radix(&sent.message_id[16..], 16).unwrap())
}

/// Returns the message's number and, after `SEND_OK`, the reply.
async fn try_send(
    link: &mut Link,
    queue: Queue,
    properties: &str,
    flags: RecordFlags,
) -> (MessageNumber, Option<Sent>) {
    let number = link.ledger.lock().begin_send(queue);
    let body = format!("message-{number}");
    match link
        .call(&send_request(queue, &body, properties, flags))
        .await
    {
        Some((SUCCESS, sent)) => (number, Some(sent)),
        _ => (number, None),
    }
}

async fn send(link: &mut Link, queue: Queue) {
    if let (number, Some(sent)) = try_send(link, queue, "", RecordFlags::empty()).await {
        let mut ledger = link.ledger.lock();
        ledger.settle(number, Fate::Stored(log_offset_of(&sent)));
        ledger.give_offset(number, sent.queue_offset);
    }
}

async fn send_delayed(link: &mut Link) {
    let properties = format!("DELAY\x01{}\x02", fastrand::u8(1..=2));
    if let (number, Some(_)) = try_send(link, LATER, &properties, RecordFlags::empty()).await {
        link.ledger.lock().settle(number, Fate::Promised);
    }
}

/// Some timers wait through several faults, and some of those are recalled.
async fn send_timed(link: &mut Link) {
    let delay = Duration::from_millis(fastrand::choice([500, 3000, 20_000, 90_000]).unwrap());
    let key = fastrand::u64(..);
    let properties = format!(
        "UNIQ_KEY\x01{key}\x02TIMER_DELAY_MS\x01{}\x02",
        delay.as_millis()
    );
    let (number, Some(sent)) = try_send(link, LATER, &properties, RecordFlags::empty()).await
    else {
        return;
    };
    if fastrand::u8(..4) > 0 {
        return link.ledger.lock().settle(number, Fate::Timed(delay));
    }
    let recall = RecallMessage {
        topic: LATER.topic.into(),
        handle: sent.recall_handle.unwrap(),
    };
    // A master that is alone answers a recall too, so a probe tells whether it is safe.
    let probe = send_request(link::PROBES, "probe", "", RecordFlags::empty());
    if let Some(master) = link.master().await
        && link::call(&master, &recall).await.is_ok()
        && matches!(link::call(&master, &probe).await, Ok((SUCCESS, _)))
    {
        link.ledger.lock().settle(number, Fate::Recalled);
    }
}

/// The producer repeats its decision until that is safe, as it would in answer to check-backs.
async fn transact(link: &mut Link) {
    let flags = |state| RecordFlags::empty().with_transaction_state(state);
    let properties = "TRAN_MSG\x01true\x02PGROUP\x01producers\x02";
    let (number, Some(sent)) =
        try_send(link, LATER, properties, flags(TransactionState::Prepared)).await
    else {
        return;
    };
    let (decision, fate) = if fastrand::u8(..4) == 0 {
        (TransactionState::RolledBack, Fate::RolledBack)
    } else {
        (TransactionState::Committed, Fate::Promised)
    };
    link.ledger.lock().settle(number, fate);
    pause_for(0..1500).await;
    let request = EndTransaction {
        producer_group: "producers".into(),
        queue_offset: sent.queue_offset,
        log_offset: log_offset_of(&sent).to_wire(),
        decision: flags(decision).bits(),
        transaction_id: sent.transaction_id,
        ..EndTransaction::default()
    };
    let probe = send_request(link::PROBES, "probe", "", RecordFlags::empty());
    loop {
        // A refusal may say that an earlier try has decided it. A probe then confirms that try.
        if let Some(master) = link.master().await
            && matches!(link::call(&master, &probe).await, Ok((SUCCESS, _)))
            && is_final(link::call(&master, &request).await)
            && matches!(link::call(&master, &probe).await, Ok((SUCCESS, _)))
        {
            return;
        }
        pause_for(200..600).await;
    }
}

fn is_final(answer: Result<(i32, ()), CallError>) -> bool {
    match answer {
        Ok(_) => true,
        Err(CallError::Refused(refusal)) => [
            "already decided",
            "find prepared transaction message failed",
            "lost in a failover",
            " wrong",
        ]
        .iter()
        .any(|cause| refusal.remark.contains(cause)),
        Err(_) => false,
    }
}

/// A consumer that goes wherever the broker sends it. One that commits also restarts now and then.
async fn consume(mut link: Link, group: &'static str, queue: Queue, commits: PullFlags) {
    link.ledger.lock().seen_by_group.entry(group).or_default();
    let mut offset = 0;
    loop {
        let is_winding_down = link.ledger.lock().is_winding_down;
        match fastrand::u8(..100) {
            _ if is_winding_down => {}
            0..=1 => pause_for(1000..15_000).await,
            2..=3 if !commits.is_empty() => {
                offset = committed(&mut link, group, queue).await.unwrap_or(offset)
            }
            _ => pause_for(0..200).await,
        }
        let request = pull_request(group, queue, offset, commits | PullFlags::MAY_HOLD);
        let Some((code, pulled)) = link.call(&request).await else {
            continue;
        };
        if code == PULL_OFFSET_MOVED {
            tracing::info!(
                group,
                ?queue,
                offset,
                to = pulled.next_offset,
                "a consumer was moved"
            );
        }
        for record in Record::all(&pulled.body) {
            link.ledger.lock().see(group, number_of(&record.unwrap()));
        }
        offset = pulled.next_offset;
    }
}

/// A consumer that fails on some messages. Those count as seen only once they have come again.
async fn pop(mut link: Link, group: &'static str, topic: &'static str, is_fifo: bool) {
    link.ledger.lock().seen_by_group.entry(group).or_default();
    let request = PopMessage {
        group: group.into(),
        topic: topic.into(),
        queue_id: ALL_QUEUES,
        max_messages: 32,
        hidden_millis: 1500,
        wait_millis: 1000,
        is_fifo: Some(is_fifo),
        ..PopMessage::default()
    };
    loop {
        pause_for(0..500).await;
        let Some((_, popped)) = link.call(&request).await else {
            continue;
        };
        for record in Record::all(&popped.body) {
            let record = record.unwrap();
            if fastrand::u8(..50) == 0 {
                continue;
            }
            link.ledger.lock().see(group, number_of(&record));
            let ack = AckMessage {
                group: group.into(),
                topic: topic.into(),
                queue_id: record.queue_id().to_wire(),
                offset: record.queue_offset().to_wire(),
                handle: format!("0 {}", popped.pop_time),
            };
            link.call(&ack).await;
        }
    }
}

fn offset_request(group: &str, queue: Queue) -> GetConsumerOffset {
    GetConsumerOffset {
        group: group.into(),
        topic: queue.topic.into(),
        queue_id: queue.id,
        zero_if_absent: Some(false),
    }
}

async fn committed(link: &mut Link, group: &str, queue: Queue) -> Option<i64> {
    let (_, committed) = link.call(&offset_request(group, queue)).await?;
    Some(committed.offset)
}

async fn contend_for_lock(mut link: Link, client: &'static str) {
    let request = || LockRequest {
        client_id: client.into(),
        consumer_group: "orderly".into(),
        mq_set: [MessageQueue::new(BUSY.topic, BROKER_NAME, BUSY.id)].into(),
    };
    loop {
        let asked_at = link.now();
        let answer = link.call(&LockQueues { body: request() }).await;
        if answer.is_some_and(|(_, locked)| !locked.queues.is_empty()) {
            link.ledger
                .lock()
                .take_lease(client, asked_at + CLIENTS_LEASE);
            pause_for(500..6000).await;
            if fastrand::bool() {
                continue;
            }
            link.ledger.lock().end_lease(client);
            // A release that arrives late would end this client's next lease, so it is seen
            // through.
            while link.call(&UnlockQueues { body: request() }).await.is_none() {}
            pause_for(500..1500).await;
        }
        pause_for(100..600).await;
    }
}

async fn recreate_topic(link: &mut Link) {
    let began = link.now();
    let topic = REBORN.topic.into();
    link.change_for_good(&DeleteTopic { topic }).await;
    link.ledger.lock().topic_deleted_at = began;
    pause_for(0..2000).await;
    link.change_for_good(&put_topic(REBORN.topic)).await;
}

async fn make_and_delete_group(link: &mut Link, group: String) {
    link.change_for_good(&pull_request(&group, BUSY, 0, PullFlags::COMMIT_OFFSET))
        .await;
    pause_for(0..7000).await;
    let request = DeleteGroup {
        group: group.clone(),
        with_offsets: Some(true),
    };
    link.change_for_good(&request).await;
    link.ledger.lock().deleted_groups.push(group);
}

async fn change_setting(link: &mut Link, size: u32) {
    let body = format!("maxMessageSize={size}").into();
    link.change_for_good(&UpdateSettings { body }).await;
    link.ledger.lock().max_message_size = size;
}
