//! Changing accounts, logging in, and asking every server whom it has refused.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use retrorocket_remoting::bodies::ListedAccount;
use retrorocket_remoting::code;
use retrorocket_remoting::net::CallError;
use retrorocket_remoting::requests::{
    AddAccountChanges, CheckLogin, GetAccountChanges, GetAccounts, GetClusterInfo, GetRefusals,
};
use retrorocket_remoting::typed::Request;
use retrorocket_service::accounts::RefusalReport;
use serde::Serialize;

use super::brokers::Target;
use super::survey::{Broker, Server};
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
    /// their replies. A failure does not keep it from the others. The slaves get a change from their
    /// masters.
    pub(crate) async fn ask_masters<R: Request>(
        &self,
        target: &Target,
        request: &R,
    ) -> Result<Vec<(String, R::Reply)>> {
        let mut replies = Vec::new();
        let mut failures = Vec::new();
        for address in self.masters(target).await? {
            match self.contacts.call(&address, request).await {
                Ok(reply) => replies.push((address, reply)),
                // An account that is to be deleted need not be on every broker.
                Err(CallError::Refused(refusal)) if refusal.code == code::QUERY_NOT_FOUND => {}
                Err(error) => failures.push(format!("{address}: {error}")),
            }
        }
        ensure!(
            failures.is_empty(),
            "{}; {} other brokers have done it",
            failures.join("; "),
            replies.len()
        );
        ensure!(!replies.is_empty(), "no broker has such an account");
        Ok(replies)
    }

    /// Gives a new broker what commands have done to the accounts of the others. Without that, an
    /// account that was revoked would work there by its file.
    pub(super) async fn copy_accounts(&self, new: &Broker, master: &Server) -> Result<()> {
        for other in self.brokers_in(&new.cluster).await? {
            let is_source = |source: &&Server| other.name != new.name && source.is_retrorocket();
            let Some(source) = other.master().filter(is_source) else {
                continue;
            };
            let body = match self
                .contacts
                .call(&source.address, &GetAccountChanges {})
                .await
            {
                Err(CallError::Refused(refusal)) if refusal.code == code::NOT_SUPPORTED => continue,
                changes => changes.with_context(|| source.address.clone())?,
            };
            ensure!(
                master.is_retrorocket(),
                "{} has accounts, which a Java broker would not check",
                other.name
            );
            let request = AddAccountChanges { body };
            self.remote(&master.address).call(&request).await?;
        }
        Ok(())
    }

    /// By key, each account's permissions as text. There are none if accounts are off.
    pub(super) async fn accounts_on(&self, server: &Server) -> Option<BTreeMap<String, String>> {
        if !server.is_retrorocket() {
            return None;
        }
        let list = self.contacts.call(&server.address, &GetAccounts {}).await;
        let accounts = list.ok()?.plain_access_configs.into_iter();
        let describe =
            |account: ListedAccount| (account.access_key.clone(), format!("{account:?}"));
        Some(accounts.map(describe).collect())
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
