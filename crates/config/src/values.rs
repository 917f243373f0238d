//! Single values. Each checks itself as it is read, so that its error carries its line.

use std::collections::BTreeMap;
use std::time::Duration;

use http::HeaderName;
use jiff::tz::TimeZone;
use serde::de::{Deserialize, Deserializer, Error};
use toml::{Spanned, Value};
use weir_types::{Name, Route};

use crate::Pattern;
use crate::error::unknown;

/// Far beyond any real setting, and far short of what overflows a clock.
const LONGEST: Duration = Duration::from_hours(100 * 365 * 24);

pub trait FromValue: Sized {
    fn from_value(value: &Value) -> Result<Self, String>;
}

/// Lets serde read a [`FromValue`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Valid<T>(pub T);

impl<'de, T: FromValue> Deserialize<'de> for Valid<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::from_value(&Value::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

pub type Key<T> = Option<Valid<T>>;
/// A key that can be `"off"`.
pub type Switch<T> = Key<Option<T>>;
/// A key that is checked against others, and so keeps its place in the file.
pub type Placed<T> = Option<Spanned<Valid<T>>>;
pub type Tables<T> = BTreeMap<Valid<Name>, T>;

pub fn given<T>(key: Key<T>) -> Option<T> {
    key.map(|Valid(value)| value)
}

pub fn or<T>(key: Key<T>, default: T) -> T {
    given(key).unwrap_or(default)
}

pub fn bytes_or(key: Key<Size>, default: usize) -> usize {
    given(key).map_or(default, |size| usize::try_from(size.0).unwrap_or(usize::MAX))
}

/// A key's offset in the file, and the key.
pub fn unplace<T>(key: Placed<T>) -> (Option<usize>, Key<T>) {
    (key.as_ref().map(|key| key.span().start), key.map(Spanned::into_inner))
}

fn is_off(value: &Value) -> bool {
    value.as_str() == Some("off") || value.as_bool() == Some(false)
}

pub fn text(value: &Value) -> Result<&str, String> {
    value.as_str().ok_or_else(|| format!("expected text in quotes, found {}", value.type_str()))
}

pub fn number(value: &Value) -> Option<f64> {
    value.as_float().or(value.as_integer().map(|whole| whole as f64)).filter(|number| number.is_finite())
}

/// A setting that `"off"` turns off.
impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value) -> Result<Self, String> {
        if is_off(value) {
            return Ok(None);
        }
        T::from_value(value).map(Some).map_err(|message| format!("{message} (or \"off\")"))
    }
}

impl FromValue for Duration {
    fn from_value(value: &Value) -> Result<Self, String> {
        let span = value.as_str().and_then(|text| humantime::parse_duration(text.trim()).ok());
        match span {
            None => Err(format!("{value} is not a duration; write one like \"500ms\", \"2s\" or \"14d\"")),
            Some(Self::ZERO) => Err("must be longer than zero".into()),
            Some(span) if span > LONGEST => Err("must be under 100 years".into()),
            Some(span) => Ok(span),
        }
    }
}

impl FromValue for u64 {
    fn from_value(value: &Value) -> Result<Self, String> {
        let count = value.as_integer().and_then(|count| Self::try_from(count).ok());
        count.filter(|&count| count > 0).ok_or_else(|| format!("{value} is not a whole number above 0"))
    }
}

impl FromValue for u32 {
    fn from_value(value: &Value) -> Result<Self, String> {
        Self::try_from(u64::from_value(value)?).map_err(|_| format!("must be at most {}", Self::MAX))
    }
}

/// A rate or a weight.
impl FromValue for f64 {
    fn from_value(value: &Value) -> Result<Self, String> {
        let number = number(value).filter(|number| (1e-6..=1e12).contains(number));
        number.ok_or_else(|| format!("{value} is not a number above 0 (from 1e-6 to 1e12)"))
    }
}

pub struct Share(pub f64);

impl FromValue for Share {
    fn from_value(value: &Value) -> Result<Self, String> {
        let share = number(value).filter(|share| (0.0..1.0).contains(share));
        share.map(Self).ok_or_else(|| format!("{value} is not a share, at least 0 and below 1"))
    }
}

pub struct Size(pub u64);

impl FromValue for Size {
    fn from_value(value: &Value) -> Result<Self, String> {
        let written = value.as_str().and_then(|text| text.trim().parse::<bytesize::ByteSize>().ok());
        let bytes = written.map(|size| size.as_u64()).or(u64::from_value(value).ok()).filter(|&n| n > 0);
        bytes.map(Self).ok_or_else(|| format!("{value} is not a size above 0; write one like \"32MiB\""))
    }
}

impl FromValue for Name {
    fn from_value(value: &Value) -> Result<Self, String> {
        let name = text(value)?;
        if name.is_empty() || name.len() > 256 || name.trim() != name || name.contains(char::is_control) {
            return Err(format!(
                "{name:?} is not a name: 1 to 256 bytes of text, with no space at either end"
            ));
        }
        Ok(name.into())
    }
}

impl FromValue for TimeZone {
    fn from_value(value: &Value) -> Result<Self, String> {
        Self::get(text(value)?.trim())
            .map_err(|_| format!("{value} is not a time zone like \"Asia/Shanghai\""))
    }
}

impl FromValue for HeaderName {
    fn from_value(value: &Value) -> Result<Self, String> {
        header_name(text(value)?)
    }
}

fn header_name(name: &str) -> Result<HeaderName, String> {
    name.trim().parse().map_err(|_| format!("{name:?} is not a header's name"))
}

impl FromValue for Route {
    fn from_value(value: &Value) -> Result<Self, String> {
        let route = text(value)?;
        route.parse().map_err(|_| unknown("route", route, Self::ALL.into_iter().map(Self::as_str)))
    }
}

pub fn tenant_header(name: &str) -> Result<HeaderName, String> {
    let header = header_name(name)?;
    if ["authorization", "proxy-authorization", "x-api-key", "api-key", "cookie"].contains(&header.as_str()) {
        return Err(format!("{header} holds a credential, and tenants' names are stored"));
    }
    Ok(header)
}

/// A path to pass through.
impl FromValue for Pattern {
    fn from_value(value: &Value) -> Result<Self, String> {
        let path = text(value)?;
        path.starts_with('/').then(|| Self::new(path)).ok_or_else(|| format!("{path:?} must start with /"))
    }
}
