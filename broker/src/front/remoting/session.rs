//! One connection, and the one path that its requests take: authorize, relay or refuse by the role,
//! run, wait for durability, answer.

use std::sync::Arc;
use std::task::Context;

use retrorocket_core::Core;
use retrorocket_core::link::ClientLink;
use retrorocket_core::produce::Effort;
use retrorocket_core::role::{Admission, Role, Routing};
use retrorocket_core::settings::BrokerSettings;
use retrorocket_message::consumer::Language;
use retrorocket_remoting::code;
use retrorocket_remoting::frame::{self, Frame};
use retrorocket_remoting::net::{Handler, Peer, PutOff, Replies};
use retrorocket_service::access::{Access, Needs};
use retrorocket_service::tasks::blocking;
use retrorocket_service::warn_throttled;

use super::call::Call;
use super::deferred::{Deferred, Holds, Started};
use super::dismissal::{Dismissal, Stage};
use super::guard::Guard;
use super::handlers::pop::PopHandler;
use super::handlers::pull::PullHandler;
use super::handlers::send::SendHandler;
use super::link::RemotingLink;
use super::refused::Refused;
use super::relay::Relay;
use super::routes;
use super::row::{Row, Runner, ServedBy};
use super::turns::{Grant, Turns, Work};
use crate::front::Shared;
use crate::front::last_rights::LastRights;

/// A longer request takes milliseconds to decode, so it leaves the async workers.
const MAX_INLINE_BYTES: usize = 64 << 10;
/// The same for checking its signature.
const MAX_INLINE_SIGNED_BYTES: usize = 256 << 10;

/// What is looked up once for all the requests that arrive together.
struct RunContext {
    settings: Arc<BrokerSettings>,
    role: Arc<Role>,
    /// While this is held, the master does not hand over.
    admission: Option<Admission>,
}

impl RunContext {
    /// The admission is older than the role, so that a handover cannot come between them.
    #[inline]
    fn begin(core: &Core, admission: Option<Admission>) -> Self {
        Self {
            admission,
            settings: core.settings.get(),
            role: core.role.get(),
        }
    }
}

/// Where a connection came in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Port {
    Main,
    Vip,
}

pub(super) struct Session {
    port: Port,
    shared: Arc<Shared>,
    link: Arc<RemotingLink>,
    access: Access,
    is_first_request: bool,
    /// There is none before the first request, nor while accounts are off.
    guard: Option<Box<Guard>>,
    /// This is dropped before the run, whose admission must outlast an offered batch.
    sends: SendHandler,
    run: Option<RunContext>,
    pulls: PullHandler,
    pops: PopHandler,
    deferred: Deferred,
    relay: Relay,
    turns: Turns,
    dismissal: Option<Dismissal>,
}

impl Session {
    /// Returns none for a peer that is on no allow list.
    pub(super) fn open(shared: &Arc<Shared>, peer: &Peer, port: Port) -> Option<Self> {
        let core = &shared.core;
        let settings = core.settings.get();
        let access = settings
            .allow_lists()
            .access_of(peer.address().ip())
            .admitted()?;
        let gate = core.state.accounts.gate().cloned();
        let link = Arc::new(RemotingLink {
            rights: gate.map(|gate| LastRights::new(gate).into()),
            peer: peer.clone(),
            broker_name: settings.name.clone(),
        });
        Some(Self {
            sends: SendHandler::new(core.intake.clone(), link.clone()),
            pulls: PullHandler::new(core.consume.reader.clone(), &link),
            pops: PopHandler::default(),
            deferred: Deferred::new(peer.clone(), shared.deferred_work.clone()),
            relay: Relay::new(peer.address()),
            turns: Turns::new(shared.slots.clone()),
            dismissal: None,
            shared: shared.clone(),
            port,
            link,
            access,
            is_first_request: true,
            guard: None,
            run: None,
        })
    }

    /// `grant` is what the request has been given since it was put off.
    #[inline]
    fn handle(&mut self, frame: &Frame<'_>, grant: Option<Grant>, out: &mut Replies) {
        let Err(Refused(refusal)) = self.serve(frame, grant, out) else {
            return;
        };
        if frame.is_one_way() {
            warn_throttled!(
                request = frame.code,
                cause = refusal.remark,
                "refused a one-way request, whose sender hears nothing of that"
            );
        }
        frame.reply_to().refuse(out, &refusal);
    }

    #[inline]
    fn serve(
        &mut self,
        frame: &Frame<'_>,
        mut grant: Option<Grant>,
        out: &mut Replies,
    ) -> Result<(), Refused> {
        let row = self.authorize(frame)?;
        if row.is_relayed() && !self.admit() {
            self.relay.divert(frame);
            return Ok(());
        }

        let run = self
            .run
            .get_or_insert_with(|| RunContext::begin(&self.shared.core, None));
        if let Runner::Send = row.runner {
            row.served_by.check(&run.role)?;
            let term = run.role.term().expect("a follower has refused the send");
            if grant.is_none() {
                let staged = self
                    .sends
                    .stage(term, &run.settings, frame, Effort::Short, out)?;
                let Some(work) = staged else {
                    return Ok(());
                };
                grant = self.turns.ask(Work::Send(work), out.budget());
            }
            let Some(_grant) = grant else {
                return Ok(());
            };
            return blocking(|| {
                self.sends
                    .stage(term, &run.settings, frame, Effort::Long, out)?;
                self.sends.store_run(&run.settings, out);
                Ok(())
            });
        }
        // Any other request sees the sends that came before it.
        self.sends.store_run(&run.settings, out);
        if let Runner::Pull = row.runner {
            return self.pulls.accept(&run.role, &run.settings, frame, out);
        }
        if let Runner::Pop = row.runner {
            return self.pops.accept(&self.shared.core, frame, out.budget());
        }
        let grant = grant.or_else(|| match row.work() {
            Some(work) => self.turns.ask(work, out.budget()),
            None => Some(Grant::default()),
        });
        match grant {
            Some(grant) => self.call(row, frame, grant, out),
            None => Ok(()),
        }
    }

    #[inline]
    fn authorize(&mut self, frame: &Frame<'_>) -> Result<&'static Row, Refused> {
        if std::mem::take(&mut self.is_first_request) {
            self.meet_caller(frame);
        }
        let row = routes::find(frame.code);
        let needs = row.map_or(Needs::Administer, |row| row.needs);
        self.access
            .check(needs)
            .map_err(|denied| Refused::new(code::NO_PERMISSION, denied))?;
        if self.port == Port::Vip {
            self.check_addressee(frame)?;
        }
        if let Some(row) = row {
            row.check_length(frame)?;
        }
        if let Some(guard) = &mut self.guard {
            let settings = self.shared.core.settings.get();
            if frame.bytes.len() > MAX_INLINE_SIGNED_BYTES {
                blocking(|| guard.check(row, frame, &settings))?;
            } else {
                guard.check(row, frame, &settings)?;
            }
        }
        row.ok_or_else(|| routes::unsupported(frame.code))
    }

    #[cold]
    fn meet_caller(&mut self, first_request: &Frame<'_>) {
        if let Some(rights) = self.link.rights.clone() {
            let guard = Guard::new(rights, &self.link.peer, &self.shared.network);
            self.sends.set_sender(guard.caller.address);
            self.guard = Some(guard.into());
        } else if first_request.field("Signature").is_some() {
            // A client signs all of its requests or none, so the first one tells.
            self.shared.warn_of_ignored_credentials();
        }
    }

    /// The VIP port may be the own port of a broker that is down, and whose clients still call it.
    fn check_addressee(&self, frame: &Frame<'_>) -> Result<(), Refused> {
        let own_name = &self.link.broker_name;
        let knows_vip_ports = frame.language == Language::Java && frame.version > frame::VERSION;
        let addressee = frame.field("bname").or_else(|| frame.field("n"));
        if knows_vip_ports && addressee.is_none_or(|name| name.to_str() == *own_name) {
            return Ok(());
        }
        Err(Refused::unavailable(
            code::SERVICE_NOT_AVAILABLE,
            format_args!("this is the VIP port of {own_name}, and not the broker that was meant"),
        ))
    }

    /// Whether this run's requests for the master are served here. They are not while they can be
    /// relayed, during a handover, or while earlier ones are in the relay.
    #[inline]
    fn admit(&mut self) -> bool {
        if self.run.as_ref().is_some_and(|run| run.admission.is_some()) {
            return true;
        }
        let core = &self.shared.core;
        let admission = core.role.admit();
        if self.relay.is_busy() || self.relay.routing(&core.role) != Routing::Local {
            return false;
        }
        self.run = Some(RunContext::begin(core, Some(admission)));
        true
    }

    /// Runs a request that is not a send, a pull or a pop.
    fn call(
        &mut self,
        row: &Row,
        frame: &Frame<'_>,
        grant: Grant,
        out: &mut Replies,
    ) -> Result<(), Refused> {
        let core = &self.shared.core;
        // The request may outlast the run, so it has an admission of its own.
        let admission = (row.served_by != ServedBy::Any).then(|| core.role.admit());
        let call = Arc::new(Call {
            core: core.clone(),
            replication: self.shared.replication.clone(),
            network: self.shared.network.clone(),
            other_brokers: self.shared.other_brokers.clone(),
            slots: self.shared.slots.clone(),
            role: core.role.get(),
            settings: core.settings.get(),
            link: self.link.clone(),
            version: frame.version,
            language: frame.language,
            signed: self.guard.as_ref().and_then(|guard| guard.signed(row)),
        });
        row.served_by.check(&call.role)?;
        let started = match &row.runner {
            Runner::Inline(run) if frame.bytes.len() > MAX_INLINE_BYTES => {
                Started::Done(blocking(|| run(&call, frame))?)
            }
            Runner::Inline(run) => Started::Done(run(&call, frame)?),
            Runner::Blocking(start, _) => Started::Blocking(start(frame)?),
            Runner::Awaited(start) => Started::Awaited(start(call.clone(), frame)?),
            Runner::Send | Runner::Pull | Runner::Pop => {
                unreachable!("these have paths of their own")
            }
        };
        self.deferred.finish(
            started,
            call,
            Holds { admission, grant },
            row.served_by.written(),
            frame,
            out,
        );
        Ok(())
    }

    /// Serves the requests that waited for a handover which then did not happen.
    fn serve_taken_back(&mut self, out: &mut Replies) {
        let frames = self.relay.take_back(&self.shared.core.role);
        let mut rest = &frames[..];
        while let Ok(Some(bytes)) = frame::take_frame(&mut rest)
            && let Ok(frame) = Frame::parse(bytes)
        {
            // These have left the connection's buffer, so they cannot be put off.
            self.handle(&frame, Some(Grant::default()), out);
        }
    }
}

impl Handler for Session {
    fn request(&mut self, frame: &Frame<'_>, out: &mut Replies) {
        let grant = self.turns.take_granted();
        self.handle(frame, grant, out);
    }

    #[inline]
    fn put_off(&self) -> Option<PutOff> {
        self.turns.put_off()
    }

    fn poll(&mut self, cx: &mut Context<'_>, out: &mut Replies) {
        if self.relay.has_waiting() {
            self.serve_taken_back(out);
        }
        if self.sends.offer_run() {
            return;
        }
        let core = &self.shared.core;
        let settings = match self.run.take() {
            Some(run) => {
                // The run's admission ends only once its sends are stored.
                self.sends.store_run(&run.settings, out);
                run.settings
            }
            None => core.settings.get(),
        };
        self.sends.poll(cx, out);
        self.relay.poll(&core.role, &self.shared.network, cx, out);
        if settings.stable_address.is_some() && self.relay.is_connected() {
            self.dismissal.get_or_insert_with(Dismissal::begin);
        }
        if let Some(dismissal) = &mut self.dismissal
            && dismissal.poll(cx) != Stage::Serving
        {
            self.pulls.dismiss(&settings, out);
        }
        self.pulls.poll(&settings, cx, out);
        self.pops.poll(cx, out);
        self.deferred.poll(cx, out);
        self.turns.poll(cx);
    }

    #[inline]
    fn gives_way(&self) -> bool {
        self.sends.is_run_offered()
    }

    fn is_saturated(&self) -> bool {
        self.sends.is_saturated()
            || self.pulls.is_saturated()
            || self.deferred.is_saturated()
            || self.relay.is_saturated()
    }

    fn hangs_up(&self) -> bool {
        match self.dismissal.as_ref().map(Dismissal::stage) {
            None | Some(Stage::Serving | Stage::RefusingPulls) => false,
            Some(Stage::ClosingWhenQuiet) => !self.relay.is_busy(),
            Some(Stage::Closing) => true,
        }
    }

    fn kept_bytes(&self) -> usize {
        self.relay.kept_bytes() + self.deferred.kept_bytes()
    }

    fn shrink(&mut self) {
        self.relay.shrink();
        self.sends.shrink();
        self.pulls.shrink();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.shared
            .core
            .consume
            .membership
            .disconnect(self.link.connection());
    }
}
