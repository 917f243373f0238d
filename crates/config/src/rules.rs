//! `[[rules]]`: a class and a tenant for requests that name none.

use std::collections::HashMap;

use http::HeaderName;
use serde::Deserialize;
use toml::{Spanned, Value};
use weir_types::{Name, Route};

use crate::Pattern;
use crate::classes::{Classes, class_name};
use crate::error::Problems;
use crate::values::{FromValue, Key, Placed, Valid, given, tenant_header, text};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Rule {
    pub when: Match,
    pub class: Option<Name>,
    pub tenant: Option<TenantFrom>,
}

/// Every part that is given must hold.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Match {
    pub model: Option<Pattern>,
    pub route: Option<Route>,
    pub streamed: Option<bool>,
    pub user: Option<Pattern>,
    pub headers: Vec<(HeaderName, Pattern)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TenantFrom {
    Fixed(Name),
    /// The body's `user` field.
    User,
    Header(HeaderName),
}

impl FromValue for TenantFrom {
    fn from_value(value: &Value) -> Result<Self, String> {
        let from = text(value)?;
        let Some(header) = from.strip_prefix("header:") else {
            return (from == "user")
                .then_some(Self::User)
                .ok_or_else(|| format!("{from:?} is neither \"user\" nor \"header:NAME\""));
        };
        tenant_header(header).map(Self::Header)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [[rules]] table")]
pub struct WrittenRule {
    r#match: WrittenMatch,
    class: Placed<Name>,
    tenant: Key<Name>,
    tenant_from: Key<TenantFrom>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct WrittenMatch {
    model: Option<Pattern>,
    route: Key<Route>,
    streamed: Option<bool>,
    user: Option<Pattern>,
    header: HashMap<Valid<HeaderName>, Pattern>,
}

pub fn merge(written: Spanned<WrittenRule>, classes: &Classes, problems: &mut Problems) -> Rule {
    let at = Some(written.span().start);
    let WrittenRule { r#match: when, class, tenant, tenant_from } = written.into_inner();
    if tenant.is_some() && tenant_from.is_some() {
        problems.add(at, "a rule takes tenant or tenant_from, not both");
    }
    if tenant.is_none() && tenant_from.is_none() && class.is_none() {
        problems.add(at, "this rule does nothing; give it a class, tenant or tenant_from");
    }
    let mut headers: Vec<_> = when.header.into_iter().map(|(name, pattern)| (name.0, pattern)).collect();
    headers.sort_by(|a, b| a.0.as_str().cmp(b.0.as_str()));
    Rule {
        when: Match {
            model: when.model,
            route: given(when.route),
            streamed: when.streamed,
            user: when.user,
            headers,
        },
        class: class_name(class, classes, problems),
        tenant: given(tenant).map(TenantFrom::Fixed).or(given(tenant_from)),
    }
}
