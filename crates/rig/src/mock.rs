//! An upstream that answers at once, in the shapes of vLLM 0.32.0.

use std::cell::Cell;
use std::io::{self, Write};
use std::rc::Rc;
use std::time::Duration;

use memchr::memmem;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{MissedTickBehavior, interval};

use crate::http::Connection;
use crate::order::{Order, TOKEN};

/// A real page, so that scraping it costs what it really does.
const METRICS: &str = include_str!("../../../testdata/captures/vllm-0.32.0/metrics-idle.http");
const MODELS: &str = r#"{"object":"list","data":[{"id":"smollm2","object":"model","created":1798171958,"owned_by":"vllm","root":"smollm2","parent":null,"max_model_len":262144}]}"#;
const HEADERS: &str = "date: Fri, 25 Dec 2026 04:12:38 GMT\r\nserver: uvicorn\r\nvary: Origin\r\n";
const JSON: &str = "application/json";
const EVENT: &str = r#"data: {"id":"chatcmpl-8a25ec2c1e138fd9","object":"chat.completion.chunk","created":1798171958,"model":"smollm2","choices":"#;
const UNSTREAMED_TOKENS: u64 = 5;

#[derive(Default)]
struct Engine {
    running: Cell<u64>,
    prompt_tokens: Cell<u64>,
    output_tokens: Cell<u64>,
    finished: Cell<u64>,
    /// A stream ends once this has moved.
    finish_calls: Cell<u64>,
}

fn add(counter: &Cell<u64>, amount: u64) {
    counter.set(counter.get() + amount);
}

pub async fn serve() -> io::Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let listener = socket.listen(4096)?;
    writeln!(io::stdout(), "{}", listener.local_addr()?)?;
    let engine = Rc::new(Engine::default());
    loop {
        let connection = Connection::new(listener.accept().await?.0)?;
        tokio::task::spawn_local(engine.clone().converse(connection));
    }
}

impl Engine {
    async fn converse(self: Rc<Self>, mut connection: Connection) -> io::Result<()> {
        let mut body = Vec::new();
        loop {
            let head = connection.head().await?;
            body.clear();
            connection.body(&head, |piece| body.extend_from_slice(piece)).await?;
            let socket = &mut connection.socket;
            match head.subject.as_str() {
                "/v1/chat/completions" => self.chat(socket, &body).await,
                "/v1/models" => reply(socket, "200 OK", JSON, MODELS).await,
                "/version" => reply(socket, "200 OK", JSON, r#"{"version":"0.32.0"}"#).await,
                "/health" => reply(socket, "200 OK", JSON, "").await,
                "/metrics" => reply(socket, "200 OK", "text/plain; version=0.0.4", &self.metrics()).await,
                "/finish" => {
                    add(&self.finish_calls, 1);
                    reply(socket, "200 OK", JSON, "").await
                }
                _ => reply(socket, "404 Not Found", JSON, r#"{"detail":"Not Found"}"#).await,
            }?;
            if head.closes {
                return socket.shutdown().await;
            }
        }
    }

    async fn chat(&self, socket: &mut TcpStream, body: &[u8]) -> io::Result<()> {
        let Some(order) = Order::find(body) else {
            return reply(socket, "400 Bad Request", JSON, r#"{"detail":"The prompt is not whole"}"#).await;
        };
        let prompt_tokens = body.len() as u64 / 4;
        add(&self.prompt_tokens, prompt_tokens);
        add(&self.running, 1);
        let sent = if order.token_gap_ms == 0 {
            add(&self.output_tokens, UNSTREAMED_TOKENS);
            reply(socket, "200 OK", JSON, &whole_answer(order, prompt_tokens)).await
        } else {
            let wants_usage = memmem::find(body, br#""include_usage":true"#).is_some();
            self.stream(socket, order, wants_usage.then_some(prompt_tokens)).await
        };
        self.running.set(self.running.get() - 1);
        add(&self.finished, 1);
        sent
    }

    async fn stream(&self, socket: &mut TcpStream, order: Order, usage: Option<u64>) -> io::Result<()> {
        let delta = |content: &str, finish_reason: &str| {
            chunk(&format!(
                r#"{EVENT}[{{"index":0,"delta":{{"content":"{content}}},"logprobs":null,"finish_reason":{finish_reason},"token_ids":null}}]}}"#
            ))
        };
        let role = chunk(&format!(
            r#"{EVENT}[{{"index":0,"delta":{{"role":"assistant","content":""}},"logprobs":null,"finish_reason":null}}],"prompt_token_ids":null,"prompt_text":null}}"#
        ));
        let framing = "content-type: text/event-stream; charset=utf-8\r\ntransfer-encoding: chunked";
        socket.write_all(format!("HTTP/1.1 200 OK\r\n{HEADERS}{framing}\r\n\r\n{role}").as_bytes()).await?;

        let (token, finish_calls, mut sent) = (delta(TOKEN, "null"), self.finish_calls.get(), 0);
        let mut steps = interval(Duration::from_millis(order.token_gap_ms));
        steps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        steps.tick().await;
        while sent < order.tokens && self.finish_calls.get() == finish_calls {
            socket.write_all(token.as_bytes()).await?;
            add(&self.output_tokens, 1);
            sent += 1;
            steps.tick().await;
        }

        let mut end = delta(&order.receipt(sent), "\"stop\"");
        if let Some(prompt_tokens) = usage {
            end += &chunk(&format!(r#"{EVENT}[],"usage":{{{}}}}}"#, usage_fields(prompt_tokens, sent + 1)));
        }
        socket.write_all((end + &chunk("data: [DONE]") + "0\r\n\r\n").as_bytes()).await
    }

    fn metrics(&self) -> String {
        let live = [
            ("vllm:num_requests_running{", &self.running),
            ("vllm:prompt_tokens_total{", &self.prompt_tokens),
            ("vllm:generation_tokens_total{", &self.output_tokens),
            (r#"vllm:request_success_total{engine="0",finished_reason="stop""#, &self.finished),
        ];
        let mut page = String::with_capacity(METRICS.len());
        for line in METRICS.lines().skip_while(|line| !line.starts_with('#')) {
            match (live.iter().find(|(start, _)| line.starts_with(start)), line.rsplit_once(' ')) {
                (Some((_, value)), Some((series, _))) => page += &format!("{series} {}.0", value.get()),
                _ => page += line,
            }
            page.push('\n');
        }
        page
    }
}

fn whole_answer(order: Order, prompt_tokens: u64) -> String {
    let (receipt, usage) = (order.receipt(0), usage_fields(prompt_tokens, UNSTREAMED_TOKENS));
    format!(
        r#"{{"id":"chatcmpl-8920afd0a1411b62","object":"chat.completion","created":1798171958,"model":"smollm2","choices":[{{"index":0,"message":{{"role":"assistant","content":"The{receipt},"refusal":null,"annotations":null,"audio":null,"function_call":null,"reasoning":null}},"logprobs":null,"finish_reason":"stop","stop_reason":null,"token_ids":null,"routed_experts":null}}],"service_tier":null,"system_fingerprint":"vllm-0.32.0-87f68ecb","usage":{{{usage},"prompt_tokens_details":null,"completion_tokens_details":null}},"prompt_logprobs":null,"prompt_token_ids":null,"prompt_text":null,"kv_transfer_params":null,"ec_transfer_params":null,"metrics":null}}"#
    )
}

fn usage_fields(prompt: u64, output: u64) -> String {
    format!(r#""prompt_tokens":{prompt},"total_tokens":{},"completion_tokens":{output}"#, prompt + output)
}

fn chunk(event: &str) -> String {
    format!("{:x}\r\n{event}\n\n\r\n", event.len() + 2)
}

async fn reply(socket: &mut TcpStream, status: &str, kind: &str, body: &str) -> io::Result<()> {
    let length = body.len();
    let message = format!(
        "HTTP/1.1 {status}\r\n{HEADERS}content-length: {length}\r\ncontent-type: {kind}\r\n\r\n{body}"
    );
    socket.write_all(message.as_bytes()).await
}
