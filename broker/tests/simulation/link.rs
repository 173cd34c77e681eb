//! An application's way to the master. Like a real client's, its route may be out of date.

use std::sync::Arc;
use std::time::Duration;

use retrorocket_fastjson::Text;
use retrorocket_message::flags::RecordFlags;
use retrorocket_remoting::code::SUCCESS;
use retrorocket_remoting::net::{CallError, Network, Peer, Pool};
use retrorocket_remoting::requests::{GetClusterInfo, PullFlags, PullMessage, SendMessage};
use retrorocket_remoting::typed::Request;
use tokio::time::{Instant, sleep};

use crate::ledger::{Queue, SharedLedger};
use crate::servers::{BROKER_NAME, CONTROLLERS, controller_address};

const TIMEOUT: Duration = Duration::from_secs(3);
const ROUTE_LIFE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Messages in this topic only show that sends are being confirmed.
pub(crate) const PROBES: Queue = Queue {
    topic: "Probes",
    id: 0,
};

pub(crate) async fn pause_for(millis: std::ops::Range<u64>) {
    sleep(Duration::from_millis(fastrand::u64(millis))).await;
}

pub(crate) fn send_request<'a>(
    queue: Queue,
    body: &'a str,
    properties: &'a str,
    flags: RecordFlags,
) -> SendMessage<'a> {
    SendMessage {
        topic: queue.topic.into(),
        queue_id: queue.id,
        sys_flag: flags.bits(),
        properties: Some(Text::plain(properties.as_bytes())),
        body: body.as_bytes(),
        ..SendMessage::default()
    }
}

pub(crate) fn pull_request(
    group: &str,
    queue: Queue,
    offset: i64,
    flags: PullFlags,
) -> PullMessage<'_> {
    PullMessage {
        group: group.into(),
        topic: queue.topic.into(),
        queue_id: queue.id,
        queue_offset: offset,
        max_messages: 32,
        sys_flag: (flags | PullFlags::HAS_SUBSCRIPTION).bits(),
        commit_offset: offset.into(),
        hold_millis: 1000.into(),
        expression: Some("*".into()),
        ..PullMessage::default()
    }
}

pub(crate) struct Link {
    pub(crate) ledger: SharedLedger,
    pub(crate) pool: Arc<Pool>,
    master: Option<(String, Instant)>,
}

impl Link {
    pub(crate) fn new(network: &Network, ledger: SharedLedger) -> Self {
        Self {
            ledger,
            pool: Pool::on(network).into(),
            master: None,
        }
    }

    pub(crate) fn now(&self) -> Duration {
        self.ledger.lock().now
    }

    /// A connection to the broker that a name server has lately called the master.
    pub(crate) async fn master(&mut self) -> Option<Peer> {
        if self
            .master
            .as_ref()
            .is_none_or(|(_, learned)| learned.elapsed() > ROUTE_LIFE)
        {
            let name_server = controller_address(fastrand::choice(CONTROLLERS)?).to_string();
            let request = GetClusterInfo::default();
            let asked = self
                .pool
                .call_or_hang_up(&name_server, &request, TIMEOUT / 6);
            if let Ok(Ok(info)) = tokio::time::timeout(TIMEOUT / 3, asked).await
                && let Some(master) = info
                    .broker_addr_table
                    .get(BROKER_NAME)
                    .and_then(|broker| broker.master())
            {
                self.master = Some((master.into(), Instant::now()));
            }
        }
        let peer = match &self.master {
            Some((address, _)) => self.pool.peer(address).await.ok(),
            None => None,
        };
        if peer.is_none() {
            self.master = None;
            sleep(RETRY_PAUSE).await;
        }
        peer
    }

    /// Returns the response code and the reply, or none after any failure.
    pub(crate) async fn call<R: Request>(&mut self, request: &R) -> Option<(i32, R::Reply)> {
        let master = self.master().await?;
        let answer = call(&master, request).await;
        if answer.is_err() {
            sleep(RETRY_PAUSE).await;
        }
        answer.ok()
    }

    /// Makes a change while the master has another replica in sync, and repeats it until that is
    /// so. A master that is alone takes changes too, but promises nothing about them.
    pub(crate) async fn change_for_good<R: Request>(&mut self, request: &R) {
        let probe = send_request(PROBES, "probe", "", RecordFlags::empty());
        loop {
            if let Some(master) = self.master().await
                && matches!(call(&master, &probe).await, Ok((SUCCESS, _)))
                && call(&master, request).await.is_ok()
                && matches!(call(&master, &probe).await, Ok((SUCCESS, _)))
            {
                return;
            }
            pause_for(200..600).await;
        }
    }
}

pub(crate) async fn call<R: Request>(
    peer: &Peer,
    request: &R,
) -> Result<(i32, R::Reply), CallError> {
    let answer = peer.exchange(request, TIMEOUT).finish().await;
    if let Err(CallError::Timeout(_)) = answer {
        peer.close();
    }
    answer
}
