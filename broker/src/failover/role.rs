//! Doing what the roster says: leading, following or waiting. One task does it, so no two roles overlap.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use retrorocket_failover::{Duty, Leadership, Roster};
use retrorocket_message::now_millis;
use retrorocket_remoting::bodies::MASTER_ID;
use tokio::task::{JoinSet, block_in_place};
use tokio_util::sync::CancellationToken;

use super::{Course, Failover, follow};
use crate::settings::Role;
use crate::{Broker, BrokerSettings, delay, transactions};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// A follower often hears of an election before the new master does.
const QUIET_ATTEMPTS: u64 = 2;

/// Runs until it is dropped. A master's own work ends at `stop`.
pub(crate) async fn run(broker: Arc<Broker>, stop: CancellationToken) {
    let Some(failover) = &broker.failover else {
        return;
    };
    let (identity, mut rosters) = (&failover.identity, failover.roster.subscribe());
    loop {
        let roster = rosters.borrow_and_update().clone();
        let duty = roster.duty(identity.store, identity.run, &identity.history());
        // A master cares only for the end of its epoch, and the others for addresses too.
        let is_over = |next: &Roster| {
            next.epoch != roster.epoch
                || (duty != Duty::Lead
                    && places(next, identity.store) != places(&roster, identity.store))
        };
        let changed = async { rosters.wait_for(is_over).await.is_ok() };
        if duty == Duty::Lead {
            match failover.promote(&broker) {
                Ok(()) => failover.reign(&broker, &stop, changed).await,
                Err(error) => broker
                    .store
                    .fail(format!("cannot become the master: {error}")),
            }
            tokio::time::sleep(RETRY_PAUSE * u32::from(broker.store.failure().is_some())).await;
            continue;
        }
        broker.take_role(
            Role::Slave,
            roster
                .replicas
                .get(&identity.store)
                .map_or(BrokerSettings::UNASSIGNED_ID, |it| it.id),
        );
        let master = roster
            .replicas
            .get(&roster.master)
            .filter(|_| matches!(duty, Duty::Follow(_)));
        let work = async {
            for attempt in 1_u64.. {
                let trouble = match master {
                    Some(master) => {
                        let Err(error) =
                            follow::copy(&broker, failover, roster.epoch, master).await;
                        format!("not replicating from {}: {error}", master.address)
                    }
                    None => format!("no controller has named a master of {} yet", broker.name),
                };
                broker.replication.is_confirmed.store(false, SeqCst);
                if attempt > QUIET_ATTEMPTS {
                    broker.replication.set_trouble(Some(trouble));
                }

                tokio::time::sleep(RETRY_PAUSE).await;
            }
        };
        tokio::select! {
            _ = changed => broker.replication.is_confirmed.store(false, SeqCst),
            () = work => {}
        }
    }
}

fn places(roster: &Roster, own: u64) -> [Option<&retrorocket_failover::Replica>; 2] {
    [own, roster.master].map(|store| roster.replicas.get(&store))
}

impl Failover {
    fn promote(&self, broker: &Broker) -> io::Result<()> {
        let (store, roster) = (&broker.store, self.roster.borrow().clone());
        if roster.duty(
            self.identity.store,
            self.identity.run,
            &self.identity.history(),
        ) != Duty::Lead
        {
            return Ok(());
        }
        let start = store.log_end();
        self.identity
            .save_history(store, self.identity.history().begin(roster.epoch, start))?;
        self.identity.is_clean.store(true, SeqCst);
        block_in_place(|| {
            broker.clamp_progress()?;
            if roster.is_lossy {
                self.corrections.begin(store);
            }
            store.lead()
        })?;
        broker.locks.lock().restart_leases(now_millis());
        broker.grace.renew();
        *self.leading.lock() = Some(Leadership::new(&roster, start, Instant::now()));
        self.epoch.store(roster.epoch, SeqCst);
        let latest = self.roster.borrow();
        self.lead(store, roster.epoch, |leadership| leadership.adopt(&latest));
        drop(latest);
        broker.take_role(Role::SyncMaster, MASTER_ID);
        broker.replication.set_trouble(None);
        self.set_course(Course::Local);
        tracing::info!(
            "this broker is the master of epoch {}, from log offset {start}",
            roster.epoch
        );
        Ok(())
    }

    async fn reign(&self, broker: &Arc<Broker>, stop: &CancellationToken, ended: impl Future) {
        if self.epoch() == 0 {
            return;
        }
        let (stop, mut workers) = (stop.child_token(), JoinSet::new());
        workers.spawn(delay::deliver(broker.clone(), stop.clone()));
        workers.spawn(transactions::check_back(broker.clone(), stop.clone()));
        ended.await;
        // Only a handover is followed by relaying. After a partition, requests arrive that clients gave up on long ago.
        self.set_course(if matches!(self.course(), Course::Paused { .. }) {
            Course::paused()
        } else {
            Course::Local
        });
        self.corrections.end();
        broker.store.follow();
        let leading = self.leading.lock();
        tracing::info!(
            "this broker is no longer the master: epoch {} is over",
            self.epoch.swap(0, SeqCst)
        );
        drop(leading);
        self.wake_all();
        stop.cancel();
        workers.join_all().await;
    }
}

impl Broker {
    fn take_role(&self, role: Role, id: i64) {
        let _no_other_change = self.settings_file.lock();
        let settings = self.settings();
        if (settings.role, settings.id) != (role, id) || id == MASTER_ID {
            *self.settings.write() = Arc::new(BrokerSettings {
                role,
                id,
                ..BrokerSettings::clone(&settings)
            });
            self.register_again();
        }
    }
}
