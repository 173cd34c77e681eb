//! One connection's check of its requests against the accounts.

use std::sync::Arc;

use retrorocket_remoting::frame::Frame;
use retrorocket_remoting::net::{Network, Peer};
use retrorocket_service::accounts::{
    Account, Attempt, Caller, Demand, Denial, Gate, Rights, Standing,
};

use crate::requests::Row;

/// Who may send a request while accounts are on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rule {
    /// Everyone, or with `aclClosesRoutes` every account and every broker.
    Lookup,
    Admin,
    /// An admin who has answered a challenge, since a signature can be replayed.
    ProvedAdmin,
    /// A server that has answered a challenge, or one in `replicationAllowList`.
    Broker,
    /// Only a server that has answered a challenge.
    Server,
}

pub(crate) struct Guard {
    gate: Arc<Gate>,
    network: Network,
    closes_routes: bool,
    /// This is known from the first request on.
    caller: Option<Caller>,
}

impl Guard {
    pub(crate) fn new(gate: Arc<Gate>, network: Network, closes_routes: bool) -> Self {
        Self {
            gate,
            network,
            closes_routes,
            caller: None,
        }
    }

    /// Returns the account whose rights were needed. A request without a row is taken for an admin's.
    pub(crate) fn check(
        &mut self,
        peer: &Peer,
        row: Option<&Row>,
        frame: &Frame<'_>,
    ) -> Result<Option<Arc<Account>>, Denial> {
        let rule = row.map_or(Rule::Admin, |row| row.rule);
        if frame.is_ping() || (rule == Rule::Lookup && !self.closes_routes) {
            return Ok(None);
        }
        let gate = &self.gate;
        let secret = self.network.cluster_secret();
        let identify = || gate.caller(peer.address(), peer.proof(), secret);
        let caller = self.caller.get_or_insert_with(identify);
        judge(gate, caller, rule, frame).or_else(|denial| {
            let access_key = frame.access_key();
            let attempt = Attempt {
                address: caller.address,
                access_key: access_key.as_deref(),
                request: row.map_or("an unknown request", |row| row.name),
            };
            gate.refuse(attempt, denial).map(|()| None)
        })
    }
}

fn judge(
    gate: &Gate,
    caller: &Caller,
    rule: Rule,
    frame: &Frame<'_>,
) -> Result<Option<Arc<Account>>, Denial> {
    match (rule, &caller.standing) {
        (Rule::Lookup | Rule::Broker, Standing::Listed) | (_, Standing::Server) => return Ok(None),
        (Rule::Broker | Rule::Server, _) => return Err(Denial::NotAServer),
        (Rule::Lookup | Rule::Admin | Rule::ProvedAdmin, _) => {}
    }
    let rights = gate.authenticate(caller, frame.access_key().as_deref(), |credentials| {
        frame.is_signed_by(credentials, &mut Vec::new())
    })?;
    let Rights::Of(account) = rights else {
        return Ok(None);
    };
    if rule != Rule::Lookup {
        account.require(Demand::Administer)?;
    }
    let is_proved =
        matches!(&caller.standing, Standing::Owner(owner) if owner.key() == account.key());
    if rule == Rule::ProvedAdmin && !is_proved {
        return Err(Denial::NotProved);
    }
    Ok(Some(account))
}
