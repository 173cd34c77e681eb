//! Transactions: the first decision wins, and a producer that stays silent is asked.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use retrorocket_message::now_millis;
use retrorocket_message::properties::{self, DELAY, KEYS, PRODUCER_GROUP, UNIQUE_KEY};
use retrorocket_message::record::{Draft, Record, sys_flag};
use retrorocket_remoting::bodies::{OpenTransaction, OpenTransactions};
use retrorocket_remoting::code::{self, Refusal};
use retrorocket_remoting::requests::{CheckTransaction, EndTransaction, SettleTransaction};
use retrorocket_service::warn_throttled;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use crate::stats::{Counts, Event};
use crate::{Broker, BrokerSettings, append_refusal};

const MAX_OPEN: usize = 500_000;
const MAX_LISTED: usize = 2000;
const TICK: Duration = Duration::from_millis(500);
/// A producer queues 2000 checks and drops the rest.
const CHECKS_PER_TICK: usize = 500;

fn text<'a>(record: &Record<'a>, name: &[u8]) -> &'a str {
    properties::get_str(record.properties, name).unwrap_or_default()
}

impl Broker {
    pub(crate) fn admit_transaction(&self) -> Result<(), Refusal> {
        if self.store.open_transaction_count() >= MAX_OPEN {
            let remark = format!(
                "{MAX_OPEN} transactions are undecided, which is the limit; see `mqadmin listTransactions`"
            );
            return Err(Refusal::new(code::SYSTEM_BUSY, remark));
        }
        Ok(())
    }

    /// Runs on the connection's task, so that of two decisions sent in order the first does win.
    pub(crate) fn end_transaction(&self, request: EndTransaction) -> Result<(), Refusal> {
        if !matches!(
            request.decision,
            sys_flag::COMMITTED | sys_flag::ROLLED_BACK
        ) {
            return Ok(());
        }
        let offset = request.log_offset as u64;
        if self.is_of_lost_message(request.transaction_id.as_deref(), offset) {
            return Err(Refusal::system(
                "the prepared message was lost in a failover",
            ));
        }
        let decide = || {
            self.decide(offset, request.decision, |record| match () {
                () if text(record, PRODUCER_GROUP) != request.producer_group => {
                    Err("the producer group wrong")
                }
                () if record.queue_offset() != request.queue_offset as u64 => {
                    Err("the transaction state table offset wrong")
                }
                () => Ok(()),
            })
        };
        let is_at_hand = offset >= self.store.cached_from() && self.store.knows_transaction(offset);
        let result = if is_at_hand {
            decide()
        } else {
            block_in_place(decide)
        };
        result.inspect_err(|refusal| {
            warn_throttled!(
                "the decision on log offset {offset} was not taken: {}",
                refusal.remark
            )
        })
    }

    pub(crate) fn settle_transaction(&self, request: SettleTransaction) -> Result<(), Refusal> {
        let decision = if request.commit {
            sys_flag::COMMITTED
        } else {
            sys_flag::ROLLED_BACK
        };
        self.decide(request.log_offset as u64, decision, |_| Ok(()))?;
        self.store.sync().map_err(Refusal::system)
    }

    fn decide(
        &self,
        offset: u64,
        decision: i32,
        check: impl FnOnce(&Record<'_>) -> Result<(), &'static str>,
    ) -> Result<(), Refusal> {
        // A decision is one-way, so it is still taken while the broker is stopping.
        if self.is_slave() {
            self.refuse_writes()?;
        }
        let mut buffer = Vec::new();
        let record = self
            .store
            .record_at(offset, &mut buffer)
            .map_err(Refusal::system)?;
        let record = record.filter(|record| record.transaction_state() == sys_flag::PREPARED);
        let record =
            record.ok_or_else(|| Refusal::system("find prepared transaction message failed"))?;
        check(&record).map_err(Refusal::system)?;
        if !self.store.knows_transaction(offset) {
            self.store
                .learn_transactions(offset)
                .map_err(Refusal::system)?;
        }
        let draft = Draft {
            sys_flag: record.sys_flag() & !sys_flag::TRANSACTION | decision,
            prepared_offset: offset,
            body: if decision == sys_flag::COMMITTED {
                record.body
            } else {
                &[]
            },
            ..record.to_draft()
        };
        let mut changed = Vec::new();
        properties::write_changed(&mut changed, record.properties, &[(DELAY, None)]);
        // Writing them again can add a final separator, which the longest properties have no room for.
        let properties = if changed.len() < record.properties.len() {
            &changed
        } else {
            record.properties
        };
        self.store
            .append_one(&draft, properties)
            .map_err(append_refusal)?;
        if decision == sys_flag::COMMITTED {
            self.stats.lock().count_now(
                Event::Put,
                &record.topic_name(),
                "",
                Counts::call(1, record.bytes().len()),
            );
        }
        Ok(())
    }

    pub(crate) fn open_transactions(&self, with_inherited: bool) -> io::Result<OpenTransactions> {
        if with_inherited {
            self.store.learn_transactions(0)?;
        }
        let (mut transactions, mut buffer) = (Vec::new(), Vec::new());
        for offset in self.store.open_transactions(0, MAX_LISTED) {
            let Some(record) = self.store.record_at(offset, &mut buffer)? else {
                self.store.forget_transaction(offset);
                continue;
            };
            transactions.push(OpenTransaction {
                message_id: retrorocket_message::record::MessageId {
                    host: self.host,
                    log_offset: offset,
                }
                .to_string(),
                topic: record.topic_name().into(),
                producer_group: text(&record, PRODUCER_GROUP).chars().take(255).collect(),
                keys: text(&record, KEYS).chars().take(255).collect(),
                store_time: record.store_time(),
            });
        }
        Ok(OpenTransactions {
            total: self.store.open_transaction_count() as u64,
            transactions,
        })
    }
}

/// When to ask about each undecided transaction past the horizon.
struct Checker {
    /// Transactions below this log offset are scheduled, or were decided before they needed to be.
    seen_to: u64,
    /// Due time, log offset, and checks so far.
    schedule: BTreeSet<(i64, u64, u32)>,
}

impl Checker {
    fn has_work(&self, broker: &Broker, now: i64) -> bool {
        self.schedule.first().is_some_and(|next| next.0 <= now)
            || !broker.store.open_transactions(self.seen_to, 1).is_empty()
    }

    fn tick(&mut self, broker: &Broker, settings: &BrokerSettings, now: i64) -> io::Result<()> {
        for offset in broker.store.open_transactions(self.seen_to, usize::MAX) {
            let stored = broker.store.store_time_at(offset)?.unwrap_or(now).min(now);
            self.schedule.insert((
                stored + settings.first_check_after.as_millis() as i64,
                offset,
                0,
            ));
            self.seen_to = offset + 1;
        }
        let (mut buffer, mut asked) = (Vec::new(), 0);
        while let Some(entry @ (_, offset, checks)) = self
            .schedule
            .first()
            .copied()
            .filter(|next| next.0 <= now && asked < CHECKS_PER_TICK)
        {
            let record = if broker.store.is_known_decided(offset) {
                None
            } else {
                broker.store.record_at(offset, &mut buffer)?
            };
            self.schedule.remove(&entry);
            let Some(record) = record else {
                broker.store.forget_transaction(offset);
                continue;
            };
            let immune_seconds = text(&record, b"CHECK_IMMUNITY_TIME_IN_SECONDS")
                .parse::<u32>()
                .unwrap_or(0);
            let immune_until = record
                .store_time()
                .saturating_add(i64::from(immune_seconds) * 1000);
            if immune_seconds > 0 && immune_until > now {
                self.schedule.insert((immune_until, offset, checks));
            } else if checks >= settings.max_checks {
                warn_throttled!(
                    "transaction {} is still undecided; settle it with `mqadmin settleTransaction`",
                    record.id()
                );
            } else {
                asked += usize::from(ask(broker, &record));
                self.schedule.insert((
                    now + (settings.check_interval.as_millis() as i64).max(1),
                    offset,
                    checks + 1,
                ));
            }
        }
        Ok(())
    }
}

/// True if a producer of the group was there to be asked.
fn ask(broker: &Broker, record: &Record<'_>) -> bool {
    let producer = broker
        .clients
        .lock()
        .any_producer(text(record, PRODUCER_GROUP));
    let (id, unique_key) = (
        record.id().to_string(),
        properties::get_str(record.properties, UNIQUE_KEY).map(String::from),
    );
    let check = CheckTransaction {
        queue_offset: record.queue_offset() as i64,
        log_offset: record.log_offset() as i64,
        message_id: unique_key.clone().or(Some(id.clone())),
        offset_message_id: Some(id),
        transaction_id: unique_key,
        body: record.bytes().into(),
    };
    producer.is_some_and(|producer| producer.notify(&check).is_ok())
}

/// Runs on masters only.
pub(crate) async fn check_back(broker: Arc<Broker>, stop: CancellationToken) {
    let mut checker = Checker {
        seen_to: broker.store.transaction_horizon(),
        schedule: BTreeSet::new(),
    };
    while stop
        .run_until_cancelled(tokio::time::sleep(TICK))
        .await
        .is_some()
    {
        let (settings, now) = (broker.settings(), now_millis());
        if settings.check_transactions
            && checker.has_work(&broker, now)
            && let Err(error) = block_in_place(|| checker.tick(&broker, &settings, now))
        {
            warn_throttled!("cannot check transactions: {error}");
        }
    }
}
