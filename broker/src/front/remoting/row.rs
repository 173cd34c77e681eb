//! The columns of the table in `routes`.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use retrorocket_core::role::{Role, Written};
use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::frame::{Frame, ReplyTo};
use retrorocket_remoting::requests::{PopMessage, PullMessage, SendMessage};
use retrorocket_remoting::typed::{Decode, Encode, Request, name_of};
use retrorocket_service::access::Needs;

use super::call::Call;
use super::refused::Refused;
use super::rules::Rule;
use super::turns::{Bulk, Work};

pub(super) struct Row {
    pub(super) codes: &'static [i32],
    pub(super) name: &'static str,
    /// Which allow list the caller must be on.
    pub(super) needs: Needs,
    pub(super) rule: Rule,
    pub(super) served_by: ServedBy,
    /// The most bytes that the request's fields and body may take together.
    pub(super) max_bytes: usize,
    pub(super) runner: Runner,
}

/// Which brokers serve a request, and what its answer waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ServedBy {
    Any,
    /// A follower serves it too, if it cannot pass it on to its master.
    LeaderFirst,
    /// It writes to the log, and a follower refuses it with this code. The answer waits until the
    /// record is durable.
    Leader {
        refusal: i32,
    },
    /// As `Leader`, and a `SYNC_MASTER` waits for its slave too.
    LeaderWithSlave {
        refusal: i32,
    },
    /// It changes a table, which a follower under failover refuses. The answer waits until the
    /// in-sync set has the change.
    TableOwner,
}

impl ServedBy {
    #[inline]
    pub(super) fn check(self, role: &Role) -> Result<(), Refused> {
        match self {
            Self::Leader { refusal } | Self::LeaderWithSlave { refusal } if !role.is_leader() => {
                Err(Refused::unavailable(
                    refusal,
                    "this broker is a slave; send to its master",
                ))
            }
            Self::TableOwner if !role.owns_tables() => {
                Err(Refused::system("this broker is a slave; ask its master"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn written(self) -> Option<Written> {
        match self {
            Self::Any | Self::LeaderFirst => None,
            Self::Leader { .. } => Some(Written::Record),
            Self::LeaderWithSlave { .. } => Some(Written::Recall),
            Self::TableOwner => Some(Written::Tables),
        }
    }
}

impl Row {
    pub(super) fn new<R: Request>(
        needs: Needs,
        rule: Rule,
        served_by: ServedBy,
        max_bytes: usize,
        runs: Runs<R>,
    ) -> Self {
        Self {
            codes: R::CODES,
            name: name_of::<R>(),
            needs,
            rule,
            served_by,
            max_bytes,
            runner: runs.runner,
        }
    }

    /// Whether a follower under failover passes the request on to its master. Tools ask for the
    /// master's address each time, so only the requests of clients are passed on.
    #[inline]
    pub(super) fn is_relayed(&self) -> bool {
        self.served_by != ServedBy::Any && self.needs != Needs::Administer
    }

    /// What the request has to wait its turn for. An admin's or a follower's request that only
    /// waits takes no thread.
    pub(super) fn work(&self) -> Option<Work> {
        let is_admins = self.needs == Needs::Administer;
        match self.runner {
            Runner::Blocking(_, bulk) if is_admins => Some(Work::ForAdmin(bulk)),
            Runner::Blocking(_, bulk) => Some(Work::ForClient(bulk)),
            Runner::Awaited(_) if !is_admins && self.needs != Needs::Replicate => {
                Some(Work::ForClient(None))
            }
            _ => None,
        }
    }

    #[inline]
    pub(super) fn check_length(&self, frame: &Frame<'_>) -> Result<(), Refused> {
        let field_bytes = || {
            frame
                .fields
                .iter()
                .map(|(_, value)| value.to_bytes().len())
                .sum::<usize>()
        };
        if frame.bytes.len() > self.max_bytes && frame.body.len() + field_bytes() > self.max_bytes {
            return Err(Refused::system(format_args!(
                "this request may be {} bytes long",
                self.max_bytes
            )));
        }
        Ok(())
    }
}

/// A handler's success is the frame that it has written.
pub(super) type Answer = Result<Vec<u8>, Refused>;
pub(super) type BlockingJob = Box<dyn FnOnce(&Call) -> Answer + Send>;

type InlineRunner = dyn Fn(&Call, &Frame<'_>) -> Answer + Send + Sync;
type BlockingRunner = dyn Fn(&Frame<'_>) -> Result<BlockingJob, Refusal> + Send + Sync;
type AwaitedRunner =
    dyn Fn(Arc<Call>, &Frame<'_>) -> Result<BoxFuture<'static, Answer>, Refusal> + Send + Sync;

/// A handler, together with the decoding of its request and the encoding of its reply.
pub(super) enum Runner {
    Send,
    Pull,
    Pop,
    Inline(Box<InlineRunner>),
    Blocking(Box<BlockingRunner>, Option<Bulk>),
    Awaited(Box<AwaitedRunner>),
}

/// A runner for requests of the type `R`. The type keeps a row from naming another's handler.
pub(super) struct Runs<R> {
    runner: Runner,
    request: std::marker::PhantomData<R>,
}

impl<R> Runs<R> {
    fn new(runner: Runner) -> Self {
        Self {
            runner,
            request: std::marker::PhantomData,
        }
    }
}

/// The sends of one run are staged, and then stored together.
pub(super) fn batched<'a>() -> Runs<SendMessage<'a>> {
    Runs::new(Runner::Send)
}

/// A pull is answered at once, or held until a message arrives.
pub(super) fn held<'a>() -> Runs<PullMessage<'a>> {
    Runs::new(Runner::Pull)
}

/// A pop waits on its connection's task, and ends with the connection.
pub(super) fn polled() -> Runs<PopMessage> {
    Runs::new(Runner::Pop)
}

/// A request that borrows nothing from its frame.
pub(super) trait OwnedRequest: Request + for<'a> Decode<'a> + Send + 'static {}
impl<R: Request + for<'a> Decode<'a> + Send + 'static> OwnedRequest for R {}

type Handler<R> = fn(&Call, R) -> Result<<R as Request>::Reply, Refused>;

/// The handler runs on the connection's task, in order with the requests around it.
pub(super) fn inline<R: OwnedRequest>(handler: Handler<R>) -> Runs<R> {
    Runs::new(Runner::Inline(Box::new(move |call, frame| {
        encode(frame.reply_to(), handler(call, R::decode(frame)?))
    })))
}

/// The handler may wait for the disk, so it runs on a thread.
pub(super) fn blocking<R: OwnedRequest>(handler: Handler<R>) -> Runs<R> {
    on_thread(handler, None)
}

/// Like [`blocking`], for a reply that may take megabytes. Its memory is reserved first.
pub(super) fn bulky<R: OwnedRequest>(bulk: Bulk, handler: Handler<R>) -> Runs<R> {
    on_thread(handler, Some(bulk))
}

fn on_thread<R: OwnedRequest>(handler: Handler<R>, bulk: Option<Bulk>) -> Runs<R> {
    let start = move |frame: &Frame<'_>| -> Result<BlockingJob, Refusal> {
        let request = R::decode(frame)?;
        let reply_to = frame.reply_to();
        Ok(Box::new(move |call| {
            encode(reply_to, handler(call, request))
        }))
    };
    Runs::new(Runner::Blocking(Box::new(start), bulk))
}

/// The handler waits for another peer, so it runs on a task of its own.
pub(super) fn awaited<R, F>(handler: fn(Arc<Call>, R) -> F) -> Runs<R>
where
    R: OwnedRequest,
    F: Future<Output = Result<R::Reply, Refused>> + Send + 'static,
{
    let start = move |call: Arc<Call>, frame: &Frame<'_>| {
        let reply = handler(call, R::decode(frame)?);
        let reply_to = frame.reply_to();
        Ok(reply.map(move |reply| encode(reply_to, reply)).boxed())
    };
    Runs::new(Runner::Awaited(Box::new(start)))
}

fn encode<T: Encode>(reply_to: ReplyTo, reply: Result<T, Refused>) -> Answer {
    let mut frame = Vec::new();
    reply_to.answer(&mut frame, Ok(reply?));
    Ok(frame)
}
