//! `[access]`: who may use each port, beyond the tenants' keys.

use std::net::IpAddr;

use http::HeaderName;
use ipnet::IpNet;
use serde::Deserialize;
use toml::Value;

use crate::values::{FromValue, Key, Valid, tenant_header, text};
use crate::{KeySource, Pattern};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Access {
    pub admin_token: Option<KeySource>,
    pub read_token: Option<KeySource>,
    /// Something else guards the admin port, so it needs no token beyond loopback.
    pub admin_open: bool,
    /// In lower case, as are the origins.
    pub admin_hosts: Vec<Pattern>,
    pub cors_origins: Vec<Pattern>,
    /// Once there are any, only these may name a tenant in a header.
    pub trusted_proxies: Vec<IpNet>,
    /// In place of `x-weir-tenant`.
    pub tenant_header: Option<HeaderName>,
}

impl Access {
    pub fn trusts(&self, peer: IpAddr) -> bool {
        // A socket on `::` gives an IPv4 peer in IPv6 form.
        self.trusted_proxies.iter().any(|network| network.contains(&peer.to_canonical()))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct WrittenAccess {
    admin_token: Option<KeySource>,
    read_token: Option<KeySource>,
    admin_open: bool,
    admin_hosts: Vec<Valid<Host>>,
    cors_origins: Vec<Valid<Origin>>,
    trusted_proxies: Vec<Valid<IpNet>>,
    tenant_header: Key<TenantHeader>,
}

impl WrittenAccess {
    pub fn merge(self, admin_token: Option<KeySource>) -> Access {
        Access {
            admin_token: admin_token.or(self.admin_token),
            read_token: self.read_token,
            admin_open: self.admin_open,
            admin_hosts: self.admin_hosts.into_iter().map(|host| host.0.0).collect(),
            cors_origins: self.cors_origins.into_iter().map(|origin| origin.0.0).collect(),
            trusted_proxies: self.trusted_proxies.into_iter().map(|network| network.0).collect(),
            tenant_header: self.tenant_header.map(|header| header.0.0),
        }
    }
}

struct Host(Pattern);

impl FromValue for Host {
    fn from_value(value: &Value) -> Result<Self, String> {
        let host = text(value)?.trim().trim_end_matches('.').to_ascii_lowercase();
        if host.is_empty() || host.contains([':', '/']) {
            return Err(format!("{value} is not a host name like \"weir.example.com\", with no port"));
        }
        Ok(Self(Pattern::new(&host)))
    }
}

struct Origin(Pattern);

impl FromValue for Origin {
    fn from_value(value: &Value) -> Result<Self, String> {
        let origin = text(value)?.trim().trim_end_matches('/').to_ascii_lowercase();
        // A browser leaves a scheme's own port out.
        let usual_port = if origin.starts_with("https://") { ":443" } else { ":80" };
        let origin = origin.strip_suffix(usual_port).unwrap_or(&origin);
        let has_host = origin.split_once("://").is_some_and(|(_, host)| !host.contains('/'));
        if origin != "*" && !has_host {
            return Err(format!("{value} is not an origin like \"https://app.example.com\", with no path"));
        }
        Ok(Self(Pattern::new(origin)))
    }
}

impl FromValue for IpNet {
    fn from_value(value: &Value) -> Result<Self, String> {
        let network = text(value)?.trim();
        (network.parse().ok())
            .or_else(|| Some(network.parse::<IpAddr>().ok()?.into()))
            .ok_or_else(|| format!("{value} is not an address or a network like \"10.0.0.0/8\""))
    }
}

struct TenantHeader(HeaderName);

impl FromValue for TenantHeader {
    fn from_value(value: &Value) -> Result<Self, String> {
        tenant_header(text(value)?).map(Self)
    }
}
