//! Working out which messages a pull takes.

use std::sync::Arc;

use super::pull::{Pull, PullError, PullRequest, Selector, Wanted};
use crate::settings::BrokerSettings;
use crate::state::{ConsumerGroup, Expression, ExpressionError, ExpressionType, Grace, Members};

#[inline]
pub(super) fn parse(
    request: &PullRequest<'_>,
    settings: &BrokerSettings,
) -> Result<Selector, ExpressionError> {
    let kind = ExpressionType::named(request.expression_type)?.if_enabled(settings)?;
    Ok(match request.wanted {
        Wanted::Expression(text) => Selector::Own(Expression::parse(kind, text)?),
        Wanted::Subscription(version) => Selector::Subscription { version, kind },
        Wanted::Class => Selector::Class,
    })
}

pub(crate) struct Selectors {
    pub(crate) members: Arc<Members>,
    pub(crate) grace: Arc<Grace>,
}

impl Selectors {
    /// A pull with a filter class takes every tag.
    #[inline]
    pub(super) fn expression(
        &self,
        settings: &BrokerSettings,
        pull: &Pull,
    ) -> Result<Expression, PullError> {
        let expression = match pull.selector {
            Selector::Own(ref expression) => expression.clone(),
            Selector::Subscription { version, kind } => self.subscribed(pull, version, kind)?,
            Selector::Class => Expression::everything(),
        };
        expression.kind().if_enabled(settings)?;
        Ok(expression)
    }

    /// A consumer filters by tag again itself, but takes whatever it gets for an SQL92 expression.
    fn subscribed(
        &self,
        pull: &Pull,
        version: i64,
        kind: ExpressionType,
    ) -> Result<Expression, PullError> {
        let found = self.members.with_group(&pull.group.group_name, |online| {
            expression_of(online, pull, version)
        });
        match found.unwrap_or(Err(PullError::GroupOffline)) {
            Ok(Expression::Tags(_)) if kind == ExpressionType::Sql => Err(PullError::NotBySql),
            // This member's heartbeat has not arrived yet.
            Err(
                PullError::GroupOffline
                | PullError::NotSubscribed
                | PullError::SubscriptionOutdated,
            ) if kind == ExpressionType::Tags && self.grace.is_active() => {
                Ok(Expression::everything())
            }
            result => result,
        }
    }
}

fn expression_of(
    online: &ConsumerGroup,
    pull: &Pull,
    version: i64,
) -> Result<Expression, PullError> {
    if online.is_broadcasting() && !pull.group.consume_broadcast_enable {
        return Err(PullError::BroadcastDisabled(pull.group.group_name.clone()));
    }
    let subscribed = online
        .subscribed(&pull.queue.topic)
        .ok_or(PullError::NotSubscribed)?;
    if subscribed.subscription.sub_version < version {
        return Err(PullError::SubscriptionOutdated);
    }
    subscribed
        .expression
        .clone()
        .map_err(PullError::BadSubscription)
}
