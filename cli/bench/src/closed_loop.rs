//! Closed-loop load: a fixed number of requests is in flight, and each answer starts the next.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use retrorocket_remoting::code;

use crate::connection::{LoadConnection, describe_refusal};
use crate::options::Options;
use crate::outcome::{Outcome, Tally};

/// Only the requests of this slot are timed, which keeps the samples few.
const TIMED_SLOT: usize = 0;

/// Runs every connection until the time is up or the count is reached.
///
/// `new_writer` is called once for each connection. The function that it returns appends one
/// request, with the given `opaque`, to a buffer.
pub(crate) async fn run<W: FnMut(&mut Vec<u8>, i32)>(
    options: &Options,
    new_writer: impl Fn() -> W,
) -> Result<Outcome> {
    let opening = (0..options.connections).map(|_| LoadConnection::open(&options.address));
    let connections = try_join_all(opening).await?;

    let started = Instant::now();
    let deadline = started + options.duration();
    let runs = connections
        .into_iter()
        .map(|connection| run_connection(options, connection, new_writer(), deadline));
    let tallies = try_join_all(runs).await?;
    Ok(Outcome::new(tallies, started.elapsed()))
}

/// Each request in flight has a slot. The slot's number is the request's `opaque`, by which the
/// answer finds when the request was sent.
async fn run_connection(
    options: &Options,
    mut connection: LoadConnection,
    mut write_request: impl FnMut(&mut Vec<u8>, i32),
    deadline: Instant,
) -> Result<Tally> {
    let mut tally = Tally::default();
    let mut sent_at = vec![Instant::now(); options.in_flight as usize];
    let mut unsent = match options.messages {
        Some(total) => total.div_ceil(options.connections.into()),
        None => u64::MAX,
    };
    let mut in_flight = unsent.min(options.in_flight.into());
    unsent -= in_flight;
    for slot in 0..in_flight {
        write_request(&mut connection.output, slot as i32);
    }

    while in_flight > 0 {
        // The answers of one read arrive together, so the clock is read once for all of them.
        let mut read_at = None;
        connection
            .exchange(|answer, output| {
                let now = *read_at.get_or_insert_with(Instant::now);
                let slot = answer.opaque as usize;
                ensure!(slot < sent_at.len(), "an answer to no request");
                if answer.code == code::SUCCESS {
                    tally.count += 1;
                } else {
                    tally.add_error(|| describe_refusal(answer));
                }
                if slot == TIMED_SLOT {
                    tally.add_sample(now - sent_at[slot]);
                }
                if now < deadline && unsent > 0 {
                    unsent -= 1;
                    sent_at[slot] = now;
                    write_request(output, answer.opaque);
                } else {
                    in_flight -= 1;
                }
                Ok(())
            })
            .await?;
    }
    Ok(tally)
}
