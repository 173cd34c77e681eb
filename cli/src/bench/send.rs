//! Closed-loop load: each answer makes room for the next request.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use retrorocket_message::properties;
use retrorocket_remoting::bodies::{Registration, TopicConfig, TopicTable};
use retrorocket_remoting::code;
use retrorocket_remoting::frame;
use retrorocket_remoting::net::Peer;
use retrorocket_remoting::requests::{GetRoute, RegisterBroker};

use super::wire::{self, Sender, Wire};
use super::{Bench, Outcome, QueueName, TIMEOUT, queue_ends};

/// Runs every connection until the time or the count is up. `writer` makes a connection's request writer.
async fn drive<W: FnMut(&mut Vec<u8>, i32)>(
    bench: &Bench,
    writer: impl Fn() -> W,
) -> Result<Outcome> {
    let wires = try_join_all((0..bench.connections).map(|_| Wire::connect(&bench.address))).await?;
    let (started, deadline) = (Instant::now(), bench.deadline());
    let shares = wires.into_iter().map(|mut wire| {
        let mut write = writer();
        async move {
            let (mut outcome, mut sent_at) = (
                Outcome::default(),
                vec![Instant::now(); bench.in_flight as usize],
            );
            let mut left = bench
                .messages
                .map_or(u64::MAX, |all| all.div_ceil(bench.connections.into()));
            let mut open = left.min(bench.in_flight.into());
            left -= open;
            // A request's id is its slot, so an answer finds its start time.
            (0..open).for_each(|slot| write(&mut wire.out, slot as i32));
            while open > 0 {
                let mut now = None;
                wire.turn(|answer, out| {
                    let now = *now.get_or_insert_with(Instant::now);
                    ensure!(
                        (answer.opaque as usize) < sent_at.len(),
                        "an answer to no request"
                    );
                    let took = now - std::mem::replace(&mut sent_at[answer.opaque as usize], now);
                    match answer.code {
                        code::SUCCESS => outcome.count += 1,
                        _ => outcome.fail(|| wire::describe(answer)),
                    }
                    if answer.opaque == 0 {
                        outcome.sample(took);
                    }
                    if now < deadline && left > 0 {
                        left -= 1;
                        write(out, answer.opaque);
                    } else {
                        open -= 1;
                    }
                    Ok(())
                })
                .await?;
            }
            anyhow::Ok(outcome)
        }
    });
    Ok(Outcome::sum(try_join_all(shares).await?, started))
}

pub(super) async fn run(bench: &Bench, broker: &Peer) -> Result<Outcome> {
    bench.create_topics(broker).await?;
    let queues = &bench.queue_names();
    let before = if bench.no_check {
        Vec::new()
    } else {
        queue_ends(broker, queues).await?
    };
    let outcome = drive(bench, || {
        let (mut sender, mut number, mut queue) = (
            Sender::new(bench.body_bytes),
            fastrand::u64(..1 << 48),
            fastrand::usize(..queues.len()),
        );
        move |out: &mut Vec<u8>, opaque| {
            // Scrambled, since consecutive keys would share the index's cache lines.
            (number, queue) = (number + 1, (queue + 1) % queues.len());
            sender.write(
                out,
                opaque,
                &queues[queue],
                number.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 16,
            );
        }
    })
    .await?;
    if !bench.no_check {
        read_back(broker, queues, &before, outcome.count).await?;
    }
    Ok(outcome)
}

/// The queues must have grown by what was acknowledged, and the first and last new messages of some must be whole.
async fn read_back(
    broker: &Peer,
    queues: &[QueueName],
    before: &[i64],
    acknowledged: u64,
) -> Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    let after = loop {
        let after = queue_ends(broker, queues).await?;
        let stored = (after.iter().sum::<i64>() - before.iter().sum::<i64>()) as u64;
        if stored >= acknowledged {
            break after;
        }
        // A Java broker files messages some time after it acknowledges them.
        ensure!(
            Instant::now() < deadline,
            "{acknowledged} sends were acknowledged, but the queues grew by {stored}"
        );
        tokio::time::sleep(Duration::from_millis(100)).await;
    };
    for ((queue, &first), end) in queues
        .iter()
        .zip(before)
        .zip(after)
        .filter(|((_, first), end)| *first < end)
        .take(64)
    {
        for mut next in [first, (end - 8).max(first)] {
            let (pulled, mut is_whole) = (
                broker
                    .call(&wire::pull_request(queue, next, 0), TIMEOUT)
                    .await?,
                true,
            );
            wire::check_records(&pulled.body, &mut next, |record| {
                let key = format!("order-{:x}", wire::number_of(record));
                is_whole &= properties::get_str(record.properties, properties::KEYS) == Some(&key);
            })?;
            ensure!(
                is_whole && !pulled.body.is_empty(),
                "{queue:?} does not hold what was sent"
            );
        }
    }
    Ok(())
}

pub(super) async fn routes(bench: &Bench, name_server: &Peer) -> Result<Outcome> {
    let topic_config_table = bench
        .topic_names()
        .map(|name| {
            (
                name.clone(),
                TopicConfig::new(&name, bench.queues as i32, 6),
            )
        })
        .collect();
    let table = TopicTable {
        topic_config_table,
        ..TopicTable::default()
    };
    // The name server forgets it when this connection closes.
    let made_up = RegisterBroker {
        cluster: "Bench".into(),
        broker_name: "bench".into(),
        address: "127.0.0.1:1".into(),
        replication_address: Some("127.0.0.1:2".into()),
        body: Some(Registration {
            topic_config_serialize_wrapper: Some(table),
            ..Registration::default()
        }),
        ..RegisterBroker::default()
    };
    name_server.call(&made_up, TIMEOUT).await?;
    let requests = &bench
        .topic_names()
        .map(|topic| GetRoute { topic })
        .collect::<Vec<_>>();
    drive(bench, || {
        |out: &mut Vec<u8>, opaque| {
            frame::write_request(
                out,
                opaque,
                false,
                &requests[fastrand::usize(..requests.len())],
            )
        }
    })
    .await
}
