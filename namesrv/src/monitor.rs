//! A name server's metrics.

use std::collections::BTreeMap;
use std::sync::Arc;

use retrorocket_remoting::bodies::ClusterInfo;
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

        if let Some(gate) = &self.tables.gate {
            page.counter(
                "retrorocket_namesrv_access_refusals",
                "Requests that accounts have refused, or under aclReportOnly would have.",
                &[],
                gate.refusal_total(),
            );
        }

        let registered = self.tables.routes.read().cluster_info();
        self.add_departed(&registered, page);
        for (name, broker) in &registered.broker_addr_table {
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

    fn add_departed(&self, registered: &ClusterInfo, page: &mut Page) {
        let known = self.tables.known.lock().clone();
        let departed = known.departed(registered);
        let mut counts: BTreeMap<(&str, &str), u32> = BTreeMap::new();
        for server in known.all() {
            counts.insert((&server.cluster, &server.broker_name), 0);
        }
        for server in &departed {
            *counts
                .entry((&server.cluster, &server.broker_name))
                .or_default() += 1;
        }
        for ((cluster, broker), count) in counts {
            page.gauge(
                "retrorocket_namesrv_departed_servers",
                "A broker's servers that have been registered, and are not now.",
                &[("cluster", cluster), ("broker", broker)],
                count.into(),
            );
        }
    }
}
