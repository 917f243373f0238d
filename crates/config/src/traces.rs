//! `[traces]`: where spans go.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use serde::Deserialize;
use toml::Value;
use weir_types::Name;

use crate::KeySource;
use crate::urls::web_url;
use crate::values::{FromValue, Key, number, or};

/// Each key is described in `docs/config.md`.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "Written")]
pub struct Traces {
    /// Kept like a key, since it can hold a password.
    endpoint: KeySource,
    headers: Vec<(HeaderName, KeySource)>,
    /// Of the requests that come with no trace, the share that get one.
    pub sample: f64,
    pub service_name: Name,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct Written {
    endpoint: KeySource,
    #[serde(default)]
    headers: BTreeMap<String, KeySource>,
    sample: Key<Sample>,
    service_name: Key<Name>,
}

struct Sample(f64);

impl FromValue for Sample {
    fn from_value(value: &Value) -> Result<Self, String> {
        let share = number(value).filter(|share| (0.0..=1.0).contains(share));
        share.map(Self).ok_or_else(|| format!("{value} is not a share from 0 to 1"))
    }
}

impl TryFrom<Written> for Traces {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let header = |(name, value): (String, KeySource)| match name.parse::<HeaderName>() {
            Ok(name) if name.as_str().starts_with("content-") => {
                Err(format!("traces.headers: tokenweir sets {name} itself"))
            }
            Ok(name) => Ok((name, value)),
            Err(_) => Err(format!("traces.headers: {name:?} is not a header's name")),
        };
        let traces = Self {
            endpoint: written.endpoint,
            headers: written.headers.into_iter().map(header).collect::<Result<_, _>>()?,
            sample: or(written.sample, Sample(1.0)).0,
            service_name: or(written.service_name, Name::new_static("tokenweir")),
        };
        if let KeySource::Inline(_) = traces.endpoint {
            traces.uri()?;
        }
        Ok(traces)
    }
}

impl Traces {
    /// Reads the URL from where it is kept. The error never quotes it.
    pub fn uri(&self) -> Result<Uri, String> {
        let url = self.endpoint.text().map_err(|error| format!("traces.endpoint: {error}"))?;
        web_url(url.trim()).ok_or_else(|| {
            format!("traces.endpoint ({:?}) is not a URL like http://collector:4318", self.endpoint)
        })
    }

    /// Reads their values from where they are kept. Unlike a key, one can have spaces, as in `Basic dXNlcg==`.
    pub fn headers(&self) -> Result<HeaderMap, String> {
        let read = |(name, source): &(HeaderName, KeySource)| {
            let text = source.text().map_err(|error| format!("traces.headers.{name}: {error}"))?;
            let value = HeaderValue::from_str(text.trim()).ok().filter(|value| !value.is_empty());
            let value =
                value.ok_or_else(|| format!("traces.headers.{name} ({source:?}) is not one line of text"))?;
            Ok((name.clone(), value))
        };
        self.headers.iter().map(read).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, Overrides};

    fn parse(keys: &str) -> Result<Traces, String> {
        let config = Config::parse(&format!("[traces]\n{keys}"), &Overrides::default());
        config.map(|config| config.traces.unwrap()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_header_may_have_spaces_and_no_secret_is_printed() {
        let traces =
            parse("endpoint = 'https://me:SECRET@otel'\nheaders.Authorization = 'Basic SECRET'").unwrap();
        assert_eq!(traces.headers().unwrap()["authorization"], "Basic SECRET");
        assert_eq!((traces.sample, &*traces.service_name), (1.0, "tokenweir"));
        assert!(!format!("{traces:?}").contains("SECRET"));
    }

    #[test]
    fn each_fault_is_named() {
        for (keys, cause) in [
            ("sample = 1", "endpoint"),
            ("endpoint = 'otel:4317'", "http://collector:4318"),
            ("endpoint = 'http://otel'\nsample = 10", "from 0 to 1"),
            ("endpoint = 'http://otel'\nheaders = { 'a b' = 'c' }", "not a header's name"),
            ("endpoint = 'http://otel'\nheaders.Content-Type = 'c'", "sets content-type itself"),
            ("endpoint = 'http://otel'\nheaders.key = \"a\\nb\"", "not one line"),
            ("endpoint = 'http://otel'\nheaders.key = 'env:WEIR_UNSET'", "env:WEIR_UNSET"),
        ] {
            let fault = parse(keys).and_then(|traces| traces.headers()).unwrap_err();
            assert!(fault.contains(cause), "{keys}: {fault}");
        }
    }
}
