//! A name server's metrics.

use std::sync::Arc;

use retrorocket_remoting::net::Server;
use retrorocket_service::metrics::{Labels, Page};

use crate::handlers::Tables;

/// Looks at a running name server, and changes nothing.
#[derive(Clone)]
pub struct Monitor {
    pub(crate) tables: Arc<Tables>,
    pub(crate) server: Server,
}

impl Monitor {
    pub fn scrape(&self, page: &mut Page) {
        let topics = self.tables.routes.read().topic_count();
        let connections = self.server.connection_count();
        page.gauge(
            "retrorocket_namesrv_topics",
            "Topics with a route.",
            &[],
            topics as f64,
        );
        page.gauge(
            "retrorocket_namesrv_connections",
            "Open connections.",
            &[],
            connections as f64,
        );

        let brokers = self.tables.routes.read().cluster_info().broker_addr_table;
        for (name, broker) in &brokers {
            let labels: &Labels<'_> = &[
                ("cluster", broker.cluster.as_deref().unwrap_or_default()),
                ("broker", name),
            ];
            let servers = broker.broker_addrs.len();
            let has_master = broker.master().is_some();
            page.gauge(
                "retrorocket_namesrv_servers",
                "A broker's registered servers.",
                labels,
                servers as f64,
            );
            page.gauge(
                "retrorocket_namesrv_has_master",
                "1 while one of them is its master.",
                labels,
                has_master.into(),
            );
        }
    }
}
