//! Commands for the controllers, which only their leader carries out.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use retrorocket_controller::{COMMAND_TIMEOUT, Command, ControllerState, Outcome};
use retrorocket_remoting::code::NOT_SUPPORTED;
use retrorocket_remoting::net::{CallError, Pool};
use retrorocket_remoting::requests::CommandControllers;
use retrorocket_service::settings::{NameServers, SettingValue};

use super::Cluster;

/// After the command, the leader asks each controller whether it is there.
const TIMEOUT: Duration = COMMAND_TIMEOUT.saturating_add(Duration::from_secs(5));

impl Cluster {
    /// Returns the controllers as they are after the command.
    pub(crate) async fn command_controllers(
        &self,
        command: &Command,
    ) -> Result<Vec<ControllerState>> {
        let NameServers(mut addresses) =
            NameServers::parse(&self.name_servers).map_err(|cause| anyhow!(cause))?;
        let request = CommandControllers {
            body: serde_json::to_vec(command)?,
        };
        let pool = Pool::default();
        let mut failures = Vec::new();
        while let Some(address) = addresses.get(failures.len()).cloned() {
            let failure = match pool.call(&address, &request, TIMEOUT).await {
                Ok(reply) => match serde_json::from_slice(&reply)? {
                    Outcome::Done(controllers) => return Ok(controllers),
                    Outcome::NotLeader(mut others) => {
                        others.retain(|other| !addresses.contains(other));
                        addresses.extend(others);
                        "it does not lead a majority".into()
                    }
                },
                Err(CallError::Refused(refusal)) if refusal.code == NOT_SUPPORTED => {
                    "it runs no controller, or an older one".into()
                }
                Err(CallError::Refused(refusal)) => bail!("{address}: {}", refusal.remark),
                Err(error) => error.to_string(),
            };
            failures.push(format!("{address}: {failure}"));
        }
        bail!(
            "the leading controller is not among the name servers that answered ({})",
            failures.join("; ")
        )
    }
}
