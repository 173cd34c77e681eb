//! Changing the master on purpose: for an operator, and before a stop.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use retrorocket_failover::{StoreId, Wish};
use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::requests::{HandOver, TakeOver};
use tokio::time::{sleep, timeout};

use super::relay::{MAX_PAUSE, RELAY_TIME};
use super::{Course, Failover};
use crate::Broker;

const POLL: Duration = Duration::from_millis(5);
/// A Java client's time between asking for routes, and a margin.
const ROUTE_POLL: Duration = Duration::from_secs(35);
const TAKE_OVER_TIMEOUT: Duration = Duration::from_secs(5);

fn failover_of(broker: &Broker) -> Result<&Failover, Refusal> {
    broker
        .failover
        .as_ref()
        .ok_or_else(|| Refusal::system("this broker does not have enableControllerMode=true"))
}

impl Failover {
    /// Repeats the wish for each new roster until the epoch is over.
    async fn wish_for_election(&self, wish: Wish, limit: Duration) -> bool {
        let mut rosters = self.roster.subscribe();
        let epoch = rosters.borrow().epoch;
        let elected = async {
            while let Some(version) = Some(rosters.borrow_and_update())
                .filter(|it| it.epoch == epoch)
                .map(|it| it.version)
            {
                *self.wish.lock() = Some((version, wish.clone()));
                self.report_now.send_replace(());
                _ = rosters.changed().await;
            }
        };
        let is_elected = timeout(limit, elected).await.is_ok();
        *self.wish.lock() = None;
        is_elected
    }

    async fn hand_over(&self, broker: &Broker, to: Option<StoreId>) -> Result<(), Refusal> {
        let (store, epoch, own) = (&broker.store, self.epoch(), self.identity.store);
        if epoch == 0 {
            return Err(Refusal::system("this broker is not the master"));
        }
        if to == Some(own) {
            return Ok(());
        }
        if !self
            .roster
            .borrow()
            .in_sync
            .iter()
            .any(|member| *member != own && to.is_none_or(|to| to == *member))
        {
            return Err(Refusal::system(if to.is_some() {
                "that replica is not in sync"
            } else {
                "no other replica is in sync"
            }));
        }
        let (paused, started) = (Course::paused(), Instant::now());
        if self.roster.borrow().epoch != epoch {
            return Ok(());
        }
        self.set_course(paused.clone());
        let quiesce = async {
            while !self.admitted.is_empty() {
                sleep(POLL).await;
            }
            // The second round brings the progress that the first made held.
            self.settle(store, epoch)
                .await
                .and(self.settle(store, epoch).await)
                .ok()?;
            self.lead(store, epoch, |leadership| {
                leadership.successor(to, Default::default())
            })?
        };
        let successor = timeout(MAX_PAUSE / 2, quiesce).await.ok().flatten();
        if let Some(successor) = successor
            && self
                .wish_for_election(
                    Wish::HandOver(successor),
                    MAX_PAUSE.saturating_sub(started.elapsed()),
                )
                .await
        {
            return Ok(());
        }
        self.change_course(|course| {
            if *course == paused {
                Course::Local
            } else {
                course.clone()
            }
        });
        let cause = if successor.is_some() {
            "the controller did not decide"
        } else {
            "the other replicas did not catch up"
        };
        Err(Refusal::system(format!("{cause} in time")))
    }
}

pub(crate) async fn hand_over(broker: Arc<Broker>, request: HandOver) -> Result<(), Refusal> {
    let failover = failover_of(&broker)?;
    let find = |address: String| {
        let found = failover
            .roster
            .borrow()
            .replicas
            .iter()
            .find(|(_, replica)| replica.address == address)
            .map(|it| *it.0);
        found.ok_or_else(|| {
            Refusal::system(format!("{address} is not a replica of {}", broker.name))
        })
    };
    let to = request.to.map(find).transpose()?;
    // A task of its own, so that a caller who hangs up leaves no wish behind.
    let broker = broker.clone();
    tokio::spawn(async move { failover_of(&broker)?.hand_over(&broker, to).await })
        .await
        .map_err(Refusal::system)?
}

pub(crate) async fn take_over(broker: Arc<Broker>, _: TakeOver) -> Result<(), Refusal> {
    let wish = async move {
        let is_elected = failover_of(&broker)?
            .wish_for_election(Wish::TakeOver, TAKE_OVER_TIMEOUT)
            .await;
        is_elected
            .then_some(())
            .ok_or_else(|| Refusal::system("the controller did not decide in time"))
    };
    tokio::spawn(wish).await.map_err(Refusal::system)?
}

/// Hands over, and relays until every client has asked for routes again or has gone.
pub(crate) async fn before_stop(broker: &Broker, has_clients: impl Fn() -> bool) {
    let Some(failover) = &broker.failover else {
        return;
    };
    failover.is_leaving.store(true, SeqCst);
    // It may be elected again while it relays.
    loop {
        if failover.epoch() != 0 {
            match failover.hand_over(broker, None).await {
                Ok(()) => {
                    tracing::info!("handed over; relaying for clients that still have this address")
                }
                Err(refusal) => {
                    return tracing::warn!("stopping without a handover: {}", refusal.remark);
                }
            }
        }
        sleep(POLL * 10).await;
        match failover.course() {
            _ if failover.epoch() != 0 => {}
            // The new master waits for this replica until it has connected.
            Course::Paused { .. } => {}
            Course::Relayed { until, .. }
                if has_clients() && Instant::now() + RELAY_TIME < until + ROUTE_POLL => {}
            _ => return,
        }
    }
}
