//! Work on all of the broker's state: every few seconds, at a stop, and for tools.

use std::io;
use std::sync::Arc;

use retrorocket_store::{Config, Store};

use crate::consume::{Corrections, LostPulls, Membership, ParkedPulls};
use crate::delivery::{Holds, Timers};
use crate::restart::SavedClients;
use crate::role::CurrentRole;
use crate::settings::{BrokerRole, BrokerSettings};
use crate::state::{
    Accounts, ConsumeModes, Cuts, DelayProgress, Groups, HiddenMessages, Locks, Offsets,
    QueueStarts, Quotas, SharedSettings, Tables, Topics, fold_offset_journal,
};
use crate::stats::Stats;
use crate::table::Promotion;

pub struct Maintenance {
    pub(crate) store: Arc<Store>,
    pub(crate) tables: Arc<Tables>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) role: Arc<CurrentRole>,
    pub(crate) cuts: Arc<Cuts>,
    pub(crate) corrections: Arc<Corrections>,
    pub(crate) hidden: Arc<HiddenMessages>,
    pub(crate) holds: Arc<Holds>,
    pub(crate) locks: Arc<Locks>,
    pub(crate) membership: Arc<Membership>,
    pub(crate) parked_pulls: Arc<ParkedPulls>,
    pub(crate) lost_pulls: Arc<LostPulls>,
    pub(crate) timers: Arc<Timers>,
    pub(crate) stats: Arc<Stats>,
}

impl Maintenance {
    /// Drops what has expired.
    pub fn sweep(&self) {
        self.membership.expire();
        self.stats.check_date();
        self.stats.note_appends();
        let role = self.role.get();
        // A replica does not see renewals, so only its master can tell that a lease has ended.
        if role.owns_tables() {
            self.locks.expire();
        }
        if role.is_leader() {
            self.cuts.grow_older();
            self.hidden.sweep();
            self.holds.release_absent();
        }
        self.corrections.expire();
        self.parked_pulls.expire();
        self.lost_pulls.expire();
        self.store
            .queues()
            .retire(|topic| self.topics.get(topic).is_none());
    }

    /// Saves the groups' members and locks. Call this while the clients are still connected.
    pub fn save_clients(&self) -> io::Result<()> {
        let config = self.store.config();
        let saved = SavedClients {
            time: config.clock.wall_time(),
            members: self.membership.to_expected(),
            locks: self.locks.to_saved(),
        };
        saved.save(config)
    }

    /// Saves every table, and closes the store even if one of them fails.
    pub fn close(&self) -> io::Result<()> {
        let saved = self.tables.close();
        if let Err(error) = self.timers.save() {
            tracing::warn!(%error, "the next start has to replay more of the timed messages");
        }
        self.store.close().and(saved)
    }
}

/// Reads a store's tables, and changes nothing.
pub fn check_metadata(config: &Config) -> io::Result<()> {
    Topics::load(config, Arc::default())?;
    Groups::load(config)?;
    Offsets::read_file(config)?;
    DelayProgress::read_file(config)?;
    QueueStarts::read_file(config)?;
    Cuts::read_file(config)?;
    Quotas::read_file(config)?;
    HiddenMessages::read_file(config)?;
    ConsumeModes::read_file(config)?;
    Accounts::read_file(config)?;
    SharedSettings::read_file(config)?;
    Ok(())
}

/// Writes what only the journals hold into the files that Java reads. The broker must be stopped.
pub fn fold_journals(config: &Config) -> io::Result<()> {
    check_metadata(config)?;
    fold_offset_journal(config)?;
    Topics::load(config, Arc::default())?.table().save()?;
    Groups::load(config)?.table().save()
}

/// Checks a restored store's tables. Consumers may have read further than its log goes, so its end
/// is marked as after a lossy election.
pub fn complete_restore(settings: &BrokerSettings, store: &Arc<Store>) -> io::Result<()> {
    fold_journals(store.config())?;
    // A slave's log goes on as its master's does.
    if settings.role == BrokerRole::Slave && !settings.has_failover {
        return Ok(());
    }
    let shared_end = store.log().end();
    Cuts::load(store.clone())?.begin_term(Promotion::LossyElection { shared_end })
}
