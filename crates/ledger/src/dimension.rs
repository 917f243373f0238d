//! What requests can be filtered and grouped by.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use weir_types::{CacheUse, HeldBy, Name, Outcome, Reason, Record, Route, Source, UnknownWord};

use crate::length::parse_bucket;
use crate::rollup::series::Series;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Dimension {
    Time,
    Tenant,
    Key,
    User,
    Session,
    Class,
    Pool,
    Model,
    RequestedModel,
    Backend,
    Route,
    Streamed,
    Outcome,
    Reason,
    Status,
    FinishReason,
    HeldBy,
    Cache,
    Degraded,
    Gateway,
    EngineVersion,
    Repeated,
    Attempt,
    Retry,
    TokensSource,
    OutputLength,
    PromptLength,
    Tag(Name),
}

/// Except for time and the lengths, each name is also a column of `requests`.
const NAMES: [(&str, Dimension); 27] = [
    ("time", Dimension::Time),
    ("tenant", Dimension::Tenant),
    ("key", Dimension::Key),
    ("user", Dimension::User),
    ("session", Dimension::Session),
    ("class", Dimension::Class),
    ("pool", Dimension::Pool),
    ("model", Dimension::Model),
    ("requested_model", Dimension::RequestedModel),
    ("backend", Dimension::Backend),
    ("route", Dimension::Route),
    ("streamed", Dimension::Streamed),
    ("outcome", Dimension::Outcome),
    ("reason", Dimension::Reason),
    ("status", Dimension::Status),
    ("finish_reason", Dimension::FinishReason),
    ("held_by", Dimension::HeldBy),
    ("cache", Dimension::Cache),
    ("degraded", Dimension::Degraded),
    ("gateway", Dimension::Gateway),
    ("engine_version", Dimension::EngineVersion),
    ("repeated", Dimension::Repeated),
    ("attempt", Dimension::Attempt),
    ("retry", Dimension::Retry),
    ("tokens_source", Dimension::TokensSource),
    ("output_length", Dimension::OutputLength),
    ("prompt_length", Dimension::PromptLength),
];

pub(crate) fn text(value: Option<impl fmt::Display>) -> Option<Name> {
    value.map(|value| smol_str::format_smolstr!("{value}"))
}

impl Dimension {
    pub fn is_length(&self) -> bool {
        matches!(self, Self::OutputLength | Self::PromptLength)
    }

    pub(crate) fn is_in_outline(&self) -> bool {
        self.is_length() || matches!(self, Self::Time | Self::Outcome)
    }

    pub(crate) fn is_rolled_up(&self) -> bool {
        !matches!(
            self,
            Self::User
                | Self::Key
                | Self::RequestedModel
                | Self::Session
                | Self::Tag(_)
                | Self::FinishReason
                | Self::Repeated
                | Self::Attempt
                | Self::Retry
                | Self::TokensSource
        )
    }

    /// `series` must be the record's.
    pub(crate) fn value_in(&self, record: &Record, series: &Series) -> Option<Name> {
        match self {
            Self::Key => record.key.clone(),
            Self::RequestedModel => record.requested_model.clone(),
            Self::User => record.user.clone(),
            Self::Session => record.session.clone(),
            Self::Tag(name) => record.tags.get(name).cloned(),
            Self::FinishReason => record.finish_reason.clone(),
            Self::Repeated => text(Some(record.repeated)),
            Self::Attempt => text(Some(record.attempt)),
            Self::Retry => text(Some(record.retry)),
            Self::TokensSource => text(Some(record.tokens_source)),
            _ => series.value(self),
        }
    }

    /// The values that a filter stands for. Empty text stands for "none".
    ///
    /// Free text is one value, commas and all. A misspelt word is an error, and not an empty result.
    pub(crate) fn values(&self, filter: &str) -> Result<Vec<Name>, String> {
        fn word<T: FromStr<Err = UnknownWord>>(text: &str) -> Result<(), String> {
            text.parse::<T>().map(drop).map_err(|error| error.to_string())
        }
        let check: fn(&str) -> Result<(), String> = match self {
            Self::Time => return Err("time is not a filter; use since, from and to".into()),
            Self::Route => word::<Route>,
            Self::Outcome => word::<Outcome>,
            Self::Reason => word::<Reason>,
            Self::HeldBy => word::<HeldBy>,
            Self::Cache => word::<CacheUse>,
            Self::TokensSource => word::<Source>,
            Self::Streamed | Self::Degraded | Self::Repeated | Self::Retry => {
                |text| text.parse::<bool>().map(drop).map_err(|_| format!("{text:?} is not true or false"))
            }
            Self::Status | Self::Attempt => {
                |text| text.parse::<u32>().map(drop).map_err(|_| format!("{text:?} is not a whole number"))
            }
            Self::OutputLength | Self::PromptLength
                if !filter.is_empty() && parse_bucket(filter).is_none() =>
            {
                return Err(format!("{self}: {filter:?} is not a range such as 128-1024 or 1025+"));
            }
            _ => return Ok(vec![filter.into()]),
        };
        let values = filter.split(',').map(str::trim);
        values
            .clone()
            .filter(|value| !value.is_empty())
            .try_for_each(check)
            .map_err(|why| format!("{self}: {why}"))?;
        Ok(values.map(Name::from).collect())
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tag(name) => write!(f, "tag:{name}"),
            _ => f.write_str(NAMES.iter().find(|(_, known)| known == self).map_or("", |(name, _)| name)),
        }
    }
}

impl FromStr for Dimension {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(name) = text.strip_prefix("tag:").filter(|name| !name.is_empty()) {
            return Ok(Self::Tag(name.into()));
        }
        let name = text.replace('-', "_");
        let name = name.strip_suffix("_bucket").unwrap_or(&name);
        NAMES.into_iter().find(|(known, _)| *known == name).map(|(_, dimension)| dimension).ok_or_else(|| {
            format!("{text:?} is not one of: {}, tag:NAME", NAMES.map(|(name, _)| name).join(", "))
        })
    }
}

impl TryFrom<String> for Dimension {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Dimension> for String {
    fn from(dimension: Dimension) -> Self {
        dimension.to_string()
    }
}
