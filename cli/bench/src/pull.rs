//! The `pull` workload: reads a backlog as push consumers do, with one pull in flight a queue.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use retrorocket_fastjson::Text;
use retrorocket_message::consumer::SQL92;
use retrorocket_remoting::code;
use retrorocket_remoting::frame::Frame;

use crate::connection::{ControlConnection, LoadConnection, describe_refusal, write_request};
use crate::messages::{self, FIRST_TAG, NO_HOLD};
use crate::options::Options;
use crate::outcome::{Outcome, Tally};
use crate::queues::{self, Queue};

/// Reads one queue from its start to its end, over and over.
struct Reader {
    queue: Queue,
    next_offset: i64,
    end_offset: i64,
    is_filtered: bool,
}

impl Reader {
    fn write_pull(&mut self, options: &Options, output: &mut Vec<u8>, opaque: i32) {
        if self.next_offset >= self.end_offset {
            self.next_offset = 0;
        }
        let mut request = messages::pull_request(&self.queue, self.next_offset, NO_HOLD);
        if options.sql {
            request.expression = Some(format!("TAGS = '{FIRST_TAG}' AND KEYS IS NOT NULL").into());
            request.expression_type = Some(SQL92.into());
        } else if self.is_filtered {
            request.expression = Some(FIRST_TAG.into());
        }
        write_request(&options.network, output, opaque, &request);
    }

    /// Returns whether the reader can go on.
    fn take_answer(&mut self, answer: &Frame<'_>, tally: &mut Tally) -> Result<bool> {
        let has_no_match = self.is_filtered && answer.code == code::PULL_RETRY_IMMEDIATELY;
        if answer.code != code::SUCCESS && !has_no_match {
            tally.add_error(|| describe_refusal(answer));
            return Ok(false);
        }
        self.next_offset = if self.is_filtered {
            tally.count += messages::count_filtered_records(answer.body)?;
            let next = answer.field("nextBeginOffset").and_then(Text::to_i64);
            next.context("an answer has no next offset")?
        } else {
            messages::check_records(answer.body, self.next_offset, |_| tally.count += 1)?
        };
        Ok(true)
    }
}

pub(crate) async fn run(options: &Options) -> Result<Outcome> {
    let control = ControlConnection::open(options).await?;
    let queues = queues::all(options);
    let ends = queues::end_offsets(&control.peer, &queues).await?;
    let mut readers = Vec::new();
    for (queue, end_offset) in queues.into_iter().zip(ends) {
        if end_offset > 0 {
            readers.push(Reader {
                queue,
                next_offset: 0,
                end_offset,
                is_filtered: options.tags > 1,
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
        .map(|readers| run_connection(options, readers, deadline));
    let tallies = try_join_all(runs).await?;
    Ok(Outcome::new(tallies, started.elapsed()))
}

/// A pull's `opaque` is the index of its reader.
async fn run_connection(
    options: &Options,
    readers: &mut [Reader],
    deadline: Instant,
) -> Result<Tally> {
    let mut connection = LoadConnection::open(options).await?;
    for (index, reader) in readers.iter_mut().enumerate() {
        reader.write_pull(options, &mut connection.output, index as i32);
    }

    let mut tally = Tally::default();
    let mut in_flight = readers.len();
    while in_flight > 0 {
        connection
            .exchange(|answer, output| {
                let reader = readers
                    .get_mut(answer.opaque as usize)
                    .context("an answer to no request")?;
                let can_go_on = reader.take_answer(answer, &mut tally)?;
                let is_done = options.once && reader.next_offset >= reader.end_offset;
                if can_go_on && !is_done && Instant::now() < deadline {
                    reader.write_pull(options, output, answer.opaque);
                } else {
                    in_flight -= 1;
                }
                Ok(())
            })
            .await?;
    }
    Ok(tally)
}
