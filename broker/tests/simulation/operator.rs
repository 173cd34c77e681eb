//! What an operator does and asks, over the network.

use std::time::Duration;

use retrorocket_controller::{Command, Outcome};
use retrorocket_message::record::Record;
use retrorocket_remoting::code::{PULL_NOT_FOUND, SUCCESS};
use retrorocket_remoting::net::CallError;
use retrorocket_remoting::requests::*;

use crate::applications::{CONSUMED, REBORN, number_of, put_topic};
use crate::ledger::{Queue, Survivor};
use crate::link::{self, Link, PROBES, pause_for, pull_request};
use crate::network::HostId;
use crate::servers::{CONTROLLERS, REPLICAS, controller_address, replica_address};

const TIMEOUT: Duration = Duration::from_secs(6);

pub(crate) async fn create_topics(mut link: Link) {
    while link.call(&put_topic(PROBES.topic)).await.is_none() {}
    for queue in CONSUMED.into_iter().chain([REBORN]) {
        link.change_for_good(&put_topic(queue.topic)).await;
    }
}

/// Returns whether the replica is the master now.
pub(crate) async fn hand_over(mut link: Link, to: HostId) -> bool {
    let to = Some(replica_address(to).to_string());
    link.call(&HandOver { to }).await.is_some()
}

pub(crate) async fn force_election(link: Link, host: HostId) {
    let address = replica_address(host).to_string();
    // It fails while the controllers have no leader, and is then repeated.
    _ = link
        .pool
        .call_or_hang_up(&address, &TakeOver {}, TIMEOUT)
        .await;
}

/// What `doctor` would list, for each replica that answers.
pub(crate) async fn findings(link: Link) -> Vec<(HostId, String)> {
    let mut all = Vec::new();
    for host in REPLICAS {
        let address = replica_address(host).to_string();
        if let Ok(reply) = link
            .pool
            .call_or_hang_up(&address, &GetFindings {}, TIMEOUT)
            .await
        {
            all.extend(reply.findings.into_iter().map(|finding| (host, finding)));
        }
    }
    all
}

/// Whether a controller leads a majority, which `doctor` also asks.
pub(crate) async fn controllers_can_decide(link: Link) -> bool {
    let request = CommandControllers {
        body: serde_json::to_vec(&Command::ListControllers).unwrap(),
    };
    for host in CONTROLLERS {
        let address = controller_address(host).to_string();
        if let Ok(reply) = link.pool.call_or_hang_up(&address, &request, TIMEOUT).await
            && let Outcome::Done(_) = serde_json::from_slice(&reply).unwrap()
        {
            return true;
        }
    }
    false
}

/// A message has expired once any replica has deleted it.
async fn first_unexpired(link: &Link, queue: Queue) -> Result<i64, CallError> {
    let request = GetMinOffset {
        topic: queue.topic.into(),
        queue_id: queue.id,
    };
    let mut first = 0;
    for host in REPLICAS {
        let address = replica_address(host).to_string();
        first = first.max(link.pool.call(&address, &request, TIMEOUT).await?.offset);
    }
    Ok(first)
}

/// What one replica would serve as the master.
pub(crate) struct Inventory {
    pub(crate) consumed: Vec<Survivor>,
    pub(crate) reborn: Vec<Survivor>,
    pub(crate) returned_groups: Vec<String>,
    pub(crate) max_message_size: u32,
}

pub(crate) async fn take_inventory(link: Link, host: HostId) -> Result<Inventory, CallError> {
    let peer = link.pool.peer(&replica_address(host).to_string()).await?;
    let read = async |queue: Queue| -> Result<Vec<Survivor>, CallError> {
        let mut survivors = Vec::new();
        let mut offset = first_unexpired(&link, queue).await?;
        loop {
            let request = pull_request("TOOLS_CONSUMER", queue, offset, PullFlags::empty());
            let (code, pulled) = link::call(&peer, &request).await?;
            for record in Record::all(&pulled.body).map(Result::unwrap) {
                survivors.push(Survivor {
                    number: number_of(&record),
                    log_offset: record.log_offset(),
                });
            }
            offset = pulled.next_offset;
            match code {
                PULL_NOT_FOUND if offset >= pulled.max_offset => return Ok(survivors),
                SUCCESS => {}
                _ => pause_for(10..50).await,
            }
        }
    };
    let mut consumed = Vec::new();
    for queue in CONSUMED {
        consumed.extend(read(queue).await?);
    }
    let reborn = read(REBORN).await?;

    // A follower would relay a request for one offset to its master.
    let (_, offsets) = link::call(&peer, &GetAllOffsets { known: None }).await?;
    let offsets = offsets.body.unwrap().offset_table;
    let mut returned_groups = link.ledger.lock().deleted_groups.clone();
    returned_groups.retain(|group| {
        let suffix = format!("@{group}");
        offsets.keys().any(|key| key.ends_with(&suffix))
    });

    let (_, settings) = link::call(&peer, &GetSettings {}).await?;
    let settings = String::from_utf8(settings.body).unwrap();
    let size = settings
        .lines()
        .find_map(|line| line.strip_prefix("maxMessageSize="));
    Ok(Inventory {
        consumed,
        reborn,
        returned_groups,
        max_message_size: size.unwrap().parse().unwrap(),
    })
}
