//! Commands for the controllers, which only their leader carries out.

use std::time::Duration;

use retrorocket_controller::{COMMAND_TIMEOUT, Command, ControllerState, Outcome};
use retrorocket_remoting::code::{NOT_SUPPORTED, QUERY_NOT_FOUND};
use retrorocket_remoting::net::CallError;
use retrorocket_remoting::requests::CommandControllers;

use super::Cluster;
use super::survey::Survey;

/// After the command, the leader asks each controller whether it is there.
const TIMEOUT: Duration = COMMAND_TIMEOUT.saturating_add(Duration::from_secs(5));

#[derive(Debug, thiserror::Error)]
pub(crate) enum ControllersError {
    #[error("no name server that answered runs a controller, or a recent enough one")]
    NoneRuns,
    #[error("the leading controller is not among the name servers that answered ({0})")]
    NoLeader(String),
    /// The controllers do not know the broker or the replica that the command names.
    #[error("{0}")]
    Unknown(String),
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

impl Survey {
    /// A Java name server never answers a command for the controllers, so it is best not asked.
    pub(super) fn may_have_controllers(&self) -> bool {
        let mut brokers = self.brokers.iter();
        self.knows_of_departures() || brokers.any(|broker| broker.failover().is_some())
    }
}

impl Cluster {
    /// Returns the controllers as they are after the command.
    pub(crate) async fn command_controllers(
        &self,
        command: &Command,
    ) -> Result<Vec<ControllerState>, ControllersError> {
        let mut addresses = self.controller_candidates();
        let request = CommandControllers {
            body: serde_json::to_vec(command)?,
        };
        let mut failures = Vec::new();
        let mut has_met_controller = false;
        let mut has_met_plain_name_server = false;
        while let Some(address) = addresses.get(failures.len()).cloned() {
            let failure = match self.contacts.pool.call(&address, &request, TIMEOUT).await {
                Ok(reply) => match serde_json::from_slice(&reply)? {
                    Outcome::Done(controllers) => return Ok(controllers),
                    Outcome::NotLeader(mut others) => {
                        has_met_controller = true;
                        others.retain(|other| !addresses.contains(other));
                        addresses.extend(others);
                        "it does not lead a majority".into()
                    }
                },
                Err(CallError::Refused(refusal)) => match refusal.code {
                    NOT_SUPPORTED => {
                        has_met_plain_name_server = true;
                        "it runs no controller, or an older one".into()
                    }
                    QUERY_NOT_FOUND => return Err(ControllersError::Unknown(refusal.remark)),
                    _ => {
                        let text = format!("{address}: {}", refusal.remark);
                        return Err(ControllersError::Refused(text));
                    }
                },
                Err(error) => error.to_string(),
            };
            failures.push(format!("{address}: {failure}"));
        }
        if has_met_plain_name_server && !has_met_controller {
            return Err(ControllersError::NoneRuns);
        }
        Err(ControllersError::NoLeader(failures.join("; ")))
    }

    /// A name server that the survey found silent comes last, since it may cost a long timeout.
    fn controller_candidates(&self) -> Vec<String> {
        let name_servers = self.contacts.name_servers.iter();
        let mut addresses: Vec<String> =
            name_servers.map(|server| server.address.clone()).collect();
        if let Some(survey) = self.survey.get() {
            addresses.sort_by_key(|address| !survey.has_answer_from(address));
        }
        addresses
    }
}
