//! Working out which tags a pull takes.

use std::sync::Arc;

use retrorocket_message::tags::TagFilter;

use super::pull::{AcceptError, Pull, PullError, Selector, UnsupportedExpressionType, Wanted};
use crate::state::{ConsumerGroup, Grace, Members};

const MAX_EXPRESSION_BYTES: usize = 16 << 10;

#[inline]
pub fn check_expression_type(name: Option<&str>) -> Result<(), UnsupportedExpressionType> {
    match name {
        None | Some("" | "TAG") => Ok(()),
        Some(other) => Err(UnsupportedExpressionType(other.into())),
    }
}

#[inline]
pub(super) fn parse(wanted: Wanted<'_>) -> Result<Selector, AcceptError> {
    match wanted {
        Wanted::Expression(text) if text.len() > MAX_EXPRESSION_BYTES => {
            Err(AcceptError::BadExpression)
        }
        Wanted::Expression(text) => {
            let filter = TagFilter::parse(text).ok_or(AcceptError::BadExpression)?;
            Ok(Selector::Tags(filter.into()))
        }
        Wanted::Subscription(version) => Ok(Selector::Subscription(version)),
        Wanted::Class => Ok(Selector::Class),
    }
}

pub(crate) struct Selectors {
    pub(crate) members: Arc<Members>,
    pub(crate) grace: Arc<Grace>,
}

impl Selectors {
    /// A pull with a filter class takes every tag.
    #[inline]
    pub(super) fn tag_filter(&self, pull: &Pull) -> Result<Arc<TagFilter>, PullError> {
        match &pull.selector {
            Selector::Tags(filter) => Ok(filter.clone()),
            Selector::Subscription(version) => self.subscribed_tags(pull, *version),
            Selector::Class => Ok(Arc::default()),
        }
    }

    fn subscribed_tags(&self, pull: &Pull, version: i64) -> Result<Arc<TagFilter>, PullError> {
        let found = self.members.with_group(&pull.group.group_name, |online| {
            tags_of(online, pull, version)
        });
        match found.unwrap_or(Err(PullError::GroupOffline)) {
            // This member's heartbeat has not arrived yet. It filters by tag again itself.
            Err(
                PullError::GroupOffline
                | PullError::NotSubscribed
                | PullError::SubscriptionOutdated,
            ) if self.grace.is_active() => Ok(Arc::default()),
            result => result,
        }
    }
}

fn tags_of(online: &ConsumerGroup, pull: &Pull, version: i64) -> Result<Arc<TagFilter>, PullError> {
    if online.is_broadcasting() && !pull.group.consume_broadcast_enable {
        return Err(PullError::BroadcastDisabled(pull.group.group_name.clone()));
    }
    let subscribed = online
        .subscribed(&pull.queue.topic)
        .ok_or(PullError::NotSubscribed)?;
    check_expression_type(subscribed.subscription.expression_type.as_deref())?;
    if subscribed.subscription.sub_version < version {
        return Err(PullError::SubscriptionOutdated);
    }
    Ok(subscribed.filter.clone())
}
