use bytes::Bytes;
use serde_json::{Value, json};
use weir_types::Reason;
use weir_types::Route::{self, *};
use weir_wire::ReplyEnd::*;
use weir_wire::{ReplySummary, StreamReader, error_event};

use crate::captures::{measure, relay};
use crate::request::read;

const TOKEN: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"你\"}}]}\n\n";
const STOP: &str = "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\n";
const USAGE: &str = "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":9,\"completion_tokens\":3}}\n\n";
const DONE: &str = "data: [DONE]\n\n";

/// Relays a stream for which we asked for usage, and checks that no cut changes the result.
fn stream(route: Route, text: &str) -> (String, ReplySummary) {
    let (request, bytes) = (read(route, r#"{"stream":true}"#), text.as_bytes());
    let whole = relay(&request, route == Chat, [bytes]);
    assert_eq!(relay(&request, route == Chat, bytes.chunks(1)), whole);
    for cut in 0..bytes.len() {
        assert_eq!(relay(&request, route == Chat, [&bytes[..cut], &bytes[cut..]]), whole, "cut at {cut}");
    }
    (String::from_utf8(whole.0).unwrap(), whole.1)
}

fn event(data: Value) -> String {
    format!("data: {data}\n\n")
}

#[test]
fn our_usage_chunk_is_hidden_under_every_line_ending() {
    for ending in ["\n", "\r\n", "\r"] {
        let (sent, summary) = stream(Chat, &[TOKEN, STOP, USAGE, DONE].concat().replace('\n', ending));
        assert_eq!(sent, [TOKEN, STOP, DONE].concat().replace('\n', ending));
        assert_eq!(
            (summary.ending, summary.usage.output_tokens, summary.output_bytes),
            (Complete, Some(3), 3)
        );
    }
}

#[test]
fn usage_that_we_did_not_ask_for_passes() {
    let request = read(Chat, r#"{"stream":true}"#);
    assert_eq!(relay(&request, false, [USAGE.as_bytes()]).0, USAGE.as_bytes());
}

#[test]
fn content_with_cumulative_usage_and_other_empty_chunks_pass() {
    let chunk =
        |n| event(json!({"choices": [{"delta": {"content": "a"}}], "usage": {"completion_tokens": n}}));
    let text =
        [1, 2, 3].map(chunk).concat() + &event(json!({"choices": [], "usage": null, "sglext": {}})) + DONE;
    let (sent, summary) = stream(Chat, &text);
    assert_eq!((sent, summary.usage.output_tokens), (text, Some(3)));
}

#[test]
fn whole_events_are_forwarded_without_a_copy() {
    let read_bytes = Bytes::from([TOKEN, TOKEN].concat());
    let relayed = StreamReader::new(&read(Chat, r#"{"stream":true}"#), true).feed(read_bytes.clone());
    assert_eq!((relayed.bytes.as_ptr(), relayed.token_events), (read_bytes.as_ptr(), 2));
}

#[test]
fn only_generated_text_makes_a_token_event() {
    let delta = |delta: Value| event(json!({"choices": [{"delta": delta}]}));
    for (route, text, bytes) in [
        (Chat, ": keep-alive\n\n".into(), 0),
        (Chat, "data: not json\n\n".into(), 0),
        (Chat, delta(json!({"role": "assistant", "content": "", "tool_calls": []})), 0),
        (Chat, delta(json!({"reasoning": "ab", "reasoning_content": "ab"})), 2),
        (Chat, delta(json!({"tool_calls": [{"id": "1", "function": {"name": "abc"}}]})), 3),
        (Chat, "data: {\"choices\":\ndata:[{\"text\":\"\\u4f60\"}]}\n\n".into(), 3),
        (Messages, event(json!({"type": "ping"})), 0),
        (Messages, event(json!({"delta": {"type": "signature_delta", "signature": "x"}})), 0),
        (Messages, event(json!({"delta": {"type": "thinking_delta", "thinking": "a"}})), 1),
        (Messages, event(json!({"content_block": {"type": "tool_use", "name": "ab", "input": {}}})), 2),
        (Responses, event(json!({"type": "response.function_call_arguments.delta", "delta": "{"})), 1),
        (Responses, event(json!({"type": "response.output_text.done", "text": "all of it"})), 0),
    ] {
        let (sent, summary) = stream(route, &text);
        assert_eq!((summary.token_events, summary.output_bytes), (u32::from(bytes > 0), bytes), "{text}");
        assert_eq!(sent, text);
    }
}

#[test]
fn each_way_to_end() {
    let finish = |reason| event(json!({"choices": [{"finish_reason": reason}]}));
    let response = |kind, response: Value| event(json!({"type": kind, "response": response}));
    let cut_short = json!({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}});
    for (route, tail, ending) in [
        (Chat, String::new(), EndedEarly),
        (Chat, STOP.into(), Complete),
        (Chat, "data: [DONE]".into(), Complete),
        (Chat, finish("length") + DONE, Truncated),
        (Chat, finish("abort") + DONE, Aborted),
        (Chat, event(json!({"error": {"message": "x", "code": 500}})) + DONE, ErrorEvent),
        (Chat, ["data: {\"choi\n\n", STOP, DONE].concat(), ErrorEvent),
        (Chat, [STOP, DONE, &event(json!({"error": "too late to be read"}))].concat(), Complete),
        (
            Messages,
            "event: ping\ndata: ping\n\n".to_owned() + &event(json!({"type": "message_stop"})),
            Complete,
        ),
        (Messages, event(json!({"type": "content_block_stop"})), EndedEarly),
        (Responses, response("response.completed", cut_short), Truncated),
        (Responses, response("response.failed", json!({"status": "failed"})), ErrorEvent),
        (
            Responses,
            response("response.created", json!({"status": "in_progress", "error": null})),
            EndedEarly,
        ),
    ] {
        let text = TOKEN.to_owned() + &tail;
        let (sent, summary) = stream(route, &text);
        assert_eq!((summary.ending, sent), (ending, text));
    }
}

#[test]
fn an_error_that_the_sdks_pass_over_is_followed_by_one_that_they_raise() {
    for (route, unheard) in [
        (Chat, event(json!({"object": "error", "message": "x"}))),
        (Chat, "error: {\"code\":500}\n\n".into()),
        (Chat, "event: error\ndata: {\"message\":\"x\"}\n\n".into()),
        (Messages, event(json!({"error": {"message": "x"}}))),
        (Responses, event(json!({"type": "response.error"}))),
    ] {
        let ours = error_event(route, Reason::ErrorEvent, "the engine reported an error");
        let ours = str::from_utf8(&ours).unwrap();
        let (sent, summary) = stream(route, &[TOKEN, &unheard, DONE].concat());
        assert_eq!((summary.ending, sent), (ErrorEvent, [TOKEN, &unheard, ours, DONE].concat()));
        assert_eq!(stream(route, ours).0, ours);
    }
}

#[test]
fn a_last_event_gets_the_blank_line_without_which_clients_drop_it() {
    let last = event(json!({"type": "response.completed"}));
    let (sent, summary) = stream(Responses, last.trim_end());
    assert_eq!((summary.ending, sent), (Complete, last));
}

#[test]
fn one_finished_choice_of_two_is_no_ending() {
    let request = read(Chat, r#"{"stream":true,"n":2}"#);
    assert_eq!(relay(&request, true, [STOP.as_bytes()]).1.ending, EndedEarly);
}

#[test]
fn half_an_event_is_dropped_so_that_our_error_can_follow() {
    for route in [Chat, Completions, Responses, Messages] {
        let (sent, _) = stream(route, &format!("{TOKEN}data: {{\"choi"));
        assert_eq!(sent, TOKEN);
        let error = String::from_utf8(error_event(route, Reason::EndedEarly, "a \"b\"\n").into()).unwrap();
        assert_eq!(stream(route, &(sent + &error)).1.ending, ErrorEvent);
        let data: Value = serde_json::from_str(error.split_once("data: ").unwrap().1).unwrap();
        assert_eq!(data["error"]["message"], "a \"b\"\n");
    }
}

#[test]
fn half_an_event_is_dropped_after_the_finish_reason_too() {
    assert_eq!(stream(Chat, &[TOKEN, STOP, &USAGE[..30]].concat()).0, [TOKEN, STOP].concat());
}

#[test]
fn free_text_is_no_finish_reason() {
    let summary = stream(Chat, &event(json!({"choices": [{"finish_reason": "my secret"}]}))).1;
    assert_eq!(summary.finish_reason.unwrap(), "other");
}

#[test]
fn anthropics_input_is_added_up_and_a_broken_stream_reports_no_output() {
    let usage = json!({"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300, "output_tokens": 1});
    let start = event(json!({"type": "message_start", "message": {"usage": usage}}));
    let usage = stream(Messages, &start).1.usage;
    assert_eq!((usage.prompt_tokens, usage.cached_tokens, usage.output_tokens), (Some(321), Some(20), None));
}

#[test]
fn a_stored_response_is_known_by_its_id_from_the_first_event() {
    let created = event(json!({"type": "response.created", "response": {"id": "resp_1"}}));
    assert_eq!(stream(Responses, &created).1.response_id.unwrap(), "resp_1");
}

#[test]
fn an_oversized_event_is_relayed_before_it_ends_and_still_counts() {
    let huge = event(json!({"choices": [{"text": "a".repeat(3 << 20)}]}));
    let (request, text) = (read(Chat, r#"{"stream":true}"#), [&huge, TOKEN, DONE].concat());
    for size in [text.len(), 65_537] {
        let (sent, summary) = relay(&request, true, text.as_bytes().chunks(size));
        assert!(sent == text.as_bytes());
        assert_eq!((summary.ending, summary.token_events), (Complete, 2));
    }
    let mut reader = StreamReader::new(&request, true);
    assert_eq!(reader.feed(Bytes::from(huge).slice(..2 << 20)).bytes.len(), 2 << 20);
    assert_eq!(reader.finish().bytes, "\n\n");
}

#[test]
fn a_huge_reply_yields_its_usage_from_either_end() {
    let (vectors, usage) = ("0.123456,".repeat(600_000), r#""usage": {"total_tokens":77}"#);
    for body in
        [format!(r#"{{"data":[{vectors}1],{usage}}}"#), format!(r#"{{{usage},"results":[{vectors}1]}}"#)]
    {
        for size in [1000, 100_000, body.len()] {
            let summary = measure(&read(Embeddings, "{}"), body.as_bytes().chunks(size));
            assert_eq!((summary.ending, summary.usage.prompt_tokens), (Complete, Some(77)));
        }
    }
}

#[test]
fn usage_and_ending_are_found_wherever_they_stand_in_a_huge_reply_or_last_event() {
    let (ids, logprobs) = (vec![123_456; 200_000], vec![json!({"token": "a]\"", "logprob": -0.5}); 40_000]);
    let choice =
        json!({"message": {"content": "a"}, "logprobs": {"content": logprobs}, "finish_reason": "length"});
    let account = json!({"finish_reason": {"type": "length"}, "output_token_logprobs": logprobs, "completion_tokens": 90});
    let each = json!({"text": "a".repeat(9000), "meta_info": {"finish_reason": {"type": "length"}, "completion_tokens": 1}});
    let batch = json!({"text": vec!["a"; 90]}).to_string();
    for (route, request, body) in [
        (
            Chat,
            "{}",
            json!({"choices": [choice], "usage": {"completion_tokens": 90}, "prompt_token_ids": ids}),
        ),
        (Route::Generate, "{}", json!({"text": "a", "meta_info": account})),
        (Route::Generate, &batch, json!(vec![each; 90])),
    ] {
        let summary = measure(&read(route, request), body.to_string().as_bytes().chunks(4099));
        assert_eq!((summary.ending, summary.usage.output_tokens), (Truncated, Some(90)), "{route}");
    }
    let response = json!({"output": logprobs, "status": "incomplete", "usage": {"output_tokens": 90}});
    for (route, last) in [
        (
            Route::OllamaGenerate,
            format!("{}\n", json!({"done": true, "done_reason": "length", "context": ids, "eval_count": 90})),
        ),
        (Responses, event(json!({"type": "response.incomplete", "response": response}))),
    ] {
        let (sent, summary) = relay(&read(route, r#"{"stream":true}"#), false, last.as_bytes().chunks(4099));
        assert!(sent == last.as_bytes() && last.len() > 1 << 20);
        assert_eq!((summary.ending, summary.usage.output_tokens), (Truncated, Some(90)), "{route}");
    }
}

#[test]
fn a_stream_of_a_kind_that_marks_no_end_is_whole_if_its_body_ends_in_good_order() {
    let (more, bare) = (json!({"content": "a", "stop": false}), json!({"content": ""}));
    for (route, prompt, events, expected) in [
        (Route::Transcriptions, json!(""), vec![json!({"text": "a"})], Complete),
        (Route::Transcriptions, json!(""), vec![json!("no object")], Complete),
        (Route::NativeCompletion, json!(""), vec![more.clone(), bare.clone()], Complete),
        (Route::NativeCompletion, json!(["a", 12, 13]), vec![json!({"stop": true})], Complete),
        (Route::NativeCompletion, json!(["a", "b"]), vec![json!({"stop": true}), more.clone()], EndedEarly),
        (Route::NativeCompletion, json!(""), vec![more], EndedEarly),
        (
            Route::Generate,
            json!(""),
            vec![json!({"text": "a", "meta_info": {"finish_reason": null}})],
            EndedEarly,
        ),
        (Chat, json!(""), vec![bare], EndedEarly),
    ] {
        let request = read(route, &json!({"stream": true, "prompt": prompt}).to_string());
        let mut reader = StreamReader::new(&request, false);
        reader.feed(events.iter().cloned().map(event).collect::<String>().into());
        reader.end_body();
        assert_eq!(reader.summary().ending, expected, "{route} {events:?}");
    }
}

#[test]
fn a_long_answer_that_quotes_usage_does_not_mislead() {
    let text = r#"{"usage":{"prompt_tokens":1},"finish_reason":"abort"} "#.repeat(10_000);
    let body = json!({"usage": {"prompt_tokens": 5}, "choices": [{"message": {"content": text}, "finish_reason": "length"}]});
    let summary = measure(&read(Chat, "{}"), body.to_string().as_bytes().chunks(4096));
    assert_eq!((summary.ending, summary.usage.prompt_tokens), (Truncated, Some(5)));
}

#[test]
fn an_unstreamed_success_can_be_cut_short_or_hold_an_error() {
    let ending = |body: &str| measure(&read(Chat, "{}"), [body.as_bytes()]).ending;
    assert_eq!(ending(r#"{"choices":[{"finish_reason":"stop"}"#), EndedEarly);
    assert_eq!(ending(""), EndedEarly);
    assert_eq!(ending(r#"{"error":{"message":"x"}}"#), ErrorEvent);
    assert_eq!(ending(r#"{"error":null}"#), Complete);
}

#[test]
fn a_success_that_is_not_json_is_no_answer_where_one_must_be() {
    for body in [&b"<html>Sign in</html>"[..], b"data: \xff", b"null", b" \n"] {
        for route in [Chat, Completions, Responses, Messages] {
            assert_eq!(measure(&read(route, "{}"), [body]).ending, EndedEarly);
        }
    }
    assert_eq!(measure(&read(Route::Embeddings, "{}"), [&b"\x00\x01"[..]]).ending, Complete);
    assert_eq!(measure(&read(Chat, r#"{"stream":true}"#), [DONE.as_bytes()]).ending, Complete);
}
