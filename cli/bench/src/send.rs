//! The `send` workload: sends as fast as the broker answers, and then reads some messages back.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use retrorocket_remoting::net::Peer;

use crate::closed_loop;
use crate::connection::{ControlConnection, TIMEOUT};
use crate::messages::{self, NO_HOLD, SendWriter};
use crate::options::Options;
use crate::outcome::Outcome;
use crate::queues::{self, Queue};

const MAX_CHECKED_QUEUES: usize = 64;
/// How many of a queue's last messages are read back.
const CHECKED_TAIL_MESSAGES: i64 = 8;
const GROWTH_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) async fn run(options: &Options) -> Result<Outcome> {
    let control = ControlConnection::open(options).await?;
    let broker = &control.peer;
    queues::create_topics(broker, options).await?;
    let queues = queues::all(options);
    if options.no_check {
        return send(options, &queues).await;
    }

    let old_ends = queues::end_offsets(broker, &queues).await?;
    let outcome = send(options, &queues).await?;
    let new_ends = wait_for_growth(broker, &queues, &old_ends, outcome.count).await?;
    let grown = (0..queues.len()).filter(|&index| old_ends[index] < new_ends[index]);
    for index in grown.take(MAX_CHECKED_QUEUES) {
        let first = old_ends[index];
        let tail = (new_ends[index] - CHECKED_TAIL_MESSAGES).max(first);
        read_back(broker, &queues[index], first).await?;
        read_back(broker, &queues[index], tail).await?;
    }
    Ok(outcome)
}

async fn send(options: &Options, queues: &[Queue]) -> Result<Outcome> {
    let new_writer = || {
        let mut writer = SendWriter::new(options);
        let mut sequence = fastrand::u64(..1 << 48);
        let mut queue_index = fastrand::usize(..queues.len());
        move |output: &mut Vec<u8>, opaque| {
            sequence += 1;
            queue_index = (queue_index + 1) % queues.len();
            writer.write(output, opaque, &queues[queue_index], scramble(sequence));
        }
    };
    closed_loop::run(options, new_writer).await
}

/// Consecutive keys would share cache lines in the broker's index, and flatter it.
fn scramble(sequence: u64) -> u64 {
    sequence.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 16
}

/// Waits until the queues have grown by all that was acknowledged, and returns their end offsets.
/// A Java broker adds a message to its queue some time after it acknowledges the send.
async fn wait_for_growth(
    broker: &Peer,
    queues: &[Queue],
    old_ends: &[i64],
    acknowledged: u64,
) -> Result<Vec<i64>> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let ends = queues::end_offsets(broker, queues).await?;
        let stored = (ends.iter().sum::<i64>() - old_ends.iter().sum::<i64>()) as u64;
        if stored >= acknowledged {
            return Ok(ends);
        }
        ensure!(
            Instant::now() < deadline,
            "{acknowledged} sends were acknowledged, but the queues grew by {stored}"
        );
        tokio::time::sleep(GROWTH_POLL_INTERVAL).await;
    }
}

/// Pulls once, and fails unless the answer holds messages as this workload writes them.
async fn read_back(broker: &Peer, queue: &Queue, offset: i64) -> Result<()> {
    let request = messages::pull_request(queue, offset, NO_HOLD);
    let pulled = broker.call(&request, TIMEOUT).await?;
    let mut keys_match = true;
    messages::check_records(&pulled.body, offset, |record| {
        keys_match &= messages::key_matches_body(record);
    })?;
    ensure!(
        keys_match && !pulled.body.is_empty(),
        "{queue} does not hold what was sent"
    );
    Ok(())
}
