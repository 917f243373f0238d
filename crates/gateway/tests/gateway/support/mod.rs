mod client;
mod engine;

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use weir_config::{Config, Overrides};
use weir_gateway::Handle;
use weir_types::Record;

pub use self::client::{Answer, Sent, send};
pub use self::engine::{Engine, Exchange, HANG};

pub const CHAT: &str = r#"{"model":"m","messages":[{"role":"user","content":"secret prompt"}]}"#;
pub const STREAM: &str =
    r#"{"model":"m","stream":true,"messages":[{"role":"user","content":"secret prompt"}]}"#;
pub const GREEDY: &str = r#"{"model":"m","temperature":0,"messages":[{"role":"user","content":"hi"}]}"#;
pub const GREEDY_STREAM: &str =
    r#"{"model":"m","stream":true,"temperature":0,"messages":[{"role":"user","content":"hi"}]}"#;
pub const REPLY: &str = r#"{"choices":[{"index":0,"message":{"content":"secret answer"},"finish_reason":"stop"}],"usage":{"prompt_tokens":7,"completion_tokens":3}}"#;
pub const STOP: &str = "data: {\"choices\":[{\"index\":0,\"delta\":{},\"finish_reason\":\"stop\"}]}\n\n";
pub const USAGE: &str = "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":7,\"completion_tokens\":3}}\n\n";
pub const DONE: &str = "data: [DONE]\n\n";

pub fn token(text: &str) -> String {
    format!("data: {}\n\n", json!({"choices": [{"index": 0, "delta": {"content": text}}]}))
}

/// Fails a test that would hang.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(40), future).await.unwrap()
}

pub async fn eventually<T>(mut check: impl AsyncFnMut() -> Option<T>) -> T {
    soon(async {
        loop {
            match check().await {
                Some(found) => return found,
                None => pass(10).await,
            }
        }
    })
    .await
}

/// Lets time pass, for a lower bound.
pub async fn pass(ms: u64) {
    tokio::time::sleep(Duration::from_millis(ms)).await;
}

pub fn capture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../../testdata/captures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub struct Weir {
    pub handle: Handle,
    pub directory: TempDir,
}

/// A ready gateway in front of one engine that serves `m`.
pub async fn setup(config: &str) -> (Weir, Engine) {
    let engine = Engine::serving("m").await;
    (Weir::ready(config, &[&engine]).await, engine)
}

/// The next request, and which of the two got it.
pub async fn either(engines: &mut [Engine; 2]) -> (usize, Exchange) {
    let [a, b] = engines;
    tokio::select! {
        exchange = a.next() => (0, exchange),
        exchange = b.next() => (1, exchange),
    }
}

pub async fn pair(config: &str, models: [&str; 2]) -> (Weir, [Engine; 2]) {
    let engines = [Engine::serving(models[0]).await, Engine::serving(models[1]).await];
    (Weir::ready(config, &[&engines[0], &engines[1]]).await, engines)
}

pub fn config_in(directory: &Path, config: &str, engines: &[&Engine]) -> Config {
    let overrides = Overrides {
        upstreams: engines.iter().map(|engine| format!("http://{}", engine.address)).collect(),
        listen: Some("127.0.0.1:0".into()),
        admin: Some("127.0.0.1:0".into()),
        data_dir: Some(directory.into()),
        ..Overrides::default()
    };
    Config::parse(config, &overrides).unwrap()
}

impl Weir {
    pub async fn start_in(directory: TempDir, config: &str, engines: &[&Engine]) -> Self {
        Self {
            handle: weir_gateway::start(config_in(directory.path(), config, engines)).await.unwrap(),
            directory,
        }
    }

    pub async fn restart(self, config: &str, engines: &[&Engine]) -> Self {
        self.handle.shutdown().await;
        Self::start_in(self.directory, config, engines).await
    }

    pub async fn start(config: &str, engines: &[&Engine]) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), config, engines).await
    }

    pub async fn ready(config: &str, engines: &[&Engine]) -> Self {
        let weir = Self::start(config, engines).await;
        let all_known =
            |page: &Value| page["engines"].as_array().unwrap().iter().all(|engine| engine["healthy"] == true);
        weir.wait_for("/api/v1/engines", all_known).await;
        weir
    }

    pub fn send(&self, target: &str, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Sent {
        send(self.handle.listen, target, headers, body)
    }

    pub fn chat(&self, id: &str, body: impl Into<Bytes>) -> Sent {
        self.chat_with(id, &[], body)
    }

    pub fn chat_with(&self, id: &str, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Sent {
        self.send("POST /v1/chat/completions", &[&[("x-request-id", id)], headers].concat(), body)
    }

    /// A stream whose first token the client has read.
    pub async fn open_stream(&self, id: &str, engine: &mut Engine) -> (Answer, Exchange) {
        let sent = self.chat(id, STREAM);
        let mut exchange = engine.next().await.begin_stream().await;
        exchange.chunk(token("first")).await;
        let mut answer = sent.answer().await;
        answer.until("first").await;
        (answer, exchange)
    }

    /// Writes a request's head and `rest` by hand.
    pub async fn raw(&self, id: &str, rest: &str) -> TcpStream {
        let mut socket = TcpStream::connect(self.handle.listen).await.unwrap();
        let request =
            format!("POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\nx-request-id: {id}\r\n{rest}");
        socket.write_all(request.as_bytes()).await.unwrap();
        socket
    }

    /// `config` must list the backends.
    pub fn reload(&self, config: &str) -> bool {
        self.handle.reloader().reload(Config::parse(config, &Overrides::default())).is_ok()
    }

    pub async fn act(&self, action: Value) -> Answer {
        send(self.handle.admin, "POST /api/v1/actions", &[], action.to_string()).answer().await
    }

    pub async fn admin(&self, path: &str) -> Answer {
        send(self.handle.admin, &format!("GET {path}"), &[], "").answer().await
    }

    /// The sum of the series that start so, of which there must be one.
    pub async fn metric(&self, start: &str) -> f64 {
        let page = self.admin("/metrics").await.text().await;
        let series = page.lines().filter_map(|line| line.strip_prefix("tokenweir_")?.strip_prefix(start));
        series
            .map(|rest| rest.rsplit(' ').next().unwrap().parse().unwrap())
            .reduce(|a: f64, b| a + b)
            .unwrap()
    }

    pub async fn wait_for(&self, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(async || Some(self.admin(path).await.json().await).filter(&holds)).await
    }

    pub async fn wait_until_queued(&self, count: u32) {
        self.wait_for("/api/v1/status", |status| status["queued"] == count).await;
    }

    pub async fn wait_until_idle(&self) {
        let fields = ["queued", "in_flight", "open", "held_bytes"];
        self.wait_for("/api/v1/status", |status| fields.iter().all(|field| status[field] == 0)).await;
    }

    /// Waits for the request to end.
    pub async fn record(&self, id: &str) -> Record {
        let record =
            self.wait_for(&format!("/api/v1/requests/{id}"), |record| !record["outcome"].is_null()).await;
        let record: Record = serde_json::from_value(record).unwrap();
        assert_eq!(record.phases.total_ms(), record.total_ms);
        record
    }

    /// Its outcome, reason and status, with `-` for none.
    pub async fn ending(&self, id: &str) -> String {
        let record = self.record(id).await;
        let status = record.status.map_or("-".into(), |status| status.to_string());
        format!(
            "{} {} {status}",
            record.outcome.unwrap(),
            record.reason.map_or("-", |reason| reason.as_str())
        )
    }
}
