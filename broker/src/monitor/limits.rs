//! The series about refusals and quotas, and about what forced retention would take.

use std::io;

use retrorocket_core::Core;
use retrorocket_service::metrics::{Labels, Page};

/// This caps the readers that are at risk. Those with the most messages come first.
const MAX_READERS: usize = 1000;

pub(super) fn add(core: &Core, page: &mut Page) -> io::Result<()> {
    let settings = core.settings.get();
    let broker: &Labels<'_> = &[("cluster", &settings.cluster), ("broker", &settings.name)];

    if let Some(gate) = core.state.accounts.gate() {
        page.counter(
            "retrorocket_broker_access_refusals",
            "Requests that accounts have refused, or under aclReportOnly would have.",
            broker,
            gate.refusal_total(),
        );
    }
    for (topic, limiter) in core.state.quotas.limiters().iter() {
        let labels = [broker, &[("topic", &**topic)]].concat();
        let held_back = limiter.held_back();
        page.counter(
            "retrorocket_broker_quota_paced_sends",
            "Sends whose answer a quota has held back.",
            &labels,
            held_back.paced,
        );
        page.counter(
            "retrorocket_broker_quota_refused_sends",
            "Sends that a quota has refused.",
            &labels,
            held_back.refused,
        );
    }

    for unread in core.admin.unread.at_risk()?.iter().take(MAX_READERS) {
        let group = unread.group.as_deref().unwrap_or_default();
        page.gauge(
            "retrorocket_broker_unread_messages_at_risk",
            "Unread messages that are deleted if the volume fills by another tenth.",
            &[broker, &[("group", group), ("topic", &*unread.topic)]].concat(),
            unread.messages as f64,
        );
    }
    Ok(())
}
