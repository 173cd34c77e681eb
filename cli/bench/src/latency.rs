//! The `latency` workload: open-loop sends at a fixed rate, to a consumer that waits for them.
//!
//! Times count from when a send was due, so a stall is charged to every message that it delays.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use retrorocket_remoting::code;

use crate::connection::{ControlConnection, LoadConnection, describe_refusal, write_request};
use crate::messages::{self, SendWriter};
use crate::options::Options;
use crate::outcome::{Outcome, Tally};
use crate::queues::{self, Queue};

const HOLD_MILLIS: i64 = 15_000;
/// The first send waits this long, so that the consumer's pulls reach the broker before it.
const START_DELAY: Duration = Duration::from_millis(200);

/// When each message is due. Messages are numbered from zero.
#[derive(Clone, Copy)]
struct Schedule {
    start: Instant,
    interval_seconds: f64,
    messages: u64,
}

impl Schedule {
    fn due(&self, number: u64) -> Instant {
        self.start + Duration::from_secs_f64(self.interval_seconds * number as f64)
    }
}

pub(crate) async fn run(options: &Options) -> Result<Outcome> {
    let control = ControlConnection::open(options).await?;
    queues::create_topics(&control.peer, options).await?;
    let queues = queues::all(options);
    let ends = queues::end_offsets(&control.peer, &queues).await?;
    let consumer = LoadConnection::open(options).await?;
    let (producer, socket) = LoadConnection::open_with_writer(options).await?;

    let schedule = Schedule {
        start: Instant::now() + START_DELAY,
        interval_seconds: 1.0 / f64::from(options.rate),
        messages: options.seconds * u64::from(options.rate),
    };
    // The sends have a thread of their own, since a runtime's timers are good to a millisecond.
    let sending = tokio::task::spawn_blocking({
        let writer = SendWriter::new(options);
        let queues = queues.clone();
        move || send_on_schedule(socket, writer, &queues, schedule)
    });
    let (mut deliveries, answers, ()) = tokio::try_join!(
        time_deliveries(options, consumer, &queues, ends, schedule),
        time_answers(producer, schedule),
        async { sending.await? },
    )?;

    let mut outcome = Outcome::new(vec![answers], schedule.start.elapsed());
    outcome.delivery_micros = deliveries.percentiles();
    Ok(outcome)
}

/// A send's `opaque` is the number of its message.
fn send_on_schedule(
    mut socket: impl Write,
    mut writer: SendWriter,
    queues: &[Queue],
    schedule: Schedule,
) -> Result<()> {
    // By default Linux lets a sleep run 50 µs over, which would count as latency.
    #[cfg(target_os = "linux")]
    rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1))?;

    for number in 0..schedule.messages {
        let queue = &queues[number as usize % queues.len()];
        let mut frame = Vec::new();
        writer.write(&mut frame, number as i32, queue, number);
        let due = schedule.due(number);
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        socket.write_all(&frame)?;
    }
    Ok(())
}

async fn time_answers(mut producer: LoadConnection, schedule: Schedule) -> Result<Tally> {
    let mut answers = Tally::default();
    while answers.count < schedule.messages {
        producer
            .exchange(|answer, _| {
                ensure!(
                    answer.code == code::SUCCESS,
                    "a send failed with {}",
                    describe_refusal(answer)
                );
                let number = u64::from(answer.opaque as u32);
                answers.count += 1;
                answers.add_sample(schedule.due(number).elapsed());
                Ok(())
            })
            .await?;
    }
    Ok(answers)
}

/// Keeps one held pull open for each queue. A pull's `opaque` is the index of its queue.
async fn time_deliveries(
    options: &Options,
    mut consumer: LoadConnection,
    queues: &[Queue],
    mut next_offsets: Vec<i64>,
    schedule: Schedule,
) -> Result<Tally> {
    let write_pull = |output: &mut Vec<u8>, index: usize, offset: i64| {
        let request = messages::pull_request(&queues[index], offset, HOLD_MILLIS);
        write_request(&options.network, output, index as i32, &request);
    };
    for (index, offset) in next_offsets.iter().enumerate() {
        write_pull(&mut consumer.output, index, *offset);
    }

    let mut deliveries = Tally::default();
    while deliveries.count < schedule.messages {
        consumer
            .exchange(|answer, output| {
                ensure!(
                    matches!(answer.code, code::SUCCESS | code::PULL_NOT_FOUND),
                    "a pull failed with {}",
                    describe_refusal(answer)
                );
                let index = answer.opaque as usize;
                let next_offset = next_offsets
                    .get_mut(index)
                    .context("an answer to no request")?;
                *next_offset = messages::check_records(answer.body, *next_offset, |record| {
                    // Another producer's message may hold a number too large to make a time of.
                    let number = messages::number_of(record).min(schedule.messages);
                    deliveries.count += 1;
                    deliveries.add_sample(schedule.due(number).elapsed());
                })?;
                write_pull(output, index, *next_offset);
                Ok(())
            })
            .await?;
    }
    Ok(deliveries)
}
