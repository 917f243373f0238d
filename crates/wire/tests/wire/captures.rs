//! Real engines' replies, cut at every offset.

use bytes::Bytes;
use serde_json::{Value, json};
use weir_wire::{BodyReader, ReplySummary, RequestFields, StreamReader, read_request};

pub fn file(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../../testdata/captures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub fn body_of(name: &str) -> Vec<u8> {
    weir_wire::read_saved_reply(&file(name)).unwrap().body
}

/// What the client gets, and the summary.
pub fn relay<'a>(
    request: &RequestFields,
    usage_added: bool,
    reads: impl IntoIterator<Item = &'a [u8]>,
) -> (Vec<u8>, ReplySummary) {
    let mut reader = StreamReader::new(request, usage_added);
    let mut all: Vec<_> = reads.into_iter().map(|read| reader.feed(Bytes::copy_from_slice(read))).collect();
    all.push(reader.finish());
    let summary = reader.summary();
    assert_eq!(all.iter().map(|relayed| relayed.token_events).sum::<u32>(), summary.token_events);
    (all.iter().map(|relayed| &relayed.bytes[..]).collect::<Vec<_>>().concat(), summary)
}

pub fn measure<'a>(request: &RequestFields, pieces: impl IntoIterator<Item = &'a [u8]>) -> ReplySummary {
    let mut reader = BodyReader::new(request);
    pieces.into_iter().for_each(|piece| reader.feed(piece));
    reader.finish()
}

fn successes() -> Vec<(Value, RequestFields, Vec<u8>)> {
    let index = String::from_utf8(file("index.jsonl")).unwrap();
    let entries = index.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let read = |entry: Value| {
        let text = |field: &str| entry[field].as_str().unwrap();
        let request = read_request(text("route").parse().unwrap(), text("request").as_bytes()).unwrap();
        let body = body_of(text("file"));
        (entry, request, body)
    };
    let successes: Vec<_> = entries.filter(|entry| entry["status"] == 200).map(read).collect();
    assert!(successes.len() > 50);
    successes
}

#[test]
fn every_capture_gives_the_indexed_record() {
    for (entry, request, body) in successes() {
        assert_eq!(entry["streamed"], request.streamed);
        let summary = if request.streamed {
            relay(&request, false, [&body[..]]).1
        } else {
            measure(&request, [&body[..]])
        };
        for (field, got) in [
            ("outcome", json!(summary.outcome().0)),
            ("finish_reason", json!(summary.finish_reason)),
            ("prompt_tokens", json!(summary.usage.prompt_tokens)),
            ("output_tokens", json!(summary.usage.output_tokens)),
            ("cached_tokens", json!(summary.usage.cached_tokens)),
            ("token_events", json!(summary.token_events)),
        ] {
            assert_eq!(got, entry[field], "{field} of {}", entry["file"]);
        }
    }
}

#[test]
fn every_capture_reads_the_same_in_reads_of_any_size() {
    for (entry, request, body) in successes() {
        for size in [1, 2, 3, 7, 64, 251, 1000] {
            if request.streamed {
                let whole = relay(&request, false, [&body[..]]).1;
                let cut = relay(&request, false, body.chunks(size));
                assert_eq!(cut, (body.clone(), whole), "{} by {size}", entry["file"]);
            } else {
                assert_eq!(measure(&request, body.chunks(size)), measure(&request, [&body[..]]));
            }
        }
    }
}

#[test]
fn one_cut_at_every_offset_changes_nothing() {
    let wanted = ["chat-stream-usage", "completions-stream-length", "messages-stream"];
    for (entry, request, body) in successes() {
        if wanted.iter().any(|name| entry["file"].as_str().unwrap().contains(&format!("/{name}"))) {
            let whole = relay(&request, false, [&body[..]]);
            for cut in 0..body.len() {
                assert_eq!(
                    relay(&request, false, [&body[..cut], &body[cut..]]),
                    whole,
                    "{cut} in {}",
                    entry["file"]
                );
            }
        }
    }
}

#[test]
fn both_engines_report_prefill_and_decode_times() {
    let request = read_request(weir_types::Route::Chat, br#"{"stream":true}"#).unwrap();
    for (file, micros) in [
        ("vllm-0.32.0/flags-chat-stream-usage.http", [170_905, 234_388]),
        ("llamacpp-b9222/chat-stream-timings-progress.http", [90_923, 399_977]),
    ] {
        let usage = relay(&request, false, [&body_of(file)[..]]).1.usage;
        assert_eq!([usage.prefill, usage.decode].map(|span| span.unwrap().as_micros()), micros);
    }
}

#[test]
fn a_saved_reply_reads_the_same_with_and_without_chunk_framing() {
    let head = "HTTP/1.1 301 Moved\r\n\r\nHTTP/2 200\r\ntransfer-encoding: chunked\r\n\r\n";
    for body in ["2\r\nup\r\n3\r\n 1\n\r\n0\r\n\r\n", "up 1\n"] {
        let reply = weir_wire::read_saved_reply(format!("{head}{body}").as_bytes()).unwrap();
        assert_eq!((reply.status, &reply.body[..]), (200, &b"up 1\n"[..]));
    }
}
