//! One connection, and the one path that its requests take.

use std::sync::Arc;
use std::task::Context;

use retrorocket_remoting::code::{self, Refusal};
use retrorocket_remoting::frame::Frame;
use retrorocket_remoting::net::{Handler, Network, Peer, Replies};
use retrorocket_service::access::{Access, Needs};
use retrorocket_service::accounts::Account;
use retrorocket_service::budget::Share;
use retrorocket_service::tasks::blocking;

use crate::guard::Guard;
use crate::handlers::{Call, Tables};
use crate::requests::{self, Runs};
use crate::settings::NameServerSettings;

/// A longer request takes milliseconds to decode, so it leaves the async workers.
const MAX_INLINE_BYTES: usize = 64 << 10;

/// The most that a connection's requests have shown it to be.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Caller {
    Unknown,
    Application,
    Tool,
    Server,
}

impl Caller {
    fn of(needs: Needs) -> Self {
        match needs {
            Needs::LookUp => Self::Application,
            Needs::Replicate => Self::Server,
            _ => Self::Tool,
        }
    }
}

pub(crate) struct Session {
    tables: Arc<Tables>,
    peer: Peer,
    access: Access,
    /// There is none while accounts are off.
    guard: Option<Guard>,
    caller: Caller,
    hangs_up_on_applications: bool,
    controller: Box<dyn Handler>,
}

impl Session {
    /// Returns none for a peer that is on no allow list.
    pub(crate) fn open(
        settings: &NameServerSettings,
        network: &Network,
        tables: Arc<Tables>,
        peer: &Peer,
        controller: Box<dyn Handler>,
    ) -> Option<Self> {
        let guard = |gate| Guard::new(gate, network.clone(), settings.closes_routes);
        Some(Self {
            guard: tables.gate.clone().map(guard),
            access: settings
                .allow_lists()
                .access_of(peer.address().ip())
                .admitted()?,
            tables,
            peer: peer.clone(),
            caller: Caller::Unknown,
            hangs_up_on_applications: settings.hangs_up_on_applications(),
            controller,
        })
    }

    fn serve(&mut self, frame: &Frame<'_>, out: &mut Replies) -> Result<(), Refusal> {
        let row = requests::find(frame.code);
        let needs = row.map_or(Needs::Administer, |row| row.needs);
        self.access
            .check(needs)
            .map_err(|denied| Refusal::new(code::NO_PERMISSION, denied))?;
        let account = match &mut self.guard {
            Some(guard) => guard.check(&self.peer, row, frame),
            None => Ok(None),
        };
        let account = account.map_err(|denial| Refusal::new(code::NO_PERMISSION, denial))?;
        self.caller = self.caller.max(Caller::of(needs));
        match &row.ok_or_else(|| Refusal::unsupported(frame.code))?.runs {
            Runs::Inline(serve) => {
                let call = Call {
                    tables: &self.tables,
                    peer: &self.peer,
                    is_one_way: frame.is_one_way(),
                    account: account.as_deref().map(Account::key),
                };
                if needs != Needs::LookUp && needs != Needs::Replicate {
                    refuse_if_overdrawn(out)?;
                }
                if frame.bytes.len() > MAX_INLINE_BYTES {
                    blocking(|| serve(&call, frame, out));
                } else {
                    serve(&call, frame, out);
                }
            }
            Runs::InController => self.controller.request(frame, out),
        }
        Ok(())
    }
}

/// A tool's reply may list every topic, and is built before its length is known.
fn refuse_if_overdrawn(out: &Replies) -> Result<(), Refusal> {
    if out.budget().is_overdrawn(Share::SmallReplies) {
        let cause = "unread replies have used up the name server's memory for them; ask again";
        return Err(Refusal::new(code::SYSTEM_BUSY, cause));
    }
    Ok(())
}

impl Handler for Session {
    fn request(&mut self, frame: &Frame<'_>, out: &mut Replies) {
        if let Err(refusal) = self.serve(frame, out) {
            frame.reply_to().refuse(out, &refusal);
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>, out: &mut Replies) {
        self.controller.poll(cx, out);
    }

    fn is_saturated(&self) -> bool {
        self.controller.is_saturated()
    }

    fn hangs_up_when_quiet(&self) -> bool {
        self.hangs_up_on_applications && self.caller == Caller::Application
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.caller == Caller::Server {
            self.tables
                .routes
                .write()
                .disconnect(|peer| peer.id() == self.peer.id());
        }
    }
}
