//! What a broker sees wrong with itself and its clients, a sentence each.

use std::sync::Arc;

use retrorocket_store::Store;

use crate::consume::Reader;
use crate::role::Role;
use crate::settings::BrokerSettings;
use crate::state::{FilterClasses, FilterServers, Members};

const MAX_ABOUT_CLIENTS: usize = 200;

pub struct Findings {
    pub(crate) store: Arc<Store>,
    pub(crate) reader: Arc<Reader>,
    pub(crate) members: Arc<Members>,
    pub(crate) filter_classes: Arc<FilterClasses>,
    pub(crate) filter_servers: Arc<FilterServers>,
}

impl Findings {
    pub fn list(&self, role: &Role, settings: &BrokerSettings) -> Vec<String> {
        let mut findings = Vec::new();
        findings.extend(self.store.log().refusal());
        findings.extend(self.reader.damage.lock().clone());
        findings.extend(
            role.term()
                .and_then(|term| term.finding())
                .map(String::from),
        );

        let mut about_clients = self.about_filter_classes(settings);
        about_clients.extend(self.members.findings());
        findings.extend(about_clients.into_iter().take(MAX_ABOUT_CLIENTS));
        findings
    }

    /// Only the classes of groups that are online hold up anything.
    fn about_filter_classes(&self, settings: &BrokerSettings) -> Vec<String> {
        let is_served = !self.filter_servers.addresses(settings).is_empty();
        let mut findings = Vec::new();
        self.members.visit_groups(|group, online| {
            for subscription in online
                .subscriptions()
                .filter(|subscription| subscription.class_filter_mode)
            {
                let topic = &subscription.topic;
                if !is_served {
                    findings.push(format!(
                        "{group} wants a filter class for {topic}, and gets nothing; set \
                         filterServerNums above 0"
                    ));
                } else if let Some(class) = self.filter_classes.get(topic, group) {
                    findings.extend(class.finding());
                }
            }
        });
        findings
    }
}
