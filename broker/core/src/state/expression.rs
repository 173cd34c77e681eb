//! What a subscription's expression selects.

use std::sync::Arc;

use retrorocket_filter::sql::{BadSql, MAX_EXPRESSION_BYTES, SqlFilter};
use retrorocket_message::consumer::SQL92;
use retrorocket_message::tags::TagFilter;

use crate::settings::BrokerSettings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpressionType {
    Tags,
    Sql,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ExpressionError {
    #[error("{0} filters")]
    UnknownType(String),
    #[error("enablePropertyFilter is false")]
    SqlDisabled,
    #[error("the list of tags cannot be parsed")]
    BadTags,
    #[error(transparent)]
    BadSql(#[from] BadSql),
}

impl ExpressionType {
    /// Clients that know only tags name no type.
    #[inline]
    pub fn named(name: Option<&str>) -> Result<Self, ExpressionError> {
        match name {
            None | Some("" | "TAG") => Ok(Self::Tags),
            Some(SQL92) => Ok(Self::Sql),
            Some(other) => Err(ExpressionError::UnknownType(other.into())),
        }
    }

    #[inline]
    pub fn if_enabled(self, settings: &BrokerSettings) -> Result<Self, ExpressionError> {
        if self == Self::Sql && !settings.has_sql_filters {
            return Err(ExpressionError::SqlDisabled);
        }
        Ok(self)
    }
}

/// A checked expression.
#[derive(Clone)]
pub enum Expression {
    Tags(Arc<TagFilter>),
    Sql(Arc<SqlFilter>),
}

impl Expression {
    #[inline]
    pub fn parse(kind: ExpressionType, text: &str) -> Result<Self, ExpressionError> {
        match kind {
            ExpressionType::Sql => Ok(Self::Sql(SqlFilter::compile(text)?.into())),
            ExpressionType::Tags if text.len() > MAX_EXPRESSION_BYTES => {
                Err(ExpressionError::BadTags)
            }
            ExpressionType::Tags => {
                let tags = TagFilter::parse(text).ok_or(ExpressionError::BadTags)?;
                Ok(Self::Tags(tags.into()))
            }
        }
    }

    pub(crate) fn everything() -> Self {
        Self::Tags(Arc::default())
    }

    #[inline]
    pub(crate) fn kind(&self) -> ExpressionType {
        match self {
            Self::Tags(_) => ExpressionType::Tags,
            Self::Sql(_) => ExpressionType::Sql,
        }
    }

    /// About how much memory it takes.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Tags(tags) => match &**tags {
                TagFilter::All => 0,
                TagFilter::Only(hashes) => hashes.capacity() * size_of::<i32>(),
            },
            Self::Sql(filter) => filter.bytes(),
        }
    }
}
