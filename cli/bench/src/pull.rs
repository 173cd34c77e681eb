//! The `pull` workload: reads a backlog as push consumers do, with one pull in flight a queue.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use retrorocket_remoting::code;

use crate::connection::{ControlConnection, LoadConnection, describe_refusal, write_request};
use crate::messages::{self, NO_HOLD};
use crate::options::Options;
use crate::outcome::{Outcome, Tally};
use crate::queues::{self, Queue};

/// Reads one queue from its start to its end, over and over.
struct Reader {
    queue: Queue,
    next_offset: i64,
    end_offset: i64,
}

impl Reader {
    fn write_pull(&mut self, output: &mut Vec<u8>, opaque: i32) {
        if self.next_offset >= self.end_offset {
            self.next_offset = 0;
        }
        let request = messages::pull_request(&self.queue, self.next_offset, NO_HOLD);
        write_request(output, opaque, &request);
    }
}

pub(crate) async fn run(options: &Options) -> Result<Outcome> {
    let control = ControlConnection::open(&options.address).await?;
    let queues = queues::all(options);
    let ends = queues::end_offsets(&control.peer, &queues).await?;
    let mut readers = Vec::new();
    for (queue, end_offset) in queues.into_iter().zip(ends) {
        if end_offset > 0 {
            readers.push(Reader {
                queue,
                next_offset: 0,
                end_offset,
            });
        }
    }
    ensure!(
        !readers.is_empty(),
        "the topics are empty; run `bench send` first"
    );

    let started = Instant::now();
    let deadline = started + options.duration();
    let readers_per_connection = readers.len().div_ceil(options.connections as usize);
    let runs = readers
        .chunks_mut(readers_per_connection)
        .map(|readers| run_connection(&options.address, readers, deadline));
    let tallies = try_join_all(runs).await?;
    Ok(Outcome::new(tallies, started.elapsed()))
}

/// A pull's `opaque` is the index of its reader.
async fn run_connection(address: &str, readers: &mut [Reader], deadline: Instant) -> Result<Tally> {
    let mut connection = LoadConnection::open(address).await?;
    for (index, reader) in readers.iter_mut().enumerate() {
        reader.write_pull(&mut connection.output, index as i32);
    }

    let mut tally = Tally::default();
    let mut in_flight = readers.len();
    while in_flight > 0 {
        connection
            .exchange(|answer, output| {
                let reader = readers
                    .get_mut(answer.opaque as usize)
                    .context("an answer to no request")?;
                reader.next_offset =
                    messages::check_records(answer.body, reader.next_offset, |_| tally.count += 1)?;
                if answer.code != code::SUCCESS {
                    tally.add_error(|| describe_refusal(answer));
                    in_flight -= 1;
                } else if Instant::now() < deadline {
                    reader.write_pull(output, answer.opaque);
                } else {
                    in_flight -= 1;
                }
                Ok(())
            })
            .await?;
    }
    Ok(tally)
}
