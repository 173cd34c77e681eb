//! Pulls.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use futures_util::future::BoxFuture;
use retrorocket_core::consume::{
    AcceptError, OutOfRange, PullError, PullReplies, PullReply, PullRequest, PullStamp, PullStatus,
    Pulls, Reader, Wanted,
};
use retrorocket_core::link::ClientLink;
use retrorocket_core::role::Role;
use retrorocket_core::settings::BrokerSettings;
use retrorocket_core::state::{ExpressionError, TopicError};
use retrorocket_message::{QueueId, QueueOffset};
use retrorocket_remoting::code;
use retrorocket_remoting::frame::{Frame, ReplyTo};
use retrorocket_remoting::net::Replies;
use retrorocket_remoting::requests::{PullFlags, PullMessage, Pulled};
use retrorocket_remoting::typed::Decode;
use retrorocket_service::budget::Reservation;

use crate::front::remoting::link::RemotingLink;
use crate::front::remoting::refused::Refused;

/// One connection's pulls.
pub(crate) struct PullHandler {
    pulls: Pulls<ReplyTo>,
    consumer: SocketAddr,
    /// The last reply without its records. The next one is probably as long.
    head: Vec<u8>,
}

impl PullHandler {
    pub(crate) fn new(reader: Arc<Reader>, link: &RemotingLink) -> Self {
        Self {
            pulls: Pulls::new(reader, link.connection()),
            consumer: link.peer.address(),
            head: Vec::new(),
        }
    }

    /// Unless the pull is refused, it is answered now or in a later poll.
    #[inline]
    pub(crate) fn accept(
        &mut self,
        role: &Role,
        settings: &BrokerSettings,
        frame: &Frame<'_>,
        out: &mut Replies,
    ) -> Result<(), Refused> {
        let pull = PullMessage::decode(frame)?;
        let mut writer = ReplyWriter::new(settings, out, &mut self.head);
        let accepted = self.pulls.accept(
            role,
            settings,
            &to_request(&pull, frame.opaque),
            frame.reply_to(),
            &mut writer,
        );
        accepted.map_err(|error| match error {
            AcceptError::NoSuchQueue { read_queues } => Refused::system(format_args!(
                "queueId[{}] is illagal,Topic :{} topicConfig.readQueueNums: {read_queues} \
                 consumer: /{}",
                pull.queue_id, pull.topic, self.consumer
            )),
            AcceptError::OffsetsFull(error) => Refused::system(error),
            AcceptError::Pull(error) => refusal(error, settings),
        })
    }

    #[inline]
    pub(crate) fn poll(
        &mut self,
        settings: &Arc<BrokerSettings>,
        cx: &mut Context<'_>,
        out: &mut Replies,
    ) {
        let mut writer = ReplyWriter::new(settings, out, &mut self.head);
        self.pulls.poll(settings, cx, &mut writer);
    }

    #[inline]
    pub(crate) fn is_saturated(&self) -> bool {
        self.pulls.is_saturated()
    }

    pub(crate) fn dismiss(&mut self, settings: &BrokerSettings, out: &mut Replies) {
        let mut writer = ReplyWriter::new(settings, out, &mut self.head);
        self.pulls.dismiss(&mut writer);
    }

    pub(crate) fn shrink(&mut self) {
        self.pulls.shrink();
    }
}

#[inline]
fn to_request<'a>(pull: &'a PullMessage<'_>, opaque: i32) -> PullRequest<'a> {
    let flags = PullFlags::from_bits_retain(pull.sys_flag);
    let subscription_version = pull.subscription_version.0.unwrap_or(0);
    let commit = pull.commit_offset.0.and_then(QueueOffset::from_wire);
    let wanted = if flags.contains(PullFlags::CLASS_FILTER) {
        Wanted::Class
    } else if flags.contains(PullFlags::HAS_SUBSCRIPTION) {
        Wanted::Expression(pull.expression.as_deref().unwrap_or_default())
    } else {
        Wanted::Subscription(subscription_version)
    };
    let hold = Duration::from_millis(pull.hold_millis.0.unwrap_or(0).max(0) as u64);
    // Java's pull consumer sends no version, and neither does our Rust client. That one states
    // Java's release, but counts requests for each connection, so no other broker may answer them.
    let stamp = (subscription_version > 0).then_some(PullStamp {
        request_id: opaque,
        subscription_version,
    });
    PullRequest {
        stamp,
        group: &pull.group,
        topic: &pull.topic,
        queue_id: QueueId::from_wire(pull.queue_id),
        offset: QueueOffset::from_wire(pull.queue_offset),
        max_messages: pull.max_messages.max(1) as usize,
        max_bytes: pull
            .max_bytes
            .filter(|bytes| *bytes > 0)
            .map_or(usize::MAX, |bytes| bytes as usize),
        wanted,
        expression_type: pull.expression_type.as_deref(),
        hold: flags.contains(PullFlags::MAY_HOLD).then_some(hold),
        commit: commit.filter(|_| flags.contains(PullFlags::COMMIT_OFFSET)),
    }
}

struct ReplyWriter<'a> {
    settings: &'a BrokerSettings,
    out: &'a mut Replies,
    head: &'a mut Vec<u8>,
    /// The room in `out` that is left for the head of the reply whose records are being read.
    gap: Range<usize>,
}

impl<'a> ReplyWriter<'a> {
    #[inline]
    fn new(settings: &'a BrokerSettings, out: &'a mut Replies, head: &'a mut Vec<u8>) -> Self {
        Self {
            settings,
            out,
            head,
            gap: 0..0,
        }
    }
}

impl PullReplies<ReplyTo> for ReplyWriter<'_> {
    #[inline]
    fn has_room(&self) -> bool {
        self.out.has_room()
    }

    #[inline]
    fn make_room(&mut self, bytes: usize) -> usize {
        self.out.make_room(bytes)
    }

    fn reserve(&self, bytes: usize) -> BoxFuture<'static, Reservation> {
        self.out.reserve(bytes)
    }

    fn keep(&mut self, reservation: Reservation) {
        self.out.keep(reservation);
    }

    #[inline]
    fn begin_records(&mut self) -> &mut Vec<u8> {
        self.gap = self.out.len()..self.out.len() + self.head.len();
        self.out.resize(self.gap.end, 0);
        self.out
    }

    #[inline]
    fn drop_records(&mut self) {
        self.out.truncate(self.gap.start);
    }

    fn served(&mut self, reply_to: ReplyTo, reply: &PullReply) {
        let pulled = Pulled {
            suggested_broker_id: reply.suggested_broker_id,
            next_offset: reply.next_offset.to_wire(),
            max_offset: reply.range.end.to_wire(),
            min_offset: reply.range.start.to_wire(),
            body: Vec::new(),
        };
        let gap = self.gap.clone();
        let code = code_of(reply.status);
        reply_to.send_before_body(self.out, gap, self.head, code, remark_of(reply), &pulled);
    }

    fn failed(&mut self, reply_to: ReplyTo, error: PullError) {
        let Refused(refusal) = refusal(error, self.settings);
        reply_to.refuse(self.out, &refusal);
    }
}

fn code_of(status: PullStatus) -> i32 {
    match status {
        PullStatus::Found => code::SUCCESS,
        PullStatus::AtEnd => code::PULL_NOT_FOUND,
        PullStatus::NoMatch | PullStatus::NotHere(_) => code::PULL_RETRY_IMMEDIATELY,
        PullStatus::Moved(_) => code::PULL_OFFSET_MOVED,
    }
}

/// The remark is the name of the original's status.
fn remark_of(reply: &PullReply) -> &'static str {
    if reply.range.end == QueueOffset::ZERO {
        return "NO_MESSAGE_IN_QUEUE";
    }
    match reply.status {
        PullStatus::Found => "FOUND",
        PullStatus::NoMatch => "NO_MATCHED_MESSAGE",
        PullStatus::AtEnd => "OFFSET_OVERFLOW_ONE",
        PullStatus::Moved(side) | PullStatus::NotHere(side) => match side {
            OutOfRange::BeforeStart => "OFFSET_TOO_SMALL",
            OutOfRange::PastEnd => "OFFSET_OVERFLOW_BADLY",
        },
    }
}

#[cold]
pub(super) fn refusal(error: PullError, settings: &BrokerSettings) -> Refused {
    let host = &settings.client_host.0;
    let not_exist = |what: &str| {
        Refused::new(
            code::SUBSCRIPTION_NOT_EXIST,
            format_args!("the consumer's {what} not exist"),
        )
        .with_faq(46)
    };
    match error {
        // After "not found" the client would pull again at once, into a socket that is closing, and
        // that pull would wait for 30 s. After an error it pauses.
        PullError::Stopping | PullError::Dismissed => Refused::system(error),
        PullError::BrokerNotReadable => {
            Refused::forbidden(format_args!("the broker[{host}] pulling message"))
        }
        PullError::TopicNotReadable(topic) => {
            Refused::forbidden(format_args!("the topic[{topic}] pulling message"))
        }
        PullError::GroupDisabled(group) => Refused::new(
            code::NO_PERMISSION,
            format_args!("subscription group no permission, {group}"),
        ),
        PullError::BroadcastDisabled(group) => Refused::new(
            code::NO_PERMISSION,
            format_args!("the consumer group[{group}] can not consume by broadcast way"),
        ),
        PullError::Group(error) => error.into(),
        PullError::UnknownTopic(topic) => TopicError::Unknown(topic).into(),
        PullError::GroupOffline => not_exist("group info"),
        PullError::NotSubscribed => not_exist("subscription"),
        PullError::SubscriptionOutdated => Refused::new(
            code::SUBSCRIPTION_NOT_LATEST,
            "the consumer's subscription not latest",
        ),
        PullError::BadSubscription(ExpressionError::BadSql(cause)) => {
            Refused::new(code::FILTER_DATA_NOT_EXIST, cause)
        }
        PullError::Expression(error) | PullError::BadSubscription(error) => error.into(),
        PullError::NotBySql => Refused::new(code::FILTER_DATA_NOT_LATEST, error),
        PullError::NoClass => Refused::system("Find Filter class failed, not registered"),
        PullError::ClassFault {
            group,
            topic,
            cause,
        } => Refused::system(format_args!(
            "do Message Filter Exception, ConsumerGroup: {group} Topic: {topic} {cause}"
        )),
        PullError::UnsupportedClass(_) | PullError::Read(_) => Refused::system(error),
        PullError::TooManyHeld { .. } => Refused::new(code::SYSTEM_BUSY, error),
    }
}
