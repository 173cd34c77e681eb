//! A slave's polls for what has changed in its master's tables.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use retrorocket_core::State;
use retrorocket_core::table::{Cursor, Page, Table};
use retrorocket_message::LogOffset;
use retrorocket_remoting::code::{NO_PERMISSION, NOT_SUPPORTED};
use retrorocket_remoting::net::{CallError, Network, Peer, Pool};
use retrorocket_remoting::requests::{GetGroups, GetTableChanges};
use retrorocket_service::tasks::blocking;
use retrorocket_service::warn_throttled;
use retrorocket_store::Store;

use super::held::{Held, take_when_due};
use super::whole_tables::{CopyError, POLL_INTERVAL, TIMEOUT, WholeTables};
use crate::registration::KnownMaster;
use crate::replication::commits;
use crate::replication::health::Health;

pub(super) struct TableFollower {
    pub(super) store: Arc<Store>,
    pub(super) state: State,
    pub(super) known_master: Arc<KnownMaster>,
    pub(super) health: Arc<Health>,
    pub(super) network: Network,
}

/// How the tables are copied over one connection, and how far that has come.
enum Method {
    Unknown,
    /// There is one place for each table.
    Pages(Vec<Place>),
    Whole(Box<WholeTables>),
}

#[derive(Default)]
struct Place {
    cursor: Cursor,
    next_page: Option<Held<Page>>,
}

impl TableFollower {
    pub(super) async fn follow_for_ever(self: Arc<Self>) -> Infallible {
        let pool = Pool::on(&self.network);
        loop {
            if let Some(address) = self.trusted_master()
                && let Ok(master) = pool.peer(&address).await
            {
                self.follow(&pool, &address, &master).await;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// A master with another history may also have come back without its topics, which this slave
    /// still serves. So its tables are taken only while its log is.
    fn trusted_master(&self) -> Option<String> {
        let is_in_step = self.health.is_following() || self.store.log().is_empty();
        self.known_master.get().requests.filter(|_| is_in_step)
    }

    /// Polls until the connection closes, or the master is no longer the one to follow.
    async fn follow(&self, pool: &Pool, address: &str, master: &Peer) {
        let mut method = Method::Unknown;
        while !master.is_closed() && self.trusted_master().as_deref() == Some(address) {
            let polled = async {
                let interval = self.poll(master, &mut method).await?;
                commits::report(&self.state.offsets, pool, address).await?;
                Ok(interval)
            };
            let pause = polled.await.unwrap_or_else(|error: CopyError| {
                warn_throttled!(master = address, %error, "cannot copy metadata");
                POLL_INTERVAL
            });
            _ = tokio::time::timeout(pause, master.closed()).await;
        }
    }

    /// Brings every table up to date, and returns when to poll again.
    async fn poll(&self, master: &Peer, method: &mut Method) -> Result<Duration, CopyError> {
        loop {
            match method {
                Method::Unknown => *method = self.choose_method(master).await?,
                Method::Whole(whole) => {
                    return whole.poll(master, &self.state, self.store.log()).await;
                }
                Method::Pages(places) => match self.poll_pages(master, places).await {
                    // Our first release does not know the request, and takes it for an admin's.
                    Err(CopyError::Call(CallError::Refused(refusal)))
                        if matches!(refusal.code, NOT_SUPPORTED | NO_PERMISSION) =>
                    {
                        *method = Method::Whole(Box::default());
                    }
                    result => return result.map(|()| POLL_INTERVAL),
                },
            }
        }
    }

    /// A Java master gives no answer at all to a request that it does not know, so it must not be
    /// asked for pages. Only our masters give a table a revision.
    async fn choose_method(&self, master: &Peer) -> Result<Method, CallError> {
        let groups = master.call(&GetGroups { known: None }, TIMEOUT).await?;
        if groups.revision.is_none() {
            return Ok(Method::Whole(Box::default()));
        }
        let places = self.state.tables.iter().map(|_| Place::default());
        Ok(Method::Pages(places.collect()))
    }

    async fn poll_pages(&self, master: &Peer, places: &mut [Place]) -> Result<(), CopyError> {
        let tables: Vec<&dyn Table> = self.state.tables.iter().collect();
        for (table, place) in tables.into_iter().zip(places) {
            loop {
                if place.next_page.is_none() {
                    place.next_page = next_page(master, table, place.cursor).await?;
                }
                let Some(page) = take_when_due(&mut place.next_page, self.store.log()).await else {
                    break;
                };
                blocking(|| table.apply(&page))?;
                place.cursor = page.next();
                if place.cursor.has_copy() && page.has_latest_change() {
                    break;
                }
            }
        }
        Ok(())
    }
}

/// Returns none if nothing has changed.
async fn next_page(
    master: &Peer,
    table: &dyn Table,
    cursor: Cursor,
) -> Result<Option<Held<Page>>, CopyError> {
    let request = GetTableChanges {
        table: table.name().into(),
        body: serde_json::to_vec(&cursor).map_err(io::Error::from)?,
    };
    let reply = master.call(&request, TIMEOUT).await?;
    if reply.body.is_empty() {
        return Ok(None);
    }
    Ok(Some(Held {
        changes: Page::decode(&reply.body)?,
        log_end: LogOffset::from_wire(reply.log_end).unwrap_or_default(),
    }))
}
