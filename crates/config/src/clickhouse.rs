//! `[clickhouse]`: the ledger that many gateways share.

use std::path::PathBuf;
use std::time::Duration;

use http::Uri;
use serde::Deserialize;
use toml::Value;

use crate::KeySource;
use crate::urls::web_url;
use crate::values::{FromValue, Key, Size, Valid, or, text};

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "Written")]
pub struct ClickHouse {
    pub url: String,
    pub database: String,
    pub user: String,
    pub password: Option<KeySource>,
    pub ca: Option<PathBuf>,
    pub batch_interval: Duration,
    /// In bytes.
    pub max_spool_size: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct Written {
    url: Valid<ServerUrl>,
    database: Key<Database>,
    user: Key<weir_types::Name>,
    password: Option<KeySource>,
    ca: Option<PathBuf>,
    batch_interval: Key<Duration>,
    max_spool_size: Key<Size>,
}

impl ClickHouse {
    fn at(url: String) -> Self {
        Self {
            url,
            database: "tokenweir".into(),
            user: "default".into(),
            password: None,
            ca: None,
            batch_interval: Duration::from_secs(2),
            max_spool_size: 1 << 30,
        }
    }

    /// As a flag gives it, with the database as the path: `https://host:8443/tokenweir`.
    pub fn from_url(url: &str) -> Result<Self, String> {
        let uri = parse_url(url)?;
        let server = format!(
            "{}://{}",
            uri.scheme_str().unwrap_or_default(),
            uri.authority().map_or("", |host| host.as_str())
        );
        match uri.path().trim_matches('/') {
            "" => Ok(Self::at(server)),
            database => Ok(Self { database: parse_database(database)?, ..Self::at(server) }),
        }
    }
}

impl From<Written> for ClickHouse {
    fn from(written: Written) -> Self {
        let default = Self::at(written.url.0.0);
        Self {
            database: written.database.map_or(default.database, |name| name.0.0),
            user: written.user.map_or(default.user, |name| name.0.into()),
            password: written.password,
            ca: written.ca,
            batch_interval: or(written.batch_interval, default.batch_interval),
            max_spool_size: or(written.max_spool_size, Size(default.max_spool_size)).0,
            url: default.url,
        }
    }
}

struct ServerUrl(String);

impl FromValue for ServerUrl {
    fn from_value(value: &Value) -> Result<Self, String> {
        parse_url(text(value)?).map(|uri| Self(uri.to_string()))
    }
}

/// An error does not quote the URL while that may hold a password.
fn parse_url(url: &str) -> Result<Uri, String> {
    if url.contains(['@', '?']) {
        return Err(
            "ClickHouse's URL cannot hold a credential or a query; give the user and password apart".into()
        );
    }
    web_url(url.trim()).ok_or_else(|| {
        format!("{url:?} is not a URL like http://127.0.0.1:8123 or https://clickhouse.example.com:8443")
    })
}

struct Database(String);

impl FromValue for Database {
    fn from_value(value: &Value) -> Result<Self, String> {
        parse_database(text(value)?).map(Self)
    }
}

fn parse_database(name: &str) -> Result<String, String> {
    let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    is_plain
        .then(|| name.into())
        .ok_or_else(|| format!("{name:?} is not a database's name: letters, digits, _ and - only"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, Overrides};

    fn read(keys: &str) -> Result<ClickHouse, String> {
        let config = Config::parse(&format!("[clickhouse]\n{keys}"), &Overrides::default());
        config.map(|config| config.clickhouse.unwrap()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_flag_and_a_table_can_name_the_same_database() {
        let (table, flag) = (
            read("url = 'https://h:8443'\ndatabase = 'a-b'").unwrap(),
            ClickHouse::from_url("https://h:8443/a-b").unwrap(),
        );
        assert_eq!((table.url.trim_end_matches('/'), table.database), (flag.url.as_str(), flag.database));
    }

    #[test]
    fn each_fault_is_named_and_no_password_is_repeated() {
        for (keys, cause) in [
            ("database = 'd'", "url"),
            ("url = 'tcp://h:9000'", "is not a URL like"),
            ("url = 'http://h:port'", "is not a URL like"),
            ("url = 'http://h'\ndatabase = 'a`b'", "letters, digits"),
            ("url = 'http://u:hunter2@h'", "credential"),
            ("url = 'http://h/?password=hunter2'", "credential"),
        ] {
            let error = read(keys).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
