//! Making the core's parts, and handing each the ones that it uses.

use std::io;
use std::net::SocketAddrV4;
use std::path::PathBuf;
use std::sync::Arc;

use retrorocket_store::Store;

use crate::admin::{
    Findings, GroupAdmin, Progress, Resets, SettingsAdmin, TopicAdmin, UnreadMessages,
};
use crate::consume::{
    Corrections, DiskReaders, Lookup, LostPulls, Membership, ParkedPulls, Positions, Reader,
    Selectors, Stalls,
};
use crate::delivery::{DelayedMessages, Holds, Pops, Retries, Timers, Transactions};
use crate::events::RouteEvents;
use crate::maintenance::Maintenance;
use crate::produce::{Appender, Intake};
use crate::restart::SavedClients;
use crate::role::{CurrentRole, Follower, Slaves};
use crate::settings::{BrokerSettings, LiveSettings};
use crate::state::{
    Accounts, ConsumeModes, Cuts, DelayProgress, Deletions, FilterClasses, FilterServers, Grace,
    Groups, HiddenMessages, Locks, Members, Offsets, QueueStarts, Quotas, SharedSettings, Tables,
    Topics,
};
use crate::stats::Stats;
use crate::terms::Terms;

/// The parts of one broker. It has no behaviour of its own, and no part can reach it.
pub struct Core {
    pub store: Arc<Store>,
    pub settings: Arc<LiveSettings>,
    pub events: Arc<RouteEvents>,
    pub role: Arc<CurrentRole>,
    pub slaves: Arc<Slaves>,
    pub stats: Arc<Stats>,
    pub state: State,

    pub intake: Arc<Intake>,
    pub consume: Consume,
    pub retries: Arc<Retries>,
    pub pops: Arc<Pops>,
    pub timers: Arc<Timers>,
    pub transactions: Transactions,
    pub admin: Admin,

    pub terms: Arc<Terms>,
    pub maintenance: Arc<Maintenance>,
}

#[derive(Clone)]
pub struct State {
    pub topics: Arc<Topics>,
    pub groups: Arc<Groups>,
    pub offsets: Arc<Offsets>,
    pub hidden: Arc<HiddenMessages>,
    pub consume_modes: Arc<ConsumeModes>,
    pub delay_progress: Arc<DelayProgress>,
    pub deletions: Arc<Deletions>,
    pub locks: Arc<Locks>,
    pub queue_starts: Arc<QueueStarts>,
    pub cuts: Arc<Cuts>,
    pub quotas: Arc<Quotas>,
    pub accounts: Arc<Accounts>,
    pub shared_settings: Arc<SharedSettings>,
    /// The tables above, as replication sees them.
    pub tables: Arc<Tables>,

    pub members: Arc<Members>,
    pub filter_classes: Arc<FilterClasses>,
    pub filter_servers: Arc<FilterServers>,
    grace: Arc<Grace>,
}

pub struct Consume {
    pub reader: Arc<Reader>,
    pub membership: Arc<Membership>,
    pub parked_pulls: Arc<ParkedPulls>,
    pub lost_pulls: Arc<LostPulls>,
    pub stalls: Arc<Stalls>,
    pub positions: Positions,
    pub lookup: Arc<Lookup>,
}

pub struct Admin {
    pub topics: TopicAdmin,
    pub groups: GroupAdmin,
    pub progress: Progress,
    pub resets: Resets,
    pub findings: Findings,
    pub settings: SettingsAdmin,
    pub unread: Arc<UnreadMessages>,
}

impl Core {
    /// The broker follows nobody until [`Terms`] gives it a role. Changes of settings are saved in
    /// `settings_file`, and `host` goes into the ids of messages.
    pub fn open(
        store: Arc<Store>,
        settings: BrokerSettings,
        settings_file: Option<PathBuf>,
        host: SocketAddrV4,
    ) -> io::Result<Self> {
        let clock = store.config().clock.clone();
        let events = Arc::new(RouteEvents::default());
        let stats = Arc::new(Stats::new(clock.clone()));
        let on_change = {
            let store = store.clone();
            let events = events.clone();
            move |settings: &BrokerSettings| {
                store.tune(settings.store_tuning());
                events.broker_changed();
            }
        };
        let settings = Arc::new(LiveSettings::new(settings, settings_file, clock.clone()));
        settings.watch(on_change);
        store.check_space()?;
        let state = State::load(&store, &settings, &events, &stats)?;
        let role = Arc::new(CurrentRole::new(
            Follower::Replica { id: None },
            events.clone(),
            clock,
        ));
        let appender = Arc::new(Appender {
            store: store.clone(),
            host,
        });
        let timers = Timers::load(
            store.clone(),
            appender.clone(),
            role.clone(),
            state.topics.clone(),
            stats.clone(),
        )?;
        let shared = Shared {
            settings,
            corrections: Corrections::new(state.cuts.clone(), state.offsets.clone()).into(),
            role,
            appender,
            timers: timers.into(),
            store,
            events,
            stats,
            state,
        };

        let consume = shared.consume()?;
        let retries = Arc::new(shared.retries());
        let pops = Arc::new(shared.pops(&consume, retries.clone()));
        Ok(Self {
            intake: shared.intake().into(),
            retries,
            transactions: shared.transactions(),
            admin: shared.admin(&consume),
            terms: shared.terms(&pops).into(),
            maintenance: shared.maintenance(&consume, &pops).into(),
            pops,
            consume,
            timers: shared.timers,
            slaves: Arc::default(),
            store: shared.store,
            settings: shared.settings,
            events: shared.events,
            role: shared.role,
            stats: shared.stats,
            state: shared.state,
        })
    }
}

impl State {
    fn load(
        store: &Arc<Store>,
        settings: &Arc<LiveSettings>,
        events: &Arc<RouteEvents>,
        stats: &Arc<Stats>,
    ) -> io::Result<Self> {
        let config = store.config();
        let clock = &config.clock;
        let saved = SavedClients::take(config)?;
        let topics = Arc::new(Topics::load(config, events.clone())?);
        let groups = Arc::new(Groups::load(config)?);
        let offsets = Arc::new(Offsets::load(store.clone())?);
        let hidden = Arc::new(HiddenMessages::load(store.clone())?);
        let consume_modes = Arc::new(ConsumeModes::load(config)?);
        let delay_progress = Arc::new(DelayProgress::load(store.clone())?);
        let locks = Arc::new(Locks::restore(saved.locks, clock.clone()));
        let queue_starts = Arc::new(QueueStarts::load(store.clone())?);
        let cuts = Arc::new(Cuts::load(store.clone())?);
        let quotas = Arc::new(Quotas::load(config)?);
        let accounts = Arc::new(Accounts::load(config, &settings.get())?);
        if let Some(gate) = accounts.gate().cloned() {
            settings.watch(move |settings| gate.set_report_only(settings.only_reports_refusals));
        }
        let shared_settings = Arc::new(SharedSettings::load(config, settings.clone())?);
        let filter_classes = Arc::new(FilterClasses::load(config));

        let forget_topic = {
            let filter_classes = filter_classes.clone();
            let stats = stats.clone();
            move |topic: &str| {
                filter_classes.forget_topic(topic);
                stats.forget_topic(topic);
            }
        };
        let deletions = Arc::new(Deletions::new(store.clone(), Box::new(forget_topic)));

        // A deletion goes before the table that may hold the topic's next life, and a queue's start
        // before the offsets that are measured against it.
        let tables = Tables::new(vec![
            deletions.clone(),
            topics.table(),
            groups.table(),
            quotas.clone(),
            accounts.clone(),
            shared_settings.clone(),
            cuts.clone(),
            locks.clone(),
            queue_starts.clone(),
            consume_modes.clone(),
            hidden.clone(),
            offsets.clone(),
            delay_progress.clone(),
        ]);

        let grace = Grace::new(saved.members, clock.clone());
        // No client can know of a broker that has never run.
        let has_run_before = !topics.all().is_empty();
        if has_run_before {
            grace.begin();
        }
        topics.add_built_in(&settings.get());
        groups.add_built_in();

        Ok(Self {
            topics,
            groups,
            offsets,
            hidden,
            consume_modes,
            delay_progress,
            deletions,
            locks,
            queue_starts,
            cuts,
            quotas,
            accounts,
            shared_settings,
            tables: tables.into(),
            members: Members::new(settings.get().stable_address.is_some(), clock.clone()).into(),
            filter_classes,
            filter_servers: FilterServers::new(events.clone(), clock.clone()).into(),
            grace: grace.into(),
        })
    }
}

/// The lower parts, from which the others are made.
struct Shared {
    store: Arc<Store>,
    settings: Arc<LiveSettings>,
    events: Arc<RouteEvents>,
    role: Arc<CurrentRole>,
    stats: Arc<Stats>,
    appender: Arc<Appender>,
    corrections: Arc<Corrections>,
    timers: Arc<Timers>,
    state: State,
}

impl Shared {
    fn intake(&self) -> Intake {
        Intake {
            store: self.store.clone(),
            appender: self.appender.clone(),
            role: self.role.clone(),
            topics: self.state.topics.clone(),
            groups: self.state.groups.clone(),
            quotas: self.state.quotas.clone(),
            members: self.state.members.clone(),
            stats: self.stats.clone(),
        }
    }

    fn consume(&self) -> io::Result<Consume> {
        let state = &self.state;
        let clock = &self.store.config().clock;
        let membership = Arc::new(self.membership());
        let parked_pulls = Arc::new(ParkedPulls::new(state.members.clone(), clock.clone()));
        let lost_pulls = Arc::new(LostPulls::new(state.members.clone(), clock.clone()));
        let stalls = Arc::new(self.stalls(membership.clone()));
        let reader = Reader {
            store: self.store.clone(),
            appender: self.appender.clone(),
            role: self.role.clone(),
            topics: state.topics.clone(),
            groups: state.groups.clone(),
            offsets: state.offsets.clone(),
            corrections: self.corrections.clone(),
            filter_classes: state.filter_classes.clone(),
            parked_pulls: parked_pulls.clone(),
            lost_pulls: lost_pulls.clone(),
            stalls: stalls.clone(),
            selectors: Selectors {
                members: state.members.clone(),
                grace: state.grace.clone(),
            },
            stats: self.stats.clone(),
            disk_readers: DiskReaders::new()?,
            held_count: Default::default(),
            held_bytes: Default::default(),
            damage: Default::default(),
        };
        let positions = Positions {
            store: self.store.clone(),
            topics: state.topics.clone(),
            groups: state.groups.clone(),
            offsets: state.offsets.clone(),
            hidden: state.hidden.clone(),
            corrections: self.corrections.clone(),
        };
        let lookup = Lookup {
            store: self.store.clone(),
        };
        Ok(Consume {
            reader: reader.into(),
            membership,
            parked_pulls,
            lost_pulls,
            stalls,
            positions,
            lookup: lookup.into(),
        })
    }

    fn membership(&self) -> Membership {
        let state = &self.state;
        Membership {
            settings: self.settings.clone(),
            role: self.role.clone(),
            topics: state.topics.clone(),
            groups: state.groups.clone(),
            members: state.members.clone(),
            grace: state.grace.clone(),
            filter_servers: state.filter_servers.clone(),
            filter_classes: state.filter_classes.clone(),
            changed_groups: Default::default(),
            on_change: Default::default(),
        }
    }

    fn stalls(&self, membership: Arc<Membership>) -> Stalls {
        Stalls {
            store: self.store.clone(),
            settings: self.settings.clone(),
            offsets: self.state.offsets.clone(),
            locks: self.state.locks.clone(),
            members: self.state.members.clone(),
            membership,
            watch: Default::default(),
            restarts: Default::default(),
            on_restart: Default::default(),
        }
    }

    fn retries(&self) -> Retries {
        Retries {
            store: self.store.clone(),
            appender: self.appender.clone(),
            role: self.role.clone(),
            topics: self.state.topics.clone(),
            groups: self.state.groups.clone(),
            stats: self.stats.clone(),
        }
    }

    fn pops(&self, consume: &Consume, retries: Arc<Retries>) -> Pops {
        let holds = Holds {
            hidden: self.state.hidden.clone(),
            membership: consume.membership.clone(),
            role: self.role.clone(),
            clock: self.store.config().clock.clone(),
        };
        Pops {
            holds: holds.into(),
            store: self.store.clone(),
            settings: self.settings.clone(),
            role: self.role.clone(),
            topics: self.state.topics.clone(),
            offsets: self.state.offsets.clone(),
            hidden: self.state.hidden.clone(),
            reader: consume.reader.clone(),
            retries,
            stats: self.stats.clone(),
            lobbies: Default::default(),
            bytes_in_use: Default::default(),
            starting: Default::default(),
            being_placed: Default::default(),
            cold_turns: tokio::sync::Semaphore::new(Pops::COLD_TURNS),
        }
    }

    fn transactions(&self) -> Transactions {
        Transactions {
            store: self.store.clone(),
            appender: self.appender.clone(),
            stats: self.stats.clone(),
        }
    }

    fn admin(&self, consume: &Consume) -> Admin {
        let state = &self.state;
        let unread = Arc::new(UnreadMessages {
            store: self.store.clone(),
            role: self.role.clone(),
            groups: state.groups.clone(),
            offsets: state.offsets.clone(),
            hidden: state.hidden.clone(),
            delay_progress: state.delay_progress.clone(),
            timers: self.timers.clone(),
        });
        self.store
            .watch_retention(Arc::<UnreadMessages>::downgrade(&unread));
        Admin {
            topics: TopicAdmin {
                store: self.store.clone(),
                topics: state.topics.clone(),
                deletions: state.deletions.clone(),
                queue_starts: state.queue_starts.clone(),
                quotas: state.quotas.clone(),
                tables: state.tables.clone(),
            },
            groups: GroupAdmin {
                hidden: state.hidden.clone(),
                consume_modes: state.consume_modes.clone(),
                groups: state.groups.clone(),
                offsets: state.offsets.clone(),
                filter_classes: state.filter_classes.clone(),
                stats: self.stats.clone(),
            },
            progress: Progress {
                hidden: state.hidden.clone(),
                store: self.store.clone(),
                topics: state.topics.clone(),
                offsets: state.offsets.clone(),
                members: state.members.clone(),
            },
            resets: Resets {
                hidden: state.hidden.clone(),
                topics: state.topics.clone(),
                groups: state.groups.clone(),
                offsets: state.offsets.clone(),
                lookup: consume.lookup.clone(),
            },
            findings: Findings {
                hidden: state.hidden.clone(),
                store: self.store.clone(),
                reader: consume.reader.clone(),
                accounts: state.accounts.clone(),
                cuts: state.cuts.clone(),
                members: state.members.clone(),
                filter_classes: state.filter_classes.clone(),
                filter_servers: state.filter_servers.clone(),
                unread: unread.clone(),
                timers: self.timers.clone(),
                topics: state.topics.clone(),
                stats: self.stats.clone(),
            },
            unread,
            settings: SettingsAdmin {
                settings: self.settings.clone(),
                store: self.store.clone(),
                shared: state.shared_settings.clone(),
                topics: state.topics.clone(),
            },
        }
    }

    fn terms(&self, pops: &Pops) -> Terms {
        let delayed_messages = DelayedMessages {
            store: self.store.clone(),
            appender: self.appender.clone(),
            progress: self.state.delay_progress.clone(),
            stats: self.stats.clone(),
        };
        Terms {
            store: self.store.clone(),
            settings: self.settings.clone(),
            role: self.role.clone(),
            tables: self.state.tables.clone(),
            members: self.state.members.clone(),
            cuts: self.state.cuts.clone(),
            offsets: self.state.offsets.clone(),
            locks: self.state.locks.clone(),
            grace: self.state.grace.clone(),
            holds: pops.holds.clone(),
            delayed_messages: delayed_messages.into(),
            timers: self.timers.clone(),
        }
    }

    fn maintenance(&self, consume: &Consume, pops: &Pops) -> Maintenance {
        Maintenance {
            holds: pops.holds.clone(),
            hidden: self.state.hidden.clone(),
            store: self.store.clone(),
            topics: self.state.topics.clone(),
            tables: self.state.tables.clone(),
            locks: self.state.locks.clone(),
            role: self.role.clone(),
            cuts: self.state.cuts.clone(),
            corrections: self.corrections.clone(),
            membership: consume.membership.clone(),
            parked_pulls: consume.parked_pulls.clone(),
            lost_pulls: consume.lost_pulls.clone(),
            timers: self.timers.clone(),
            stats: self.stats.clone(),
        }
    }
}
