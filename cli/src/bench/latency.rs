//! Open-loop load. Times count from when a send was due, so a stall is charged to every message it delays.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use retrorocket_remoting::code;
use retrorocket_remoting::frame;
use retrorocket_remoting::net::Peer;

use super::wire::{self, Sender, Wire};
use super::{Bench, Outcome, Percentiles, queue_ends};

const HOLD_MILLIS: i64 = 15_000;

pub(super) async fn run(bench: &Bench, broker: &Peer) -> Result<Outcome> {
    bench.create_topics(broker).await?;
    let queues = bench.queue_names();
    let mut next = queue_ends(broker, &queues).await?;
    let ask = |out: &mut Vec<u8>, index: usize, offset| {
        frame::write_request(
            out,
            index as i32,
            false,
            &wire::pull_request(&queues[index], offset, HOLD_MILLIS),
        );
    };
    let mut consumer = Wire::connect(&bench.address).await?;
    next.iter()
        .enumerate()
        .for_each(|(index, offset)| ask(&mut consumer.out, index, *offset));
    let (mut producer, mut socket) = Wire::connect(&bench.address).await?.with_writer()?;

    let (total, started) = (
        bench.seconds * u64::from(bench.rate),
        Instant::now() + Duration::from_millis(200),
    );
    let interval = 1.0 / f64::from(bench.rate);
    let due = move |number: u64| started + Duration::from_secs_f64(interval * number as f64);
    // Its own thread, since a runtime's timers are only good to a millisecond.
    let (mut sender, targets) = (Sender::new(bench.body_bytes), queues.clone());
    let pacer = tokio::task::spawn_blocking(move || {
        #[cfg(target_os = "linux")]
        rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1))?;
        for number in 0..total {
            let mut out = Vec::new();
            sender.write(
                &mut out,
                number as i32,
                &targets[number as usize % targets.len()],
                number,
            );
            std::thread::sleep(due(number).saturating_duration_since(Instant::now()));
            let mut rest = &out[..];
            while !rest.is_empty() {
                match socket.write(rest) {
                    Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                        std::thread::yield_now()
                    }
                    written => rest = &rest[written?..],
                }
            }
        }
        anyhow::Ok(())
    });

    let (mut answers, mut deliveries) = (Outcome::default(), Outcome::default());
    let hear_answers = async {
        while answers.count < total {
            producer
                .turn(|answer, _| {
                    ensure!(
                        answer.code == code::SUCCESS,
                        "a send failed with {}",
                        wire::describe(answer)
                    );
                    answers.count += 1;
                    answers.sample(due(answer.opaque as u32 as u64).elapsed());
                    Ok(())
                })
                .await?;
        }
        anyhow::Ok(())
    };
    let consume = async {
        while deliveries.count < total {
            consumer
                .turn(|answer, out| {
                    ensure!(
                        matches!(answer.code, code::SUCCESS | code::PULL_NOT_FOUND),
                        "a pull failed with {}",
                        wire::describe(answer)
                    );
                    let next = next
                        .get_mut(answer.opaque as usize)
                        .context("an answer to no request")?;
                    wire::check_records(answer.body, next, |record| {
                        deliveries.count += 1;
                        deliveries.sample(due(wire::number_of(record).min(total)).elapsed());
                    })?;
                    ask(out, answer.opaque as usize, *next);
                    Ok(())
                })
                .await?;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(consume, hear_answers, async { pacer.await? })?;
    Ok(Outcome {
        delivery_micros: Percentiles::of(deliveries.samples),
        ..Outcome::sum(vec![answers], started)
    })
}
