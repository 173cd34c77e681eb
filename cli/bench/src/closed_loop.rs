//! Closed-loop load: a fixed number of requests is in flight, and each answer starts the next.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use retrorocket_remoting::code;

use crate::connection::{TIMEOUT, describe_refusal};
use crate::options::Options;
use crate::outcome::{Outcome, Tally};
use crate::sockets::Sockets;
use crate::stream::Stream;

/// Each request in flight has a slot, whose number is the request's `opaque`. Only the requests of
/// this slot are timed, which keeps the samples few.
const TIMED_SLOT: i32 = 0;

struct Connection<W> {
    write_request: W,
    unsent: u64,
    timed_since: Instant,
}

/// Runs every connection until the time is up or the count is reached. It blocks meanwhile.
///
/// `new_writer` is called once for each connection. The function that it returns appends one
/// request, with the given `opaque`, to a buffer.
pub(crate) async fn run<W: FnMut(&mut Vec<u8>, i32)>(
    options: &Options,
    new_writer: impl Fn() -> W,
) -> Result<Outcome> {
    let share = match options.messages {
        Some(total) => total.div_ceil(options.connections.into()),
        None => u64::MAX,
    };
    let slots = share.min(options.in_flight.into());
    let mut sockets = Sockets::new()?;
    let mut writers = Vec::new();
    for _ in 0..options.connections {
        let address = &options.address;
        let stream = Stream::connect(&options.network, address).await;
        let stream = stream.with_context(|| format!("cannot connect to {address}"))?;
        let mut write_request = new_writer();
        let mut output = Vec::new();
        for slot in 0..slots {
            write_request(&mut output, slot as i32);
        }
        sockets.add(stream, output)?;
        writers.push(write_request);
    }

    let started = Instant::now();
    let deadline = started + options.duration();
    let begin = |write_request| Connection {
        write_request,
        unsent: share - slots,
        timed_since: started,
    };
    let mut connections: Vec<Connection<W>> = writers.into_iter().map(begin).collect();
    let mut in_flight = slots * u64::from(options.connections);
    let mut tally = Tally::default();
    let mut is_time_up = false;
    while in_flight > 0 {
        let turn = sockets.turn(Some(TIMEOUT), |number, answer, output| {
            if !answer.is_response() {
                return Ok(());
            }
            let is_expected = in_flight > 0 && (answer.opaque as u64) < slots;
            ensure!(is_expected, "an answer to no request");
            if answer.code == code::SUCCESS {
                tally.count += 1;
            } else {
                tally.add_error(|| describe_refusal(answer));
            }
            let connection = &mut connections[number];
            if answer.opaque == TIMED_SLOT {
                let now = Instant::now();
                tally.add_sample(now - connection.timed_since);
                connection.timed_since = now;
                is_time_up = now >= deadline;
            }
            if is_time_up || connection.unsent == 0 {
                in_flight -= 1;
            } else {
                connection.unsent -= 1;
                (connection.write_request)(output, answer.opaque);
            }
            Ok(())
        })?;
        ensure!(!turn.has_timed_out, "the server is silent");
        if let Some(failure) = turn.failure {
            return Err(failure);
        }
    }
    Ok(Outcome::new(vec![tally], started.elapsed()))
}
