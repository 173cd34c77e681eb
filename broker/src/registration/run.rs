//! One link for each name server that the settings or the address server list.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use retrorocket_service::settings::NameServers;
use retrorocket_service::tasks::{Supervisor, Task};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::address_server;
use super::link::NameServerLink;
use super::registrar::Registrar;

const ADDRESS_SERVER_INTERVAL: Duration = Duration::from_secs(120);

pub(crate) struct Registration {
    registrar: Arc<Registrar>,
    stop: CancellationToken,
    task: Task,
}

impl Registration {
    /// Returns once every name server has been tried.
    pub(crate) async fn start(registrar: Arc<Registrar>, supervisor: &Supervisor) -> Self {
        let mut links = Links {
            registrar: registrar.clone(),
            supervisor: supervisor.clone(),
            first_tries: TaskTracker::new(),
            running: BTreeMap::new(),
        };
        links.refresh().await;
        if links.running.is_empty() {
            tracing::warn!(
                "no name server is known, so clients cannot find this broker; use -n, namesrvAddr \
                 or NAMESRV_ADDR"
            );
        }
        links.first_tries.close();
        links.first_tries.wait().await;

        let stop = CancellationToken::new();
        let task = supervisor.spawn("list of name servers", links.refresh_until(stop.clone()));
        Self {
            registrar,
            stop,
            task,
        }
    }

    pub(crate) fn registrar(&self) -> Arc<Registrar> {
        self.registrar.clone()
    }

    /// Returns once the name servers have been told that the broker is going.
    pub(crate) async fn stop(self) {
        self.stop.cancel();
        // The supervisor has caught any panic, and nothing aborts the task.
        _ = self.task.await;
    }
}

struct RunningLink {
    stop: CancellationToken,
    task: Task,
}

struct Links {
    registrar: Arc<Registrar>,
    supervisor: Supervisor,
    first_tries: TaskTracker,
    /// By address.
    running: BTreeMap<String, RunningLink>,
}

impl Links {
    async fn refresh_until(mut self, stop: CancellationToken) {
        let refresh_for_ever = async {
            loop {
                tokio::time::sleep(ADDRESS_SERVER_INTERVAL).await;
                self.refresh().await;
            }
        };
        stop.run_until_cancelled(refresh_for_ever).await;
        self.keep_only(&[]).await;
    }

    /// The links stay as they are if the address server cannot be asked.
    async fn refresh(&mut self) {
        let settings = self.registrar.settings.get();
        let mut listed = settings.name_servers.clone();
        if listed.0.is_empty() && settings.use_address_server {
            match address_server::ask().await {
                Ok(answer) => listed = answer,
                Err(error) => return tracing::warn!(%error, "cannot ask the address server"),
            }
        }

        let NameServers(addresses) = listed;
        self.keep_only(&addresses).await;
        for address in addresses {
            if !self.running.contains_key(&address) {
                let link = NameServerLink::new(
                    self.registrar.clone(),
                    address.clone(),
                    self.first_tries.token(),
                );
                let stop = CancellationToken::new();
                let task = self
                    .supervisor
                    .spawn("registration", link.run(stop.clone()));
                self.running.insert(address, RunningLink { stop, task });
            }
        }
    }

    /// Unregisters from all other name servers, at the same time.
    async fn keep_only(&mut self, addresses: &[String]) {
        let mut tasks = Vec::new();
        for (_, link) in self
            .running
            .extract_if(.., |address, _| !addresses.contains(address))
        {
            link.stop.cancel();
            tasks.push(link.task);
        }
        for task in tasks {
            _ = task.await;
        }
    }
}
