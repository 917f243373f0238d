//! `[dashboard]`: where a request's trace and logs are.

use serde::Deserialize;
use toml::Value;

use crate::error::unknown;
use crate::values::{FromValue, Key};

/// The dashboard fills these in, percent-encoded.
const PLACEHOLDERS: [&str; 10] =
    ["id", "uid", "trace_id", "tenant", "model", "backend", "from", "to", "from_ms", "to_ms"];

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Written")]
pub struct Dashboard {
    pub trace_url: Option<String>,
    pub logs_url: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct Written {
    trace_url: Key<Template>,
    logs_url: Key<Template>,
}

struct Template(String);

impl From<Written> for Dashboard {
    fn from(written: Written) -> Self {
        let text = |key: Key<Template>| key.map(|template| template.0.0);
        Self { trace_url: text(written.trace_url), logs_url: text(written.logs_url) }
    }
}

impl FromValue for Template {
    fn from_value(value: &Value) -> Result<Self, String> {
        let url = value.as_str().map(str::trim);
        let url = url.filter(|url| url.starts_with("http://") || url.starts_with("https://"));
        let url = url.ok_or_else(|| format!("{value} is not a URL that starts with http:// or https://"))?;
        // Other braces are the URL's own, as in the JSON of a Grafana link.
        let is_word =
            |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let mut names =
            url.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0)).filter(is_word);
        match names.find(|name| !PLACEHOLDERS.contains(name)) {
            Some(name) => Err(unknown("placeholder", name, PLACEHOLDERS.into_iter())),
            None => Ok(Self(url.to_owned())),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{Config, Overrides};

    fn logs_url(url: &str) -> Result<Option<String>, String> {
        let config = Config::parse(&format!("[dashboard]\nlogs_url = '{url}'"), &Overrides::default());
        config.map(|config| config.dashboard.logs_url).map_err(|error| error.to_string())
    }

    #[test]
    fn a_link_keeps_its_own_braces() {
        let url = r#"https://logs.example.com/?q={"expr":"{id}","range":{}}&from={from_ms}"#;
        assert_eq!(logs_url(url), Ok(Some(url.into())));
    }

    #[test]
    fn a_misspelt_placeholder_or_another_scheme_is_named() {
        assert!(logs_url("https://logs.example.com/{traceid}").unwrap_err().contains("trace_id"));
        assert!(logs_url("javascript:{id}").unwrap_err().contains("https://"));
    }
}
