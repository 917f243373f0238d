//! The engines' own APIs, and the routes beyond OpenAI's. The replies are written after each engine's documentation.

use serde_json::json;
use weir_types::Route::{self, *};
use weir_types::{Outcome, Reason};
use weir_wire::ReplyEnd::*;
use weir_wire::{ReplySummary, blames_caller, error_event, read_request};

use crate::captures::{measure, relay};
use crate::request::read;

fn tokens(summary: &ReplySummary) -> (Option<u32>, Option<u32>) {
    (summary.usage.prompt_tokens, summary.usage.output_tokens)
}

#[test]
fn every_route_finds_its_prompt() {
    let text = "word ".repeat(200);
    let messages = json!([{"role": "user", "content": text}]);
    for (route, body) in [
        (BareChat, json!({"messages": messages})),
        (BareRerank, json!({"query": "q", "documents": [text]})),
        (Score, json!({"text_1": "q", "text_2": [text]})),
        (BareScore, json!({"queries": [text], "items": ["d"]})),
        (Classify, json!({"input": text})),
        (Pooling, json!({"messages": messages})),
        (EmbedV2, json!({"texts": [text]})),
        (Encode, json!({"text": text, "input_ids": null})),
        (NativeEmbedding, json!({"content": text})),
        (NativeCompletion, json!({"prompt": text})),
        (Infill, json!({"input_prefix": "a", "input_suffix": text})),
        (Infill, json!({"input_extra": [{"filename": "f", "text": text}], "prompt": ""})),
        (Generate, json!({"text": text})),
        (Generate, json!({"inputs": text})),
        (OllamaChat, json!({"messages": messages})),
        (OllamaGenerate, json!({"prompt": "a", "system": text})),
        (OllamaEmbed, json!({"input": [text]})),
        (OllamaEmbeddings, json!({"prompt": text})),
        (Speech, json!({"input": text})),
    ] {
        let length = read(route, &body.to_string()).prompt.word_bytes;
        assert!((1000..1010).contains(&length), "{route}: {length}");
    }
}

#[test]
fn each_api_has_its_own_limit_and_its_own_default_for_streaming() {
    for (route, body, expected) in [
        (NativeCompletion, r#"{"n_predict":5}"#, (Some(5), false, 1)),
        (
            Generate,
            r#"{"text":["a","b"],"sampling_params":{"max_new_tokens":5,"n":2},"stream":true}"#,
            (Some(5), true, 4),
        ),
        (Generate, r#"{"parameters":{"max_new_tokens":5}}"#, (Some(5), false, 1)),
        (OllamaChat, r#"{"options":{"num_predict":5}}"#, (Some(5), true, 1)),
        (OllamaGenerate, r#"{"options":{"num_predict":-1},"stream":false}"#, (None, false, 1)),
    ] {
        let fields = read(route, body);
        assert_eq!((fields.max_tokens, fields.streamed, fields.choices), expected, "{body}");
    }
}

#[test]
fn a_form_gives_its_model_wherever_that_stands_and_whatever_the_file_holds() {
    let part = |disposition: &str, value: &[u8]| {
        [b"--b\r\n", disposition.as_bytes(), b"\r\n\r\n", value, b"\r\n"].concat()
    };
    let file = part(
        "Content-Disposition: form-data; name=\"file\"; filename=\"model\"",
        b"\xff\0; name=\"model\"\r\n\r\nx",
    );
    let stream = part("content-disposition: form-data; name=stream", b"True");
    let model =
        part("Content-Type: text/plain\r\nContent-Disposition: form-data; name=\"model\"", b"whisper");
    for parts in [[&file, &stream, &model], [&model, &stream, &file]] {
        let body = [&parts.map(|part| &part[..]).concat()[..], b"--b--\r\n"].concat();
        let fields = read_request(Transcriptions, &body).unwrap();
        assert_eq!(
            (fields.model.unwrap().as_str(), fields.streamed, fields.prompt.attachments),
            ("whisper", true, 1)
        );
    }
}

#[test]
fn every_unstreamed_answer_gives_its_tokens_and_its_ending() {
    let vector = "0.125,".repeat(100_000);
    let sglang = r#"{"text":"hi","meta_info":{"finish_reason":{"type":"length"},"prompt_tokens":7,"completion_tokens":3}}"#;
    let cases: [(Route, &str, &str, _, _); 9] = [
        (
            NativeCompletion,
            "{}",
            r#"{"content":"hi","stop":true,"stop_type":"limit","tokens_predicted":3,"tokens_evaluated":7}"#,
            Truncated,
            (Some(7), Some(3)),
        ),
        (Generate, "{}", sglang, Truncated, (Some(7), Some(3))),
        (Generate, r#"{"text":["a","b"]}"#, &format!("[{sglang},{sglang}]"), Truncated, (Some(14), Some(6))),
        (
            OllamaChat,
            r#"{"stream":false}"#,
            r#"{"message":{"content":"hi"},"done":true,"done_reason":"stop","prompt_eval_count":7,"eval_count":3}"#,
            Complete,
            (Some(7), Some(3)),
        ),
        (
            OllamaEmbed,
            "{}",
            &format!(r#"{{"embeddings":[[{vector}0]],"prompt_eval_count":7}}"#),
            Complete,
            (Some(7), Some(0)),
        ),
        (
            Encode,
            "{}",
            &format!(r#"{{"embedding":[{vector}0],"meta_info":{{"prompt_tokens":7}}}}"#),
            Complete,
            (Some(7), Some(0)),
        ),
        (
            NativeEmbedding,
            "{}",
            &format!(r#"[{{"index":0,"embedding":[[{vector}0]]}}]"#),
            Complete,
            (None, None),
        ),
        (Transcriptions, "{}", "\"Hello, she said", Complete, (None, None)),
        (Speech, "{}", "", Complete, (None, None)),
    ];
    for (route, request, reply, ending, expected) in cases {
        let summary = measure(&read(route, request), reply.as_bytes().chunks(4000));
        assert_eq!((summary.ending, tokens(&summary)), (ending, expected), "{route}");
    }
}

#[test]
fn every_stream_passes_whole_and_one_that_stops_short_is_told_from_it() {
    let sglang = |text, finish, count| {
        let meta = json!({"finish_reason": finish, "prompt_tokens": 7, "completion_tokens": count});
        format!("data: {}\n\n", json!({"text": text, "meta_info": meta}))
    };
    for (route, start, end) in [
        (
            NativeCompletion,
            "data: {\"content\":\"a\",\"stop\":false}\n\n".repeat(2),
            "data: {\"content\":\"\",\"stop\":true,\"stop_type\":\"eos\",\"timings\":{\"prompt_n\":7,\"predicted_n\":2}}\n\n".to_owned(),
        ),
        (Generate, sglang("a", json!(null), 1), sglang("ab", json!({"type": "stop"}), 2) + "data: [DONE]\n\n"),
        (
            OllamaGenerate,
            "{\"response\":\"a\",\"done\":false}\n".repeat(2),
            "{\"response\":\"\",\"done\":true,\"done_reason\":\"stop\",\"prompt_eval_count\":7,\"eval_count\":2}\n".to_owned(),
        ),
    ] {
        let (request, whole) = (read(route, r#"{"stream":true}"#), format!("{start}{end}"));
        for size in [1, 7, whole.len()] {
            let (sent, summary) = relay(&request, false, whole.as_bytes().chunks(size));
            assert_eq!(sent, whole.as_bytes());
            let seen = (summary.ending, tokens(&summary), summary.token_events, summary.output_bytes);
            assert_eq!(seen, (Complete, (Some(7), Some(2)), 2, 2), "{route}");
        }
        assert_eq!(relay(&request, false, [start.as_bytes()]).1.ending, EndedEarly, "{route}");
        let ours = error_event(route, Reason::ConnectionLost, "lost");
        assert_eq!(relay(&request, false, [start.as_bytes(), &ours]).1.ending, ErrorEvent, "{route}");
    }
}

#[test]
fn an_error_that_blames_the_request_is_known_in_each_engines_words() {
    for (error, expected) in [
        (json!({"error": {"message": "x", "type": "BadRequestError", "code": 400}}), true),
        (json!({"object": "error", "code": "422"}), true),
        (json!({"error": {"type": "exceed_context_size_error", "code": 500}}), true),
        (
            json!({"error": {"type": "server_error", "code": 500, "message": "input is too large to process"}}),
            true,
        ),
        (json!({"error": {"message": "x", "http_status_code": 422}}), true),
        (json!({"type": "error", "error": {"type": "invalid_request_error"}}), true),
        (
            json!({"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}}),
            true,
        ),
        (json!({"error": {"type": "InternalServerError", "code": 500}}), false),
        (json!({"error": {"type": "overloaded", "code": 429}}), false),
        (json!({"error": "it broke"}), false),
    ] {
        assert_eq!(blames_caller(error.to_string().as_bytes()), expected, "{error}");
        let event = format!("data: {error}\n\n");
        let outcome = relay(&read(Responses, r#"{"stream":true}"#), false, [event.as_bytes()]).1.outcome().0;
        assert_eq!(outcome, if expected { Outcome::Invalid } else { Outcome::UpstreamError }, "{error}");
    }
}
