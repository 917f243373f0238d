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
fn every_capture_reads_the_same_when_cut_at_every_offset() {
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
