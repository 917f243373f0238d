//! What reading costs, beside parsing the same bytes into a `serde_json::Value`.

use std::error::Error;
use std::hint::black_box;
use std::io::{self, Write};
use std::time::Instant;

use bytes::Bytes;
use serde_json::Value;
use weir_types::{Moment, Route};
use weir_wire::{MetricsReader, StreamReader, read_request};

const EVENT: &str = r#"data: {"id":"chatcmpl-9efd940435c64fd0","object":"chat.completion.chunk","created":1798172286,"model":"smollm2","choices":[{"index":0,"delta":{"content":" capital"},"logprobs":null,"finish_reason":null,"token_ids":null}]}

"#;
const SCRAPE: &[u8] = include_bytes!("../../../testdata/captures/vllm-0.32.0/metrics-overload-1.http");

/// The fastest of many short rounds, since a shared machine only ever adds time.
fn micros<T>(bytes: usize, mut work: impl FnMut() -> T) -> f64 {
    let calls = (100_000 / bytes).max(1);
    let round = |_| {
        let start = Instant::now();
        (0..calls).for_each(|_| drop(black_box(work())));
        start.elapsed().as_secs_f64() * 1e6 / calls as f64
    };
    (0..300).map(round).fold(f64::MAX, f64::min)
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut out = io::stdout().lock();
    let mut compare = |name: &str, ours: f64, json: &[u8]| {
        let theirs = micros(json.len(), || serde_json::from_slice::<Value>(black_box(json)));
        writeln!(out, "{name:<28} {ours:>8.2} us {:>6.2}x serde_json", ours / theirs)
    };
    let prose = "The quick brown fox jumps over the lazy dog, again and again. ";
    for (name, text, bytes) in [
        ("1 KiB of prose", prose, 1 << 10),
        ("256 KiB of prose", prose, 256 << 10),
        ("256 KiB of code", r#"    let total = items.get(\"price\") + 1;\n"#, 256 << 10),
        ("256 KiB of Chinese", "请求在队列里等了多久", 256 << 10),
        ("256 KiB of escaped Chinese", r"\u8bf7\u6c42\u5728\u961f", 256 << 10),
    ] {
        let text = text.repeat(bytes / text.len());
        let body =
            format!(r#"{{"model":"m","stream":true,"messages":[{{"role":"user","content":"{text}"}}]}}"#);
        compare(
            name,
            micros(bytes, || read_request(Route::Chat, black_box(body.as_bytes()))),
            body.as_bytes(),
        )?;
    }
    let mut reader = StreamReader::new(&read_request(Route::Chat, br#"{"stream":true}"#)?, true);
    let event = micros(EVENT.len(), || reader.feed(black_box(Bytes::from_static(EVENT.as_bytes()))));
    compare("a stream event", event, &EVENT.as_bytes()["data: ".len()..])?;
    let mut reader = MetricsReader::default();
    let scrape = micros(SCRAPE.len(), || reader.read(Moment::START, SCRAPE, None));
    Ok(writeln!(out, "{:<28} {scrape:>8.2} us", "a scrape of vLLM")?)
}
