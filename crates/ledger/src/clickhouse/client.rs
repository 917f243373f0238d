//! ClickHouse's HTTP interface. Every call blocks, so async code must not make one.

use std::error::Error as StdError;
use std::fmt;
use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use reqwest::blocking::{ClientBuilder, Response};
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use weir_tls::root_cause;

use crate::Error;
use crate::error::Result;

const CONNECT_TIME: Duration = Duration::from_secs(3);
/// For the start of the answer, and for each later piece.
const SILENCE: Duration = Duration::from_secs(30);
const MAX_LINE_BYTES: u64 = 16 << 20;
/// The most that ClickHouse writes about an exception.
const MAX_EXCEPTION_BYTES: u64 = 16 << 10;
const MAX_QUOTED_CHARS: usize = 400;

/// They are in each statement, so that no profile's defaults change what comes back.
const READ_SETTINGS: &str = "date_time_output_format = 'iso', output_format_json_quote_64bit_integers = 0, \
    output_format_json_named_tuples_as_objects = 1, do_not_merge_across_partitions_select_final = 1";
/// Stops a read that we have given up on. The server looks for these before it parses the statement.
const READ_PARAMETERS: &str = "?readonly=2&cancel_http_readonly_queries_on_client_close=1";
/// One block, which is written before the answer, and which is dropped if its token was seen lately.
const WRITE_SETTINGS: &str = "async_insert = 0, insert_deduplicate = 1, input_format_parallel_parsing = 0, \
    max_insert_block_size = 100000000, min_insert_block_size_rows = 0, min_insert_block_size_bytes = 0, \
    max_partitions_per_insert_block = 0, date_time_input_format = 'best_effort', precise_float_parsing = 1, \
    input_format_null_as_default = 1, input_format_json_named_tuples_as_objects = 1";

pub struct Login {
    /// With no credential in it.
    pub url: String,
    /// A plain word, which needs no quoting.
    pub database: String,
    pub user: String,
    pub password: Option<String>,
    /// To trust in place of the system's.
    pub authorities: Option<Vec<weir_tls::Authority>>,
}

/// One database of one server.
#[derive(Clone)]
pub struct ClickHouse {
    url: Url,
    pub(crate) database: String,
    headers: HeaderMap,
    tls: weir_tls::ClientConfig,
}

impl fmt::Debug for ClickHouse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.database, self.url)
    }
}

type Fallible<T> = std::result::Result<T, Box<dyn StdError>>;

impl ClickHouse {
    /// It may read the system's certificates, and does not connect.
    pub fn new(login: &Login) -> Result<Self> {
        let build = || -> Fallible<Self> {
            let mut headers = HeaderMap::new();
            headers.insert("x-clickhouse-user", HeaderValue::from_str(&login.user)?);
            if let Some(password) = &login.password {
                headers.insert("x-clickhouse-key", HeaderValue::from_str(password)?);
            }
            let tls = weir_tls::client_for(&login.url, login.authorities.as_deref())?;
            Ok(Self { url: login.url.parse()?, database: format!("`{}`", login.database), headers, tls })
        };
        build().map_err(|error| Error::ClickHouse { server: login.url.clone(), cause: error.to_string() })
    }

    pub(crate) fn fault(&self, cause: impl ToString) -> Error {
        let server = self.url.as_str().trim_end_matches('/').to_owned();
        Error::ClickHouse { server, cause: cause.to_string() }
    }

    /// Visits each row as it arrives, so that an answer of any size takes little memory.
    pub(crate) fn each<T: DeserializeOwned>(
        &self,
        sql: &str,
        mut visit: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let statement = format!("{sql} SETTINGS {READ_SETTINGS} FORMAT JSONEachRow");
        self.exchange(READ_PARAMETERS, statement.into(), |line| {
            serde_json::from_slice(line).ok().map(&mut visit)
        })
    }

    pub(crate) fn all<T: DeserializeOwned>(&self, sql: &str) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.each(sql, |row| {
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }

    /// `source` is the rest of the statement, from its table on.
    pub(crate) fn value<T: DeserializeOwned>(&self, expression: &str, source: &str) -> Result<T> {
        #[derive(Deserialize)]
        struct Row<T> {
            value: T,
        }
        let row: Option<Row<T>> = self.all(&format!("SELECT {expression} AS value FROM {source}"))?.pop();
        row.map(|row| row.value).ok_or_else(|| self.fault("it gave an empty answer"))
    }

    /// It names no setting, so a server of any age can answer.
    pub(crate) fn version(&self) -> Result<String> {
        let mut version = String::new();
        self.exchange("", "SELECT version()".into(), |line| {
            version = quote(line);
            Some(Ok(()))
        })?;
        Ok(version)
    }

    pub(crate) fn execute(&self, statement: Vec<u8>) -> Result<()> {
        self.exchange("", statement, |_| None)
    }

    /// `rows` are lines of JSON. `token` is the same each time that they are sent, and no other rows have it.
    pub(crate) fn insert(&self, table: &str, token: &str, rows: &[u8]) -> Result<()> {
        let head = format!(
            "INSERT INTO {}.{table} SETTINGS {WRITE_SETTINGS}, insert_deduplication_token = '{token}' FORMAT JSONEachRow\n",
            self.database
        );
        self.execute([head.as_bytes(), rows].concat())
    }

    /// `visit_line` gives `None` for a line that it did not expect.
    fn exchange(
        &self,
        parameters: &str,
        statement: Vec<u8>,
        mut visit_line: impl FnMut(&[u8]) -> Option<Result<()>>,
    ) -> Result<()> {
        let answer = self.post(parameters, statement)?;
        // The status is 200 if it went out before the failure. The exception is then in a header, or in place of a row.
        let status = answer.status();
        let has_failed = !status.is_success() || answer.headers().contains_key("x-clickhouse-exception-code");
        let (mut body, mut line) = (BufReader::new(answer), Vec::new());
        if !has_failed {
            loop {
                line.clear();
                let read = body.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
                if read
                    .map_err(|error| self.fault(format!("its answer was cut off: {}", root_cause(&error))))?
                    == 0
                {
                    return Ok(());
                }
                let text = line.trim_ascii();
                if !line.ends_with(b"\n") || !text.is_empty() && visit_line(text).transpose()?.is_none() {
                    break;
                }
            }
        }
        // After an exception it hangs up without ending the body.
        let _ = body.take(MAX_EXCEPTION_BYTES).read_to_end(&mut line);
        Err(self.refusal(status, &line))
    }

    fn post(&self, parameters: &str, statement: Vec<u8>) -> Result<Response> {
        let client =
            ClientBuilder::from(weir_tls::http_client(self.tls.clone()).connect_timeout(CONNECT_TIME));
        let answer = client.timeout(SILENCE).build().and_then(|client| {
            client
                .post(format!("{}{parameters}", self.url))
                .headers(self.headers.clone())
                .body(statement)
                .send()
        });
        answer.map_err(|error| {
            self.fault(match root_cause(&error) {
                cause if error.is_connect() => format!("cannot connect: {cause}"),
                _ if error.is_timeout() => format!("it did not answer within {} s", SILENCE.as_secs()),
                cause => format!("no answer: {cause}"),
            })
        })
    }

    fn refusal(&self, status: StatusCode, body: &[u8]) -> Error {
        let body = String::from_utf8_lossy(body);
        let exception = body.find("Code: ").and_then(|start| body[start..].lines().next());
        self.fault(match exception {
            _ if ["(UNKNOWN_DATABASE)", "(UNKNOWN_TABLE)"].iter().any(|code| body.contains(code)) => {
                format!("no gateway has written to the database {} yet", self.database)
            }
            _ if !status.is_success() => format!("it answered {status}: {}", quote(body.as_bytes())),
            Some(exception) => format!("it failed in mid-answer: {}", quote(exception.as_bytes())),
            None => format!("it sent something unexpected: {}", quote(body.as_bytes())),
        })
    }
}

/// The start of a server's text, fit for one line of a log.
fn quote(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text.trim_ascii());
    text.chars().take(MAX_QUOTED_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

#[cfg(test)]
mod tests;
