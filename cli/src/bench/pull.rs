//! Reading a backlog as push consumers do: one pull in flight for each queue.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use retrorocket_remoting::code;
use retrorocket_remoting::frame;
use retrorocket_remoting::net::Peer;

use super::wire::{self, Wire};
use super::{Bench, Outcome, queue_ends};

pub(super) async fn run(bench: &Bench, broker: &Peer) -> Result<Outcome> {
    let queues = bench.queue_names();
    let ends = queue_ends(broker, &queues).await?;
    let filled: Vec<_> = queues
        .iter()
        .zip(ends)
        .filter(|(_, end)| *end > 0)
        .collect();
    ensure!(
        !filled.is_empty(),
        "the topics are empty; run `bench send` first"
    );
    let (started, deadline) = (Instant::now(), bench.deadline());
    let shares = filled
        .chunks(filled.len().div_ceil(bench.connections as usize))
        .map(|share| async move {
            let (mut wire, mut outcome) =
                (Wire::connect(&bench.address).await?, Outcome::default());
            let (mut next, mut open) = (vec![0; share.len()], share.len());
            let ask = |out: &mut Vec<u8>, index: usize, offset| {
                frame::write_request(
                    out,
                    index as i32,
                    false,
                    &wire::pull_request(share[index].0, offset, 0),
                )
            };
            (0..share.len()).for_each(|index| ask(&mut wire.out, index, 0));
            while open > 0 {
                wire.turn(|answer, out| {
                    let index = answer.opaque as usize;
                    ensure!(index < share.len(), "an answer to no request");
                    wire::check_records(answer.body, &mut next[index], |_| outcome.count += 1)?;
                    if answer.code != code::SUCCESS {
                        outcome.fail(|| wire::describe(answer));
                    }
                    if answer.code == code::SUCCESS && Instant::now() < deadline {
                        next[index] = if next[index] >= share[index].1 {
                            0
                        } else {
                            next[index]
                        };
                        ask(out, index, next[index]);
                    } else {
                        open -= 1;
                    }
                    Ok(())
                })
                .await?;
            }
            anyhow::Ok(outcome)
        });
    Ok(Outcome::sum(try_join_all(shares).await?, started))
}
