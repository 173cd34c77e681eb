//! One connection's check of its requests against the accounts.

use std::net::SocketAddr;
use std::sync::Arc;

use retrorocket_core::settings::BrokerSettings;
use retrorocket_remoting::code::{self, Refusal};
use retrorocket_remoting::frame::Frame;
use retrorocket_remoting::net::{Network, Peer};
use retrorocket_service::access::Needs;
use retrorocket_service::accounts::{Account, Attempt, Caller, Denial, Gate, Rights, Standing};
use retrorocket_service::credentials::Credentials;

use super::refused::Refused;
use super::row::Row;
use super::rules::{Demands, Rule};
use crate::front::last_rights::LastRights;

/// The buffer for a signature's text is kept up to this size.
const SPARE_BYTES: usize = 2 << 10;

impl From<Denial> for Refused {
    fn from(denial: Denial) -> Self {
        Self::new(code::NO_PERMISSION, denial)
    }
}

/// What a handler needs in order to ask more of a request's account.
#[derive(Clone)]
pub(super) struct Signed {
    gate: Arc<Gate>,
    address: SocketAddr,
    request: &'static str,
    pub(super) account: Arc<Account>,
}

impl Signed {
    pub(super) fn require(&self, name_demands: impl FnOnce(Demands<'_>)) -> Result<(), Refused> {
        let attempt = Attempt {
            address: self.address,
            access_key: Some(self.account.key()),
            request: self.request,
        };
        let refuse = |denial| self.gate.refuse(attempt, denial);
        judge(&self.account, refuse, |demand| {
            name_demands(demand);
            Ok(())
        })
    }
}

/// Gives `refuse` each thing that the account lacks, until it refuses one. While refusals are only
/// reported it never does, so that one look shows all that is missing.
fn judge(
    account: &Account,
    refuse: impl Fn(Denial) -> Result<(), Denial>,
    name_demands: impl FnOnce(Demands<'_>) -> Result<(), Refusal>,
) -> Result<(), Refused> {
    let mut verdict = Ok(());
    name_demands(&mut |demand| {
        if verdict.is_ok() {
            verdict = account.require(demand).or_else(&refuse);
        }
    })?;
    Ok(verdict?)
}

pub(super) struct Guard {
    gate: Arc<Gate>,
    pub(super) caller: Caller,
    last_rights: Arc<LastRights>,
    /// The account that has signed the request at hand, if its rights are limited to that.
    account: Option<Arc<Account>>,
    scratch: Vec<u8>,
}

impl Guard {
    /// Call this at the first request, when the peer has had its chance to prove itself.
    pub(super) fn new(last_rights: Arc<LastRights>, peer: &Peer, network: &Network) -> Self {
        let gate = last_rights.gate.clone();
        Self {
            caller: gate.caller(peer.address(), peer.proof(), network.cluster_secret()),
            gate,
            last_rights,
            account: None,
            scratch: Vec::new(),
        }
    }

    /// A request without a row is taken for an admin's.
    pub(super) fn check(
        &mut self,
        row: Option<&Row>,
        frame: &Frame<'_>,
        settings: &BrokerSettings,
    ) -> Result<(), Refused> {
        let rule = row.map_or(Rule::Admin, |row| row.rule);
        let is_replicas = row.is_some_and(|row| {
            matches!(row.needs, Needs::Replicate | Needs::Inspect | Needs::Commit)
        });
        let access_key = frame.access_key();
        // A slave signs nothing. A request that names an account has only that account's rights.
        let is_listed = matches!(self.caller.standing, Standing::Listed) && access_key.is_none();
        if frame.is_ping() || matches!(rule, Rule::Public) || (is_replicas && is_listed) {
            self.account = None;
            return Ok(());
        }

        let authenticated = self.authenticate(rule, frame, access_key.as_deref());
        let attempt = Attempt {
            address: self.caller.address,
            access_key: access_key.as_deref(),
            request: row.map_or("an unknown request", |row| row.name),
        };
        let refuse = |denial| match rule {
            Rule::AlwaysAdmin | Rule::Login => Err(self.gate.refuse_in_any_mode(attempt, denial)),
            _ => self.gate.refuse(attempt, denial),
        };
        match (authenticated, &self.account) {
            (Err(denial), _) => Ok(refuse(denial)?),
            (Ok(()), None) => Ok(()),
            (Ok(()), Some(account)) => judge(account, refuse, |demand| {
                rule.name_demands(frame, settings, demand)
            }),
        }
    }

    fn authenticate(
        &mut self,
        rule: Rule,
        frame: &Frame<'_>,
        access_key: Option<&str>,
    ) -> Result<(), Denial> {
        let earlier = self.account.take();
        if matches!(rule, Rule::Server) && !matches!(self.caller.standing, Standing::Server) {
            return Err(Denial::NotAServer);
        }
        let scratch = &mut self.scratch;
        let is_signed_by = |credentials: &Credentials| frame.is_signed_by(credentials, scratch);
        if let Rule::Login = rule {
            return self
                .gate
                .check_login(&self.caller, access_key, is_signed_by);
        }
        let rights = self
            .gate
            .authenticate(&self.caller, access_key, is_signed_by);
        if self.scratch.capacity() > SPARE_BYTES {
            self.scratch = Vec::new();
        }
        match rights? {
            Rights::Of(account) => {
                if earlier.is_none_or(|earlier| !Arc::ptr_eq(&earlier, &account)) {
                    self.last_rights.set(Rights::Of(account.clone()));
                }
                self.account = Some(account);
            }
            Rights::Unlimited => self.last_rights.set(Rights::Unlimited),
        }
        Ok(())
    }

    /// This is for the request that was last checked.
    pub(super) fn signed(&self, row: &Row) -> Option<Signed> {
        Some(Signed {
            gate: self.gate.clone(),
            address: self.caller.address,
            request: row.name,
            account: self.account.clone()?,
        })
    }
}
