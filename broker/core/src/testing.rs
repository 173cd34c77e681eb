//! A whole core in a temporary folder, on a fake clock, with no threads, tasks or sockets.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use retrorocket_failover::{History, Leadership, Link, Position, Roster};
use retrorocket_message::config::{Quota, TopicConfig};
use retrorocket_message::consumer::{Connection, ConsumerData, Language, Subscription};
use retrorocket_message::flags::{Permission, RecordFlags, TransactionState};
use retrorocket_message::names::TEMPLATE_TOPIC;
use retrorocket_message::record::Record;
use retrorocket_message::tags::TagFilter;
use retrorocket_message::{QueueId, QueueOffset, StoreId, UnixMillis};
use retrorocket_service::clock::FakeClock;
use retrorocket_service::disk::Disk;
use retrorocket_service::settings::file;
use retrorocket_store::{AppendError, Config, ReadLimits, ReadMode, Store, Tuning};
use tempfile::TempDir;

use crate::link::{ClientLink, ConnectionId, OffsetReset, Unreachable};
use crate::produce::{Effort, NewMessage, Receipt, SendError, SendReplies, Sends};
use crate::role::{Durability, InSync, Quorum, Term};
use crate::settings::{BrokerRole, BrokerSettings};
use crate::state::{AutoCreate, Member};
use crate::table::{Cursor, PageLimits, Promotion, Table};
use crate::wiring::Core;

pub(crate) const TOPIC: &str = "Orders";
pub(crate) const GROUP: &str = "billing";
pub(crate) const QUEUE: QueueId = QueueId::ZERO;
const HOST: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 10911);

/// Small files keep the tests quick, and a developer's full disk must not fail them.
const BASE_SETTINGS: &str = "mapedFileSizeCommitLog=65536\nmapedFileSizeConsumeQueue=2000\n\
    maxHashSlotNum=16\nmaxIndexNum=64\ndiskSpaceWarningLevelRatio=100\n";

pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn settings(&self, text: &str) -> BrokerSettings {
        let root = self.0.path();
        let mut settings = BrokerSettings {
            root: root.into(),
            log_folder: root.join("commitlog"),
            ..BrokerSettings::default()
        };
        let lines = file::parse(format!("{BASE_SETTINGS}{text}").as_bytes()).unwrap();
        settings.resolve(&lines).unwrap();
        settings
    }

    pub(crate) fn store_config(&self) -> Config {
        self.settings("").store_config()
    }
}

/// A plain send to the first queue of [`TOPIC`].
pub(crate) fn message(body: &[u8]) -> NewMessage<'_> {
    NewMessage {
        topic: TOPIC,
        auto_create: AutoCreate {
            template: Some(TEMPLATE_TOPIC),
            ..AutoCreate::default()
        },
        queue_id: Some(QUEUE),
        flag: 0,
        sys_flag: RecordFlags::empty(),
        born_time: UnixMillis::ZERO,
        born_host: HOST,
        reconsume_times: 0,
        retry_limit: None,
        properties: b"",
        body,
        is_batch: false,
    }
}

/// Gives `follower` a whole copy of `master`.
pub(crate) fn replicate(master: &dyn Table, follower: &dyn Table) {
    let page = master.changes_since(Cursor::default(), PageLimits::DEFAULT);
    assert!(page.next().has_copy());
    follower.apply(&page).unwrap();
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Notice {
    MembersChanged,
    CheckTransaction,
    ResetOffsets,
    LostPull {
        request_id: i32,
        offset: u64,
        broker_id: i64,
    },
    Closed,
}

/// A client that only remembers what it was told.
pub(crate) struct FakeLink {
    connection: ConnectionId,
    notices: Mutex<Vec<Notice>>,
}

impl FakeLink {
    fn new() -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Arc::new(Self {
            connection: ConnectionId(NEXT_ID.fetch_add(1, Relaxed)),
            notices: Mutex::default(),
        })
    }

    pub(crate) fn take_notices(&self) -> Vec<Notice> {
        std::mem::take(&mut self.notices.lock())
    }
}

impl ClientLink for FakeLink {
    fn always_pops(&self) -> bool {
        false
    }

    fn may_publish(&self, _topic: &str) -> bool {
        true
    }

    fn connection(&self) -> ConnectionId {
        self.connection
    }

    fn notify_members_changed(&self, _: &str) {
        self.notices.lock().push(Notice::MembersChanged);
    }

    fn check_transaction(&self, _: &Record<'_>, _: String) -> Result<(), Unreachable> {
        self.notices.lock().push(Notice::CheckTransaction);
        Ok(())
    }

    fn reset_offsets(&self, _: &OffsetReset<'_>, _: Language) -> Result<(), Unreachable> {
        self.notices.lock().push(Notice::ResetOffsets);
        Ok(())
    }

    fn answer_lost_pull(&self, request_id: i32, offset: QueueOffset, broker_id: i64) {
        self.notices.lock().push(Notice::LostPull {
            request_id,
            offset: offset.get(),
            broker_id,
        });
    }

    fn close(&self) {
        self.notices.lock().push(Notice::Closed);
    }
}

pub(crate) struct Stored {
    ticket: u32,
    durability: Durability,
}

/// What became of sends whose tickets are numbers.
#[derive(Default)]
pub(crate) struct Outcomes {
    pub(crate) stored: Vec<Stored>,
    pub(crate) not_stored: Vec<AppendError>,
    last_receipt: Option<Receipt>,
}

impl Outcomes {
    pub(crate) fn confirmed(&self) -> Vec<u32> {
        let confirmed = self
            .stored
            .iter()
            .filter(|stored| stored.durability == Durability::Confirmed);
        confirmed.map(|stored| stored.ticket).collect()
    }
}

impl SendReplies<u32> for Outcomes {
    fn stored(&mut self, ticket: u32, receipt: &Receipt, durability: Durability) {
        self.stored.push(Stored { ticket, durability });
        self.last_receipt = Some(receipt.clone());
    }

    fn not_stored(&mut self, _: u32, error: &AppendError) {
        self.not_stored.push(error.clone());
    }
}

/// An epoch whose in-sync set is this broker and one other.
pub(crate) struct Elected {
    in_sync: Arc<InSync>,
    store: Arc<Store>,
    other: Link,
}

impl Elected {
    pub(crate) fn acknowledge(&self, position: Position) {
        let is_taken = self.in_sync.update(|leadership| {
            leadership.acknowledge(self.other, position, true, Instant::now())
        });
        assert_eq!(is_taken, Some(true));
    }

    pub(crate) fn acknowledge_all(&self) {
        self.acknowledge(Position {
            log_end: self.store.log().end(),
            serial: self.in_sync.serial(),
        });
    }
}

pub(crate) struct TestCore {
    core: Core,
    pub(crate) time: FakeClock,
    /// The connection that sends come from.
    pub(crate) producer: Arc<FakeLink>,
    history: Mutex<History>,
    /// What the broker's file would say.
    first_settings: BrokerSettings,
    folder: Folder,
}

impl Deref for TestCore {
    type Target = Core;

    fn deref(&self) -> &Core {
        &self.core
    }
}

impl TestCore {
    /// A master without failover. It has [`TOPIC`].
    pub(crate) fn master(settings: &str) -> Self {
        Self::create(settings)
    }

    /// A replica under failover that has not been elected. It has [`TOPIC`].
    pub(crate) fn follower(settings: &str) -> Self {
        Self::create(&format!("enableControllerMode=true\n{settings}"))
    }

    fn create(settings: &str) -> Self {
        Self::on_disk(
            settings,
            Folder::new(),
            Disk::default(),
            FakeClock::default(),
        )
    }

    /// Opens whatever store the folder holds. It has [`TOPIC`].
    pub(crate) fn on_disk(settings: &str, folder: Folder, disk: Disk, time: FakeClock) -> Self {
        let core = Self::open(folder.settings(settings), folder, disk, time);
        core.state
            .topics
            .put(TopicConfig::new(TOPIC, 4, Permission::READ_WRITE))
            .unwrap();
        core
    }

    fn open(settings: BrokerSettings, folder: Folder, disk: Disk, time: FakeClock) -> Self {
        let store = Store::open(Config {
            disk,
            clock: time.clock(),
            ..settings.store_config()
        })
        .unwrap();
        let core = Core::open(store.into(), settings.clone(), None, HOST).unwrap();
        if !settings.has_failover {
            let quorum = match settings.role {
                BrokerRole::SyncMaster => Quorum::AnySlave(core.slaves.clone()),
                _ => Quorum::Alone,
            };
            core.terms.lead(quorum, Promotion::Start).unwrap();
        }
        Self {
            core,
            time,
            producer: FakeLink::new(),
            history: Mutex::default(),
            first_settings: settings,
            folder,
        }
    }

    /// Stops cleanly and starts again.
    pub(crate) fn restart(self) -> Self {
        self.restart_after(|| ())
    }

    /// `meddle` runs while the broker is stopped.
    pub(crate) fn restart_after(self, meddle: impl FnOnce()) -> Self {
        self.maintenance.save_clients().unwrap();
        self.maintenance.close().unwrap();
        drop(self.core);
        meddle();
        Self::open(self.first_settings, self.folder, Disk::default(), self.time)
    }

    pub(crate) fn elect(&self, promotion: Promotion) -> Elected {
        let own = StoreId::new(1);
        let other = StoreId::new(2);
        let start = self.store.log().end();
        let mut history = self.history.lock();
        let roster = Roster {
            epoch: history.epoch().next(),
            master: own,
            in_sync: [own, other].into(),
            ..Roster::default()
        };
        *history = history.with_epoch(roster.epoch, start);

        let leadership = Leadership::new(&roster, start, Instant::now());
        let in_sync = Arc::new(InSync::new(leadership, history.clone(), self.store.clone()));
        let other = in_sync
            .update(|leadership| leadership.connect(other, Instant::now()))
            .unwrap();
        self.terms
            .lead(Quorum::InSync(in_sync.clone()), promotion)
            .unwrap();
        Elected {
            in_sync,
            store: self.store.clone(),
            other,
        }
    }

    /// Elects this replica, which may lack messages that others had.
    pub(crate) fn elect_with_loss(&self) -> Elected {
        let shared_end = self.store.log().end();
        self.elect(Promotion::LossyElection { shared_end })
    }

    /// Has retention delete every message that has been sent so far.
    pub(crate) fn expire_all_sent(&self) {
        let end = self.store.log().end();
        let filler = NewMessage {
            topic: "Filler",
            ..message(&[0; 40_000])
        };
        self.store.tune(Tuning {
            force_ratio: Some(-1.0),
            ..Tuning::default()
        });
        while self.store.log().start() < end {
            self.send_message(NewMessage { ..filler }).unwrap();
            self.store.checkpoint().unwrap();
            self.store.delete_expired().unwrap();
        }
    }

    pub(crate) fn term(&self) -> Arc<Term> {
        self.role.get().term().expect("the broker leads").clone()
    }

    pub(crate) fn sends(&self) -> Sends<u32> {
        Sends::new(self.intake.clone(), self.producer.clone())
    }

    /// Stores a message, and does not wait for its durability.
    pub(crate) fn send_message(&self, message: NewMessage<'_>) -> Result<Receipt, SendError> {
        let settings = self.settings.get();
        let mut sends = self.sends();
        let mut outcomes = Outcomes::default();
        sends.stage(&self.term(), &settings, &message, Effort::Long, Some(0))?;
        sends.store_run(&settings, &mut outcomes);
        Ok(outcomes
            .last_receipt
            .or_else(|| sends.first_waiting_receipt())
            .expect("the store takes the message"))
    }

    pub(crate) fn send(&self, body: &str) -> Result<Receipt, SendError> {
        self.send_message(message(body.as_bytes()))
    }

    /// Sends the first half of a transaction of the producer group [`GROUP`].
    pub(crate) fn prepare(&self, body: &str) -> Receipt {
        let properties = format!("PGROUP\x01{GROUP}\x02");
        let sys_flag = RecordFlags::empty().with_transaction_state(TransactionState::Prepared);
        self.send_message(NewMessage {
            sys_flag,
            properties: properties.as_bytes(),
            ..message(body.as_bytes())
        })
        .unwrap()
    }

    /// What a consumer finds in a topic's first queue.
    pub(crate) fn bodies(&self, topic: &str) -> Vec<String> {
        let queue = self.store.queues().get_or_add(topic, QUEUE);
        let limits = ReadLimits::new(800, 1 << 20);
        let mut records = Vec::new();
        self.store
            .read(
                &queue,
                queue.range().start,
                &TagFilter::All,
                limits,
                ReadMode::Blocking,
                &mut records,
            )
            .unwrap();
        Record::all(&records)
            .map(|record| String::from_utf8_lossy(record.unwrap().body).into())
            .collect()
    }

    pub(crate) fn commit(&self, group: &str, offset: u64) {
        self.state
            .offsets
            .set(TOPIC, group, QUEUE, Some(QueueOffset::new(offset)))
            .unwrap();
    }

    /// Has a new connection join the consumer group [`GROUP`].
    pub(crate) fn join(&self, client_id: &str) -> Arc<FakeLink> {
        let client = Connection {
            client_id: client_id.into(),
            ..Connection::default()
        };
        let data = ConsumerData {
            group_name: GROUP.into(),
            ..ConsumerData::default()
        };
        self.join_as(client, data)
    }

    /// Has a new connection send this heartbeat.
    pub(crate) fn join_as(&self, client: Connection, data: ConsumerData) -> Arc<FakeLink> {
        let link = FakeLink::new();
        self.heartbeat(&link, client, data);
        link
    }

    pub(crate) fn heartbeat(&self, link: &Arc<FakeLink>, client: Connection, data: ConsumerData) {
        let member = Member {
            link: link.clone(),
            client: client.into(),
        };
        self.consume
            .membership
            .heartbeat(&member, vec![data], &[])
            .unwrap();
        self.consume.membership.send_notices();
    }
}

/// A process on the 3.2.6 client.
pub(crate) fn java_client(client_id: &str) -> Connection {
    Connection {
        client_addr: "10.0.0.1:4000".into(),
        client_id: client_id.into(),
        language: Language::Java,
        version: 79,
    }
}

/// A push consumer of [`TOPIC`] in [`GROUP`].
pub(crate) fn subscribed_at(version: i64) -> ConsumerData {
    ConsumerData {
        group_name: GROUP.into(),
        subscription_data_set: vec![Subscription::new(TOPIC, "*", version)],
        ..ConsumerData::default()
    }
}

pub(crate) fn messages_a_second(messages: u64) -> Quota {
    Quota {
        messages_per_second: messages.try_into().ok(),
        bytes_per_second: None,
    }
}
