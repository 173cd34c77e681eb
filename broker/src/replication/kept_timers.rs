//! A follower's asking its master to write timers forward, in either mode. The follower's retention
//! may reach a log file first, and keeps it for as long as timers wait in it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use retrorocket_core::delivery::{MasterAnswer, Timers};
use retrorocket_message::LogOffset;
use retrorocket_remoting::code::SYSTEM_BUSY;
use retrorocket_remoting::net::{CallError, Network, Pool};
use retrorocket_remoting::requests::{ForwardTimers, GetRuntimeInfo, WAITING_TIMERS};
use retrorocket_service::warn_throttled;

use super::Replication;

const INTERVAL: Duration = Duration::from_secs(1);
/// The master may have to copy a whole log file.
const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) async fn ask_for_ever(
    timers: Arc<Timers>,
    replication: Arc<Replication>,
    network: Network,
) -> Infallible {
    let mut last_master = None;
    loop {
        tokio::time::sleep(INTERVAL).await;
        let master = replication.followed_master();
        if master != last_master {
            timers.forget_answer();
            last_master.clone_from(&master);
        }
        if let Some(file_end) = timers.file_to_ask_about()
            && let Some(master) = master
        {
            match ask(&Pool::on(&network), &master, file_end).await {
                Ok(answer) => timers.note_answer(file_end, answer),
                // The copies are on their way to the replicas.
                Err(CallError::Refused(refusal)) if refusal.code == SYSTEM_BUSY => {}
                Err(error) => warn_throttled!(
                    master,
                    %error,
                    "a log file is kept, since the master has not written its timed messages forward"
                ),
            }
        }
    }
}

/// A Java master gives no answer to a request that it does not know, so its status comes first.
async fn ask(pool: &Pool, master: &str, file_end: LogOffset) -> Result<MasterAnswer, CallError> {
    let status = pool.call(master, &GetRuntimeInfo {}, TIMEOUT).await?;
    if !status.table.contains_key(WAITING_TIMERS) {
        return Ok(MasterAnswer::KnowsNoTimers);
    }
    let before = file_end.to_wire();
    pool.call(master, &ForwardTimers { before }, TIMEOUT)
        .await?;
    Ok(MasterAnswer::Forwarded)
}
