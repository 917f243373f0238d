//! Keeps connections busy, and counts a reply only if it is whole and answers its own request.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use memchr::memmem::{self, Finder};
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use crate::http::Connection;
use crate::order::{Order, TOKEN};

const BETWEEN_OPENINGS: Duration = Duration::from_micros(250);
const MESSAGE_BYTES: usize = 2048;
const PATIENCE: Duration = Duration::from_secs(20);
/// Prose as prompts have it, with escapes and a little that is not ASCII.
const PROSE: &str = r#"The weir holds the river back, and the level behind it says how much is flowing. Each morning the keeper reads the gauge and writes the figure down.\n\nShe calls it \"the long ledger\" – forty years of floods and droughts, of which no two were alike. "#;

#[derive(Deserialize)]
pub struct Plan {
    address: SocketAddr,
    connections: u32,
    prompt_bytes: usize,
    /// Whether each connection is a session, whose prompts differ only in their last message.
    has_history: bool,
    /// 0 for unstreamed answers.
    token_gap_ms: u64,
    tokens: u64,
    /// Each connection sends this often, or with 0 as soon as it is answered.
    period_ms: u64,
    /// Whole lines.
    extra_headers: String,
}

struct Load {
    plan: Plan,
    token: Finder<'static>,
    serial: Cell<u64>,
    answered_connections: Cell<u32>,
    is_scoring: Cell<bool>,
    is_over: Cell<bool>,
    /// How long each unstreamed reply took, or the gap before each token.
    waits_ns: RefCell<Vec<u64>>,
    failures: RefCell<BTreeMap<String, usize>>,
}

pub async fn run(plan: Plan) -> io::Result<()> {
    let load = Rc::new(Load {
        plan,
        token: Finder::new(TOKEN),
        serial: Cell::new(u64::from(std::process::id() % 1_000_000) * 1_000_000_000),
        answered_connections: Cell::new(0),
        is_scoring: Cell::new(false),
        is_over: Cell::new(false),
        waits_ns: RefCell::default(),
        failures: RefCell::default(),
    });
    let mut callers = JoinSet::new();
    for index in 0..load.plan.connections {
        callers.spawn_local(load.clone().call_until_over(index));
    }
    let began = Instant::now();
    while load.answered_connections.get() < load.plan.connections && began.elapsed() < PATIENCE {
        sleep(Duration::from_millis(10)).await;
    }
    let unanswered = load.plan.connections - load.answered_connections.get();
    load.fail("not answered before scoring began", unanswered as usize);
    writeln!(io::stdout(), "ready")?;

    let next_line = || spawn_blocking(|| io::stdin().read_line(&mut String::new()));
    next_line().await??;
    load.is_scoring.set(true);
    let began = Instant::now();
    next_line().await??;
    load.is_scoring.set(false);
    load.is_over.set(true);
    let seconds = began.elapsed().as_secs_f64();
    writeln!(io::stdout(), "ending")?;
    let _ = timeout(PATIENCE, async { while callers.join_next().await.is_some() {} }).await;
    load.fail("never ended", callers.len());

    let mut waits = load.waits_ns.take();
    waits.sort_unstable();
    let percentile_us = |p: usize| waits.get(waits.len() * p / 100).map(|ns| *ns as f64 / 1e3);
    let score = json!({
        "seconds": seconds,
        "count": waits.len(),
        "p50_us": percentile_us(50),
        "p99_us": percentile_us(99),
        "failures": load.failures.take(),
    });
    writeln!(io::stdout(), "{score}")
}

impl Load {
    fn fail(&self, how: &str, count: usize) {
        if count > 0 {
            *self.failures.borrow_mut().entry(how.into()).or_default() += count;
        }
    }

    async fn call_until_over(self: Rc<Self>, index: u32) {
        let Plan { connections, token_gap_ms, period_ms, tokens, .. } = self.plan;
        // Over whole beats, so that the connections stay evenly out of step.
        let beat = Duration::from_millis(token_gap_ms.max(period_ms).max(1));
        let beats = (BETWEEN_OPENINGS * connections).as_nanos().div_ceil(beat.as_nanos()) as u32;
        sleep(beat * beats * index / connections).await;
        let mut sends = interval(beat);
        sends.set_missed_tick_behavior(MissedTickBehavior::Skip);

        let mut caller = Caller::new(&self, index);
        // First streams differ in length, so that they do not all end together.
        let mut length = tokens - tokens / 2 * u64::from(index) / u64::from(connections);
        loop {
            if period_ms > 0 {
                sends.tick().await;
            }
            if self.is_over.get() {
                return;
            }
            match caller.call(std::mem::replace(&mut length, tokens)).await {
                Ok(()) => self.waits_ns.borrow_mut().append(&mut caller.waits_ns),
                Err(error) => {
                    self.fail(&error.to_string(), 1);
                    caller.waits_ns.clear();
                    sleep(Duration::from_millis(10)).await;
                }
            }
        }
    }
}

struct Caller<'a> {
    load: &'a Load,
    connection: Option<Connection>,
    request: Request,
    was_answered: bool,
    /// Of the reply under way, which count once it has proved whole.
    waits_ns: Vec<u64>,
}

impl<'a> Caller<'a> {
    fn new(load: &'a Load, index: u32) -> Self {
        let request = Request::new(&load.plan, index);
        Self { load, connection: None, request, was_answered: false, waits_ns: Vec::new() }
    }

    async fn call(&mut self, tokens: u64) -> io::Result<()> {
        let load = self.load;
        let serial = load.serial.replace(load.serial.get() + 1);
        let order = Order { serial, tokens, token_gap_ms: load.plan.token_gap_ms };
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => Connection::new(TcpStream::connect(load.plan.address).await?)?,
        };
        let request = self.request.with(order)?;
        let mut last = Instant::now();
        connection.socket.write_all(request).await?;
        let head = connection.head().await?;
        if head.subject != "200" {
            return Err(io::Error::other(format!("status {}", head.subject)));
        }
        if !std::mem::replace(&mut self.was_answered, true) {
            load.answered_connections.set(load.answered_connections.get() + 1);
        }

        let mut note_wait = |is_scored: bool| {
            let now = Instant::now();
            if is_scored && load.is_scoring.get() {
                self.waits_ns.push((now - last).as_nanos() as u64);
            }
            last = now;
        };
        let (mut rest, mut seen) = (Vec::new(), 0);
        let body = connection.body(&head, |piece| {
            rest.extend_from_slice(piece);
            while let Some(at) = load.token.find(&rest) {
                rest.drain(..at + TOKEN.len());
                note_wait(seen > 0);
                seen += 1;
            }
        });
        body.await?;
        let is_streamed = order.token_gap_ms > 0;
        note_wait(!is_streamed);
        let end: &[u8] = if is_streamed { b"data: [DONE]\n\n" } else { b"}" };
        if !rest.ends_with(end) || memmem::find(&rest, order.receipt(seen).as_bytes()).is_none() {
            return Err(io::Error::other("not the whole answer"));
        }
        self.connection = Some(connection).filter(|_| !head.closes);
        Ok(())
    }
}

/// Each prompt's last message starts with its serial number, so that no proxy can answer from a cache.
struct Request {
    bytes: Vec<u8>,
    serial_at: usize,
    order_at: usize,
}

impl Request {
    fn new(plan: &Plan, session: u32) -> Self {
        let (address, extra_headers, stream) = (plan.address, &plan.extra_headers, plan.token_gap_ms > 0);
        let mut start = format!(r#"{{"model":"smollm2","stream":{stream},"messages":["#);
        let mut left_bytes = plan.prompt_bytes;
        while plan.has_history && left_bytes >= 3 * MESSAGE_BYTES {
            for role in ["user", "assistant"] {
                let text = format!("{session} {left_bytes} {}", PROSE.repeat(MESSAGE_BYTES / PROSE.len()));
                start += &format!(r#"{{"role":"{role}","content":"{text}"}},"#);
                left_bytes -= text.len();
            }
        }
        start += r#"{"role":"user","content":""#;
        let mut prompt = format!("{:016} {}", 0, PROSE.repeat(left_bytes / PROSE.len()));
        prompt += &".".repeat(left_bytes.saturating_sub(prompt.len()));
        let end = format!(r#"{}"}}]}}"#, Order { serial: 0, tokens: 0, token_gap_ms: 0 });
        let head = format!(
            "POST /v1/chat/completions HTTP/1.1\r\nhost: {address}\r\nuser-agent: rig\r\naccept: */*\r\n\
             {extra_headers}content-type: application/json\r\ncontent-length: {}\r\n\r\n",
            start.len() + prompt.len() + end.len()
        );
        let serial_at = head.len() + start.len();
        Self { serial_at, order_at: serial_at + prompt.len(), bytes: (head + &start + &prompt + &end).into() }
    }

    fn with(&mut self, order: Order) -> io::Result<&[u8]> {
        write!(&mut self.bytes[self.serial_at..], "{:016}", order.serial)?;
        write!(&mut self.bytes[self.order_at..], "{order}")?;
        Ok(&self.bytes)
    }
}
