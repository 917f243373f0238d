//! Whose a request is, and in which class: from its key, its headers, the rules, or the defaults.

use std::collections::HashMap;
use std::sync::Arc;

use http::{HeaderMap, header};
use weir_config::{Config, Match, TenantFrom};
use weir_types::{Name, Reason, Record};

use super::notes::to_name;
use crate::StartError;
use crate::failure::Failure;

/// What the credential says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Caller {
    /// It holds this tenant's key.
    Keyed(Name),
    /// No keys are configured, so it is whoever it claims to be.
    Unchecked,
}

pub struct Directory {
    config: Arc<Config>,
    /// Keeps a credential from being guessed from its hash.
    secret: [u8; 32],
    /// By keyed hash, so the time that a lookup takes says nothing of a key. `Hash` compares in constant time.
    keys: HashMap<blake3::Hash, Name>,
}

impl Directory {
    pub fn new(config: Arc<Config>, secret: [u8; 32]) -> Result<Self, StartError> {
        let mut keys = HashMap::new();
        for (name, tenant) in &config.tenants {
            for source in &tenant.keys {
                for key in source.read()? {
                    let holder = keys.insert(blake3::keyed_hash(&secret, key.as_bytes()), name.clone());
                    if let Some(other) = holder.filter(|holder| holder != name) {
                        return Err(StartError::SharedKey(other, name.clone()));
                    }
                }
            }
        }
        Ok(Self { config, secret, keys })
    }

    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    pub fn authenticate(&self, headers: &HeaderMap) -> Result<Caller, Failure> {
        if !self.has_keys() {
            return Ok(Caller::Unchecked);
        }
        let tenant = self.credentials(headers).find_map(|hash| self.keys.get(&hash));
        tenant.map(|tenant| Caller::Keyed(tenant.clone())).ok_or_else(|| Failure::of(Reason::BadKey))
    }

    /// Sets the record's tenant and class from what it holds so far. An unknown class still leaves both set.
    pub fn assign(&self, record: &mut Record, caller: &Caller, headers: &HeaderMap) -> Result<(), Failure> {
        let config = &*self.config;
        let named = |names: &[&str]| names.iter().find_map(|name| to_name(headers.get(*name)?.as_bytes()));
        let rule = config.rules.iter().find(|rule| matches(&rule.when, record, headers));
        let by_rule = || match rule?.tenant.as_ref()? {
            TenantFrom::Fixed(tenant) => Some(tenant.clone()),
            TenantFrom::User => to_name(record.user.as_ref()?.as_bytes()),
            TenantFrom::Header(name) => to_name(headers.get(name)?.as_bytes()),
        };
        record.tenant = match caller {
            Caller::Keyed(tenant) => tenant.clone(),
            Caller::Unchecked => {
                named(&["x-weir-tenant", "x-llm-d-inference-fairness-id", "x-gateway-inference-fairness-id"])
                    .or_else(by_rule)
                    .or_else(|| Some(pseudonym(self.credentials(headers).next()?)))
                    .unwrap_or(Name::new_static("default"))
            }
        };

        let tenant = config.tenants.get(&record.tenant);
        let known = |class: &Name| config.classes.contains_key(class);
        let asked = named(&["x-weir-class"]);
        let wanted = (asked.clone().filter(known))
            .or_else(|| {
                named(&["x-llm-d-inference-objective", "x-gateway-inference-objective"]).filter(known)
            })
            .or_else(|| rule?.class.clone())
            .or_else(|| tenant?.class.clone())
            .unwrap_or_else(|| config.default_class.clone());
        let highest = (tenant.and_then(|tenant| tenant.max_class.as_ref().or(tenant.class.as_ref())))
            .or(self.has_keys().then_some(&config.default_class));
        let priority = |class: &Name| config.classes.get(class).map(|class| class.priority);
        record.class =
            highest.filter(|highest| priority(&wanted) > priority(highest)).cloned().unwrap_or(wanted);

        let Some(unknown) = asked.filter(|asked| !known(asked)) else { return Ok(()) };
        let classes: Vec<_> = config.classes.keys().map(Name::as_str).collect();
        let message = format!("x-weir-class {unknown:?} is not one of: {}", classes.join(", "));
        Err(Failure::saying(Reason::UnknownClass, message))
    }

    /// Hashed, from wherever OpenAI's, Anthropic's and Azure's clients put one.
    fn credentials(&self, headers: &HeaderMap) -> impl Iterator<Item = blake3::Hash> {
        let bearer =
            headers.get(header::AUTHORIZATION).map(|value| match value.as_bytes().split_at_checked(7) {
                Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"bearer ") => token,
                _ => value.as_bytes(),
            });
        let others =
            ["x-api-key", "api-key"].into_iter().filter_map(|name| Some(headers.get(name)?.as_bytes()));
        let given = bearer.into_iter().chain(others).map(<[u8]>::trim_ascii).filter(|key| !key.is_empty());
        given.map(|key| blake3::keyed_hash(&self.secret, key))
    }
}

fn pseudonym(credential: blake3::Hash) -> Name {
    ["key-", &credential.to_hex()[..10]].into_iter().collect()
}

fn matches(when: &Match, record: &Record, headers: &HeaderMap) -> bool {
    let texts = [(&when.model, &record.model), (&when.user, &record.user)];
    when.route.is_none_or(|route| route == record.route)
        && when.streamed.is_none_or(|streamed| streamed == record.streamed)
        && texts.iter().all(|(pattern, text)| {
            pattern.as_ref().is_none_or(|pattern| text.as_ref().is_some_and(|text| pattern.matches(text)))
        })
        && when.headers.iter().all(|(name, pattern)| {
            headers
                .get_all(name)
                .iter()
                .any(|value| pattern.matches(&String::from_utf8_lossy(value.as_bytes())))
        })
}

#[cfg(test)]
mod tests {
    use weir_config::Overrides;
    use weir_types::Route;

    use super::super::notes::tests::headers;
    use super::*;

    fn directory(config: &str, secret: u8) -> Result<Directory, StartError> {
        Directory::new(Arc::new(Config::parse(config, &Overrides::default()).unwrap()), [secret; 32])
    }

    /// `tenant/class`, or the reason for failing, for a request of user `ann` to model `coder`.
    fn assigned(directory: &Directory, pairs: &[(&'static str, &str)]) -> String {
        let mut record = Record::new("uid".into(), jiff::Timestamp::UNIX_EPOCH, Route::Chat);
        (record.model, record.user) = (Some("coder".into()), Some("ann".into()));
        let headers = headers(pairs);
        match directory
            .authenticate(&headers)
            .and_then(|caller| directory.assign(&mut record, &caller, &headers))
        {
            Ok(()) => format!("{}/{}", record.tenant, record.class),
            Err(failure) => failure.reason.to_string(),
        }
    }

    #[test]
    fn headers_beat_the_first_matching_rule_which_beats_the_defaults() {
        let rules = "[tenants.capped]\nclass = 'batch'\n\
            [[rules]]\nmatch = { model = 'cod*', header = { user-agent = 'etl/*' } }\nclass = 'batch'\ntenant = 'etl'\n\
            [[rules]]\nmatch = { header = { user-agent = '*' }, streamed = false }\ntenant_from = 'user'";
        let directory = directory(rules, 0).unwrap();
        for (pairs, expected) in [
            (&[][..], "default/standard"),
            (&[("user-agent", "etl/1")], "etl/batch"),
            (&[("user-agent", "curl")], "ann/standard"),
            (&[("user-agent", "etl/1"), ("x-weir-class", "interactive")], "etl/interactive"),
            (
                &[("x-llm-d-inference-fairness-id", "a"), ("x-gateway-inference-objective", "batch")],
                "a/batch",
            ),
            (&[("x-llm-d-inference-objective", "gold")], "default/standard"),
            (&[("x-weir-tenant", "capped"), ("x-weir-class", "interactive")], "capped/batch"),
            (&[("x-weir-class", "gold")], "unknown_class"),
        ] {
            assert_eq!(assigned(&directory, pairs), expected, "{pairs:?}");
        }
    }

    #[test]
    fn a_key_alone_decides_the_tenant_and_the_highest_class() {
        let keys = "[tenants.a]\nkeys = ['ka']\nmax_class = 'interactive'\n[tenants.b]\nkeys = ['kb']\n\
            [[rules]]\ntenant = 'ruled'\nclass = 'interactive'";
        let directory = directory(keys, 0).unwrap();
        for (pairs, expected) in [
            (&[("authorization", "Bearer ka"), ("x-weir-tenant", "b")][..], "a/interactive"),
            (&[("x-api-key", "kb")], "b/standard"),
            (&[("authorization", "bearer kb"), ("x-weir-class", "batch")], "b/batch"),
            (&[("authorization", "Bearer k")], "invalid_api_key"),
            (&[("x-weir-tenant", "a")], "invalid_api_key"),
        ] {
            assert_eq!(assigned(&directory, pairs), expected, "{pairs:?}");
        }
    }

    #[test]
    fn two_tenants_cannot_share_a_key() {
        let shared = directory("[tenants.a]\nkeys = ['k']\n[tenants.b]\nkeys = ['k']", 0);
        assert!(matches!(shared, Err(StartError::SharedKey(..))));
    }

    #[test]
    fn a_credential_names_a_tenant_only_through_the_secret() {
        let name = |secret, pair| assigned(&directory("", secret).unwrap(), &[pair]);
        let first = name(1, ("authorization", "Bearer sk-1"));
        assert!(first.starts_with("key-"));
        assert_eq!(first, name(1, ("x-api-key", "sk-1")));
        assert_ne!(first, name(1, ("x-api-key", "sk-2")));
        assert_ne!(first, name(2, ("x-api-key", "sk-1")));
    }
}
