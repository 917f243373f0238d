//! Whose a request is, and in which class: from its key, its headers, the rules, or the defaults.

use std::net::IpAddr;
use std::sync::Arc;

use http::HeaderMap;
use jiff::Timestamp;
use weir_accounts::{KEY_PREFIX, Key};
use weir_config::{Config, Match, Pattern, Tenant, TenantFrom};
use weir_types::{Name, Reason, Route};
use weir_wire::{RequestFields, to_name};

use super::notes::note_tags;
use crate::accounts::Accounts;
use crate::call::Call;
use crate::credentials::{Keys, Secrets};
use crate::current::Current;
use crate::failure::Failure;
use crate::store::Secret;

/// Each comes before those that follow it.
const TENANT_HEADERS: [&str; 3] =
    ["x-weir-tenant", "x-llm-d-inference-fairness-id", "x-gateway-inference-fairness-id"];
const CLASS_HEADERS: [&str; 3] =
    ["x-weir-class", "x-llm-d-inference-objective", "x-gateway-inference-objective"];
/// The tenant of a request whose key is missing or wrong. It is no team's.
pub const NO_TENANT: Name = Name::new_static("(unknown)");
const KEY_HEADERS: [&str; 3] = ["authorization", "x-api-key", "api-key"];

/// What the credential and the connection say.
pub struct Caller {
    /// The tenant whose key it holds; `None` where no keys are configured.
    key_holder: Option<Name>,
    /// If it is a named one.
    pub key: Option<Arc<Key>>,
    /// A hash of a credential that is not ours to check.
    pseudonym: Option<Name>,
    is_trusted_proxy: bool,
}

/// Whose a request is, and in which class.
pub struct Identity {
    pub tenant: Name,
    pub class: Name,
    pub priority: i32,
    /// Whether its class is below the one that it asked for, or would have had.
    pub is_lowered: bool,
    /// The named key that it came with.
    pub key: Option<Arc<Key>>,
    /// Whether there is a more urgent class than its tenant may have, and that tenant is not its own claim.
    pub is_capped: bool,
    /// What `x-weir-class` asked for, if there is no such class.
    unknown_class: Option<Name>,
}

impl Identity {
    /// `None` also where a proxy has named another tenant than its key's.
    pub fn own_key(&self) -> Option<&Key> {
        self.key.as_deref().filter(|key| key.tenant == self.tenant)
    }

    /// The tenant that its stored responses belong to, where that can be enforced.
    pub fn owner(&self, config: &Config) -> Option<Name> {
        config.verifies_tenants().then(|| self.tenant.clone())
    }
}

pub fn identify(
    current: &Current,
    secrets: &Secrets,
    accounts: &Accounts,
    headers: &HeaderMap,
    peer: IpAddr,
    config: &Config,
) -> Result<Caller, Failure> {
    let is_trusted_proxy = config.access.trusts(peer);
    let mut named = credentials(headers).filter(|key| key.starts_with(KEY_PREFIX.as_bytes()));
    let Some(key) = named.find_map(|key| accounts.keys.read().find(key).cloned()) else {
        let keys = &current.credentials.load().tenants;
        return Caller::new(
            config.has_keys().then_some(keys),
            || secrets.for_naming(),
            headers,
            is_trusted_proxy,
        );
    };
    match (key.revoked_at, key.expires_at) {
        (Some(_), _) => Err(Failure::of(Reason::BadKey)),
        (_, Some(at)) if at <= Timestamp::now() => {
            Err(Failure::saying(Reason::BadKey, "the API key has expired"))
        }
        _ => Ok(Caller {
            key_holder: Some(key.tenant.clone()),
            key: Some(key),
            pseudonym: None,
            is_trusted_proxy,
        }),
    }
}

impl Caller {
    fn new(
        keys: Option<&Keys<Name>>,
        secret: impl FnOnce() -> Secret,
        headers: &HeaderMap,
        is_trusted_proxy: bool,
    ) -> Result<Self, Failure> {
        let mut credentials = credentials(headers);
        let Some(keys) = keys else {
            // The secret keeps a credential from being guessed from its name.
            let pseudonym =
                credentials.next().map(|credential| pseudonym(blake3::keyed_hash(&secret(), credential)));
            return Ok(Self { key_holder: None, key: None, pseudonym, is_trusted_proxy });
        };
        let tenant =
            credentials.find_map(|key| keys.holder(key)).ok_or_else(|| Failure::of(Reason::BadKey))?;
        Ok(Self { key_holder: Some(tenant.clone()), key: None, pseudonym: None, is_trusted_proxy })
    }

    /// Puts its identity in the record, first from the headers alone, so that a request whose body is bad is still
    /// someone's.
    pub fn note(
        &self,
        call: &Call,
        route: Route,
        headers: &HeaderMap,
        fields: Option<&RequestFields>,
        config: &Config,
    ) -> Result<Identity, Failure> {
        let identity = self.identity(Some(route), headers, fields, config);
        let noted = call.describe(|record| {
            (record.tenant, record.class) = (identity.tenant.clone(), identity.class.clone());
            record.key = identity.own_key().map(|key| key.name.clone());
            note_tags(record, headers)
        });
        let Some(unknown) = &identity.unknown_class else { return noted.transpose().map(|_| identity) };
        let classes: Vec<_> = config.classes.keys().map(Name::as_str).collect();
        let message = format!("x-weir-class {unknown:?} is not one of: {}", classes.join(", "));
        Err(Failure::saying(Reason::UnknownClass, message))
    }

    /// The tenant that a header names, if this caller may name one.
    fn named_tenant(&self, headers: &HeaderMap, config: &Config) -> Option<Name> {
        match &config.access.tenant_header {
            _ if !self.may_name_tenant(config) => None,
            // A proxy may pass its own callers' headers on, so once one header is named, no other counts.
            Some(name) => to_name(headers.get(name)?.as_bytes()),
            None => first_name(pick(headers, TENANT_HEADERS)),
        }
    }

    fn may_name_tenant(&self, config: &Config) -> bool {
        self.is_trusted_proxy || (self.key_holder.is_none() && config.access.trusted_proxies.is_empty())
    }

    pub fn identity(
        &self,
        route: Option<Route>,
        headers: &HeaderMap,
        fields: Option<&RequestFields>,
        config: &Config,
    ) -> Identity {
        let rule = config.rules.iter().find(|rule| matches(&rule.when, route, fields, headers));
        let by_rule = || match rule?.tenant.as_ref()? {
            _ if self.key_holder.is_some() && !self.is_trusted_proxy => None,
            TenantFrom::Fixed(tenant) => Some(tenant.clone()),
            _ if !self.may_name_tenant(config) => None,
            TenantFrom::User => to_name(fields?.user.as_ref()?.as_bytes()),
            TenantFrom::Header(name) => to_name(headers.get(name)?.as_bytes()),
        };
        let name = (self.named_tenant(headers, config))
            .or_else(by_rule)
            .or_else(|| self.key_holder.clone().or(self.pseudonym.clone()))
            .unwrap_or(Name::new_static("default"));

        // A tenant that a proxy names, and that has no class of its own, has those of the proxy's key.
        let holder = || config.tenants.get(self.key_holder.as_ref()?);
        let has_class = |tenant: &&Tenant| tenant.class.is_some() || tenant.max_class.is_some();
        let tenant = config.tenants.get(&name).filter(has_class).or_else(holder);
        let known = |class: &Name| config.classes.contains_key(class);
        let [asked, objectives @ ..] = pick(headers, CLASS_HEADERS);
        let asked = first_name([asked]);
        let wanted = (asked.clone().filter(known))
            .or_else(|| first_name(objectives).filter(known))
            .or_else(|| rule?.class.clone())
            .or_else(|| tenant?.class.clone())
            .unwrap_or_else(|| config.default_class.clone());
        let highest = (tenant.and_then(|tenant| tenant.max_class.as_ref().or(tenant.class.as_ref())))
            .or(self.key_holder.is_some().then_some(&config.default_class));
        let priority = |class: &Name| config.classes.get(class).map(|class| class.priority);
        let lowered = highest.filter(|highest| priority(&wanted) > priority(highest));
        let (is_lowered, class) = (lowered.is_some(), lowered.cloned().unwrap_or(wanted));
        let is_below_another =
            |highest| config.classes.values().any(|other| Some(other.priority) > priority(highest));
        let is_capped = config.verifies_tenants() && highest.is_some_and(is_below_another);
        let (priority, unknown_class) =
            (priority(&class).unwrap_or_default(), asked.filter(|asked| !known(asked)));
        Identity {
            tenant: name,
            class,
            priority,
            is_lowered,
            key: self.key.clone(),
            is_capped,
            unknown_class,
        }
    }
}

/// From wherever OpenAI's, Anthropic's and Azure's clients put one.
fn credentials(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let [authorization, others @ ..] = pick(headers, KEY_HEADERS);
    let bearer = authorization.map(|value| match value.split_at_checked(7) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"bearer ") => token,
        _ => value,
    });
    bearer
        .into_iter()
        .chain(others.into_iter().flatten())
        .map(<[u8]>::trim_ascii)
        .filter(|key| !key.is_empty())
}

/// The first value of each. One pass costs less than hashing these long names.
#[inline(always)]
fn pick<'a>(headers: &'a HeaderMap, names: [&str; 3]) -> [Option<&'a [u8]>; 3] {
    let mut values = [None; 3];
    for (name, value) in headers {
        if let Some(place) = names.iter().position(|wanted| *wanted == name.as_str()) {
            values[place].get_or_insert(value.as_bytes());
        }
    }
    values
}

fn first_name<const N: usize>(values: [Option<&[u8]>; N]) -> Option<Name> {
    values.into_iter().flatten().find_map(to_name)
}

fn pseudonym(credential: blake3::Hash) -> Name {
    ["key-", &credential.to_hex()[..10]].into_iter().collect()
}

fn matches(when: &Match, route: Option<Route>, fields: Option<&RequestFields>, headers: &HeaderMap) -> bool {
    let fits = |pattern: &Option<Pattern>, names: [Option<&Name>; 2]| {
        pattern.as_ref().is_none_or(|pattern| names.into_iter().flatten().any(|name| pattern.matches(name)))
    };
    when.route.is_none_or(|wanted| Some(wanted) == route)
        && when.streamed.is_none_or(|streamed| streamed == fields.is_some_and(|fields| fields.streamed))
        && fits(&when.model, fields.map_or([None; 2], |it| [it.model.as_ref(), it.alias.as_ref()]))
        && fits(&when.user, [fields.and_then(|it| it.user.as_ref()), None])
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

    use super::super::notes::tests::headers;
    use super::*;
    use crate::error::StartError;

    type Directory = (Option<Keys<Name>>, Secret, Config);

    fn directory(config: &str, secret: u8) -> Result<Directory, StartError> {
        let config = Config::parse(config, &Overrides::default()).unwrap();
        Ok((config.has_keys().then(|| Keys::of_tenants(&config)).transpose()?, [secret; 32], config))
    }

    /// `tenant/class`, or the reason for failing, for a request of user `ann` to model `coder`.
    fn assigned((keys, secret, config): &Directory, pairs: &[(&'static str, &str)]) -> String {
        let fields = weir_wire::read_request(Route::Chat, br#"{"model":"coder","user":"ann"}"#).unwrap();
        let headers = headers(pairs);
        let caller =
            Caller::new(keys.as_ref(), || *secret, &headers, config.access.trusts([10, 0, 0, 1].into()));
        match caller.map(|caller| caller.identity(Some(Route::Chat), &headers, Some(&fields), config)) {
            Ok(identity) if identity.unknown_class.is_some() => "unknown_class".into(),
            Ok(identity) => format!("{}/{}", identity.tenant, identity.class),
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
    fn only_a_listed_proxy_names_the_tenant() {
        let keys = "tenants.proxy = { keys = ['k'], max_class = 'interactive' }\ntenants.etl.class = 'batch'";
        let by_user = "[[rules]]\ntenant_from = 'user'";
        for (network, rest, team, expected) in [
            ("10.0.0.0/8", keys, "red", "red/interactive"),
            ("10.0.0.1", keys, "etl", "etl/batch"),
            ("10.0.0.0/8", keys, "", "proxy/interactive"),
            ("10.9.0.0/16", keys, "red", "proxy/interactive"),
            ("10.0.0.0/8", by_user, "", "ann/interactive"),
            ("10.9.0.0/16", by_user, "red", "key-"),
        ] {
            let config =
                format!("access = {{ trusted_proxies = ['{network}'], tenant_header = 'x-team' }}\n{rest}");
            let directory = directory(&config, 0).unwrap();
            let given = assigned(
                &directory,
                &[
                    ("x-api-key", "k"),
                    ("x-team", team),
                    ("x-weir-tenant", "claimed"),
                    ("x-weir-class", "interactive"),
                ],
            );
            assert!(given.starts_with(expected), "{config}: {given}");
            assert_eq!(assigned(&directory, &[("x-team", team)]) == "invalid_api_key", rest == keys);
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
