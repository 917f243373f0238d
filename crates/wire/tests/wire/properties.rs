//! Damaged input of every kind, from a fixed seed.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;
use weir_types::{Moment, Route};
use weir_wire::{MetricsReader, read_request};

use crate::captures::{body_of, measure, relay};
use crate::request::read;

const REQUEST: &str = r#"{"model":"m","stream":true,"stream_options":{"include_usage":false},"n":-1.5e+2,
  "tools":[{"a":[null,{}]}],"messages":[{"role":"user","content":[{"text":"é\u00e9\n\"x"},{"source":{"type":"url"}}]}]}"#;

/// The last three are no JSON, unless what follows mends them.
const ESCAPES: [&str; 12] =
    [r"\\", r#"\""#, r#"\\\""#, r"\n", r"\u00e9", r"\ud83d\ude00", r"\\u", r"\\\\", "é", r"\u00", "\t", "\\"];

/// The original with a few bytes replaced or removed.
fn damaged(original: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let damage = (any::<Index>(), prop::option::of(select(&b"{}[]\",:\\ \r\n01-.eu=\xff"[..])));
    prop::collection::vec(damage, 0..4).prop_map(move |damages| {
        let mut bytes = original.clone();
        for (at, byte) in damages {
            let at = at.index(bytes.len());
            bytes.splice(at..=at, byte);
        }
        bytes
    })
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_request_is_taken_exactly_if_it_is_json(body in damaged(REQUEST.into()), route in select(&Route::ALL[..])) {
        let (ours, theirs) = (read_request(route, &body), serde_json::from_slice::<Value>(&body));
        prop_assert_eq!(ours.is_ok(), theirs.is_ok());
        if let Some(slices) = ours.ok().and_then(|fields| fields.ask_for_usage(&body.into())) {
            let mut expected = theirs?;
            expected["stream_options"]["include_usage"] = true.into();
            prop_assert_eq!(serde_json::from_slice::<Value>(&slices.concat())?, expected);
        }
    }

    #[test]
    fn any_text_counts_as_its_characters(
        pieces in prop::collection::vec(select(&["\\", "\"", "\n", "\u{1}", "]", "你", "😀", "seventeen letters"][..]), 0..200),
    ) {
        let text = pieces.concat();
        let prompt = read(Route::Completions, &serde_json::json!({"prompt": [text, ""]}).to_string()).prompt;
        let wide = text.bytes().filter(|byte| !byte.is_ascii()).count();
        prop_assert_eq!((prompt.length as usize, prompt.wide_bytes as usize, prompt.messages), (text.len(), wide, 2));
    }

    #[test]
    fn a_long_string_is_judged_as_serde_json_judges_it_wherever_its_escapes_fall(
        pieces in prop::collection::vec((0..70_usize, select(&ESCAPES[..])), 1..12),
    ) {
        let text: String = pieces.iter().map(|(plain, escape)| "a".repeat(*plain) + escape).collect();
        let body = format!(r#"{{"prompt":"{text}"}}"#);
        let ours = read_request(Route::Completions, body.as_bytes()).ok().map(|read| read.prompt.length as usize);
        let theirs = serde_json::from_str::<Value>(&body).ok().and_then(|read| Some(read["prompt"].as_str()?.len()));
        prop_assert_eq!(ours, theirs);
    }

    #[test]
    fn a_damaged_stream_reads_the_same_however_it_is_cut(
        body in damaged(body_of("vllm-0.32.0/flags-chat-stream-usage.http")),
        size in 1..300_usize,
    ) {
        let request = read(Route::Chat, r#"{"stream":true}"#);
        prop_assert_eq!(relay(&request, true, body.chunks(size)), relay(&request, true, [&body[..]]));
        prop_assert_eq!(measure(&request, body[6..].chunks(size)), measure(&request, [&body[6..]]));
    }

    #[test]
    fn a_damaged_scrape_is_still_read(body in damaged(body_of("llamacpp-b9222/metrics-overload-1.http"))) {
        prop_assert!(MetricsReader::default().read(Moment::START, &body, None).is_ok());
    }
}
