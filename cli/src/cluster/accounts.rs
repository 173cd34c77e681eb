//! Changing accounts, logging in, and asking every server whom it has refused.

use anyhow::{Context, Result, anyhow};
use retrorocket_remoting::code;
use retrorocket_remoting::net::CallError;
use retrorocket_remoting::requests::{CheckLogin, GetClusterInfo, GetRefusals};
use retrorocket_remoting::typed::Request;
use retrorocket_service::accounts::RefusalReport;
use serde::Serialize;

use super::brokers::Target;
use super::{Cluster, Contacts};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Refusals {
    Known(RefusalReport),
    AccountsAreOff,
    /// Why the server gave no report.
    Unknown(String),
}

#[derive(Serialize)]
pub(crate) struct ServerRefusals {
    pub(crate) server: String,
    pub(crate) report: Refusals,
}

impl Cluster {
    /// Sends a request about accounts to each master of a target, and returns their addresses with
    /// their replies. The slaves get a change from their masters.
    pub(crate) async fn ask_masters<R: Request>(
        &self,
        target: &Target,
        request: &R,
    ) -> Result<Vec<(String, R::Reply)>> {
        let masters = self.masters(target).await?;
        let mut replies = Vec::new();
        for address in &masters {
            let reply = self.remote(address).call(request).await;
            let done = &masters[..replies.len()];
            let reply = match done {
                [] => reply?,
                _ => reply.with_context(|| format!("only {} answered", done.join(" and ")))?,
            };
            replies.push((address.clone(), reply));
        }
        Ok(replies)
    }

    /// The name servers come first.
    pub(crate) async fn refusals(&self) -> Result<Vec<ServerRefusals>> {
        let name_servers = self.contacts.name_servers.iter();
        let mut servers = Vec::from_iter(name_servers.map(|server| server.address.clone()));
        let survey = self.survey().await;
        servers.extend(survey.servers().map(|server| server.address.clone()));
        let reports = servers.into_iter().map(async |server| ServerRefusals {
            report: self.refusals_of(&server).await,
            server,
        });
        Ok(futures_util::future::join_all(reports).await)
    }

    async fn refusals_of(&self, address: &str) -> Refusals {
        match self.contacts.call(address, &GetRefusals {}).await {
            Ok(body) => serde_json::from_slice(&body).map_or_else(
                |error| Refusals::Unknown(error.to_string()),
                Refusals::Known,
            ),
            Err(CallError::Refused(refusal)) if refusal.code == code::NOT_SUPPORTED => {
                Refusals::AccountsAreOff
            }
            Err(error) => Refusals::Unknown(error.to_string()),
        }
    }
}

impl Contacts {
    /// The addresses of all registered brokers. Unlike a survey, this asks none of them anything.
    async fn broker_addresses(&self) -> Result<Vec<String>> {
        let mut addresses = Vec::new();
        let mut failure = anyhow!("no broker is registered");
        for name_server in &self.name_servers {
            let request = GetClusterInfo::default();
            match self.call(&name_server.address, &request).await {
                Ok(info) => {
                    let brokers = info.broker_addr_table.into_values();
                    addresses.extend(brokers.flat_map(|broker| broker.broker_addrs.into_values()));
                }
                Err(error) => failure = anyhow!("{}: {error}", name_server.address),
            }
        }
        addresses.sort();
        addresses.dedup();
        if addresses.is_empty() {
            return Err(failure);
        }
        Ok(addresses)
    }

    /// Succeeds if some broker knows the account that signs these requests.
    pub(crate) async fn check_login(&self) -> Result<()> {
        let addresses = self.broker_addresses().await?;
        let checks = addresses.iter().map(|address| {
            Box::pin(async move {
                let checked = self.call(address, &CheckLogin {}).await;
                checked.map_err(|error| anyhow!("{address}: {error}"))
            })
        });
        futures_util::future::select_ok(checks).await?;
        Ok(())
    }
}
