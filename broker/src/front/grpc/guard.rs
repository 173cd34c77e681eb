//! The check of calls against the accounts.

use std::net::SocketAddr;
use std::sync::Arc;

use hmac::Mac;
use retrorocket_remoting::net::Network;
use retrorocket_service::accounts::{Attempt, Caller, Demand, Denial, Gate, Rights};
use retrorocket_service::credentials::Credentials;
use retrorocket_service::proof::Proof;

use super::call::Call;
use super::proto::Status;
use super::status::Code;

const AUTHORIZATION: &str = "authorization";

pub(super) struct Guard {
    gate: Arc<Gate>,
    caller: Caller,
    is_proved: bool,
}

impl Guard {
    pub(super) fn new(
        gate: Arc<Gate>,
        peer: SocketAddr,
        proof: Option<&Proof>,
        network: &Network,
    ) -> Self {
        Self {
            caller: gate.caller(peer, proof, network.cluster_secret()),
            is_proved: proof.is_some(),
            gate,
        }
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.caller.address
    }

    /// Records a refusal, and returns it unless refusals are only reported.
    fn refuse(&self, call: &Call, denial: Denial) -> Result<(), Status> {
        let header = call.header(AUTHORIZATION);
        let attempt = Attempt {
            address: self.caller.address,
            access_key: access_key(&header),
            request: call.name(),
        };
        let refused = self.gate.refuse(attempt, denial);
        refused.map_err(|denial| Code::Unauthorized.because(denial))
    }
}

/// The header reads `MQv2-HMAC-SHA1 Credential=KEY, SignedHeaders=x-mq-date-time, Signature=HEX`.
fn field<'a>(header: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = header
        .split([' ', ','])
        .filter_map(|field| field.split_once('='));
    fields.find_map(|(found, value)| (found == name).then_some(value))
}

/// Go adds slashes and more to the key, and Python sends an empty one when it has none.
fn access_key(header: &str) -> Option<&str> {
    let key = field(header, "Credential")?.split('/').next();
    key.filter(|key| !key.is_empty())
}

/// Only the date is signed. Most SDKs write it in local time, so its age says nothing.
fn is_signed_by(credentials: &Credentials, header: &str, date: &str) -> bool {
    let signature = field(header, "Signature").and_then(|text| hex::decode(text).ok());
    let signer = credentials.signer().chain_update(date);
    signature.is_some_and(|signature| signer.verify_slice(&signature).is_ok())
}

impl Call {
    pub(super) fn authenticate(&mut self) -> Result<(), Status> {
        self.rights = self.find_rights()?;
        Ok(())
    }

    fn find_rights(&self) -> Result<Option<Rights>, Status> {
        let header = self.header(AUTHORIZATION);
        let key = access_key(&header);
        let Some(guard) = &self.connection.guard else {
            if key.is_some() {
                self.front().shared.warn_of_ignored_credentials();
            }
            return Ok(Some(Rights::Unlimited));
        };
        // A broker that cannot prove whose call it passes on must not lend it the rights of its address.
        let caller = if self.hops() > 0 && !guard.is_proved {
            &Caller::UNKNOWN
        } else {
            &guard.caller
        };
        let date = self.header("x-mq-date-time");
        match guard.gate.authenticate(caller, key, |credentials| {
            is_signed_by(credentials, &header, &date)
        }) {
            Ok(rights) => Ok(Some(rights)),
            Err(denial) => guard.refuse(self, denial).map(|()| None),
        }
    }

    pub(super) fn require(&self, demand: Demand<'_>) -> Result<(), Status> {
        let (Some(guard), Some(Rights::Of(account))) = (&self.connection.guard, &self.rights)
        else {
            return Ok(());
        };
        account
            .require(demand)
            .or_else(|denial| guard.refuse(self, denial))
    }

    pub(super) fn require_consumer(&self, group: &str, topic: &str) -> Result<(), Status> {
        self.require(Demand::Join(group))?;
        self.require(Demand::Subscribe(topic))
    }
}

#[cfg(test)]
mod tests {
    use retrorocket_service::credentials::Secret;

    use super::*;

    const HEADER: &str = "MQv2-HMAC-SHA1 Credential=orders//Rocketmq, SignedHeaders=x-mq-date-time, \
        Signature=744D438196af86606d44b8c9a7c8e0e0b2ffb22b";

    #[test]
    fn a_signature_in_either_case_fits_only_its_own_date() {
        let credentials = Credentials::new("orders", Secret::new("12345678"));
        assert!(is_signed_by(&credentials, HEADER, "20260101T000000Z"));
        assert!(!is_signed_by(&credentials, HEADER, "20260101T000001Z"));
    }

    #[test]
    fn a_key_ends_at_its_first_slash_and_is_not_empty() {
        assert_eq!(access_key(HEADER), Some("orders"));
        assert_eq!(access_key("MQv2-HMAC-SHA1 Credential=, Signature=00"), None);
    }
}
