//! How each kind of field is kept in a column.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use rusqlite::Row;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use weir_types::{
    CacheUse, Freshness, HeldBy, Name, Outcome, OwnLoad, Reason, Route, ServiceEventKind, SessionSource,
    Signals, Source,
};

use crate::LengthEdges;
use crate::rollup::series::Series;

pub trait Column: Sized {
    fn store(&self) -> impl ToSql;
    fn load(value: ValueRef<'_>) -> FromSqlResult<Self>;
}

pub fn load<T: Column>(row: &Row<'_>, position: usize) -> rusqlite::Result<T> {
    let value = row.get_ref(position)?;
    T::load(value)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(position, value.data_type(), error.into()))
}

impl<T: Column> Column for Option<T> {
    fn store(&self) -> impl ToSql {
        self.as_ref().map(T::store)
    }

    fn load(value: ValueRef<'_>) -> FromSqlResult<Self> {
        if value == ValueRef::Null { Ok(None) } else { T::load(value).map(Some) }
    }
}

/// Always six decimals, so that text order is time order.
pub fn time_text(time: Timestamp) -> String {
    DateTimePrinter::new().precision(Some(6)).timestamp_to_string(&time)
}

impl Column for Timestamp {
    fn store(&self) -> impl ToSql {
        time_text(*self)
    }

    fn load(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str()?.parse().map_err(FromSqlError::other)
    }
}

/// SQLite keeps NaN as NULL.
impl Column for f64 {
    fn store(&self) -> impl ToSql {
        *self
    }

    fn load(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Ok(Option::column_result(value)?.unwrap_or(f64::NAN))
    }
}

macro_rules! integers {
    ($($kind:ty),+) => {$(
        impl Column for $kind {
            fn store(&self) -> impl ToSql {
                *self
            }

            fn load(value: ValueRef<'_>) -> FromSqlResult<Self> {
                Self::column_result(value)
            }
        }
    )+};
}

integers!(bool, u16, u32);

macro_rules! text {
    ($($kind:ty),+) => {$(
        impl Column for $kind {
            fn store(&self) -> impl ToSql {
                self.as_str()
            }

            fn load(value: ValueRef<'_>) -> FromSqlResult<Self> {
                value.as_str()?.parse().map_err(FromSqlError::other)
            }
        }
    )+};
}

text!(Name, Route, Outcome, Reason, HeldBy, Source, CacheUse, Freshness, ServiceEventKind, SessionSource);

fn plain_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// A missing field reads as `None`, so nulls can be left out.
pub fn without_nulls(value: &impl serde::Serialize) -> serde_json::Value {
    let mut json = serde_json::to_value(value).unwrap_or_default();
    if let Some(fields) = json.as_object_mut() {
        fields.retain(|_, field| !field.is_null());
    }
    json
}

fn compact_json(value: &impl serde::Serialize) -> String {
    without_nulls(value).to_string()
}

macro_rules! json {
    ($write:ident: $($kind:ty),+) => {$(
        impl Column for $kind {
            fn store(&self) -> impl ToSql {
                $write(self)
            }

            fn load(value: ValueRef<'_>) -> FromSqlResult<Self> {
                serde_json::from_str(value.as_str()?).map_err(FromSqlError::other)
            }
        }
    )+};
}

json!(plain_json: BTreeMap<Name, Name>, BTreeMap<String, String>, Series, LengthEdges);
json!(compact_json: Signals, OwnLoad);

/// Rows from before a list was added have NULL in its place.
impl<T: serde::Serialize + serde::de::DeserializeOwned> Column for Vec<T> {
    fn store(&self) -> impl ToSql {
        plain_json(self)
    }

    fn load(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str_or_null()?.unwrap_or("[]")).map_err(FromSqlError::other)
    }
}
