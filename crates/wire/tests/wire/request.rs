use bytes::Bytes;
use serde_json::{Value, json};
use weir_types::PromptShape;
use weir_types::Route::{self, *};
use weir_wire::{Checkpoints, RequestFields, read_request, read_request_with};

pub fn read(route: Route, body: &str) -> RequestFields {
    read_request(route, body.as_bytes()).unwrap()
}

fn shape(route: Route, body: Value) -> PromptShape {
    read(route, &body.to_string()).prompt
}

fn edited(route: Route, body: &str) -> Option<String> {
    let slices = read(route, body).ask_for_usage(&Bytes::copy_from_slice(body.as_bytes()))?;
    String::from_utf8(slices.concat()).ok()
}

#[test]
fn each_route_spells_its_limit_and_user_its_own_way() {
    let body = r#"{"max_tokens":1,"max_completion_tokens":2,"max_output_tokens":3,"user":"u",
                   "metadata":{"user_id":"m"},"previous_response_id":"resp_1"}"#;
    assert_eq!(
        [Chat, Completions, Responses, Messages, Embeddings, Rerank]
            .map(|route| read(route, body).max_tokens),
        [Some(2), Some(1), Some(3), Some(1), None, None]
    );
    assert_eq!([Chat, Messages].map(|route| read(route, body).user.unwrap()), ["u", "m"]);
    assert_eq!(read(Responses, body).previous_response_id.unwrap(), "resp_1");
}

#[test]
fn what_an_engine_takes_is_read_as_the_engine_reads_it() {
    let body = "\u{feff}".to_owned()
        + r#"{"model":"a","mod\u0065l":"b\/\ud800","stream":"true","max_tokens":"7","n":2.0,"top_p":NaN,"user":5}"#;
    let fields = read(Chat, &body);
    assert_eq!((fields.model.unwrap().as_str(), fields.streamed), ("b/\u{fffd}", true));
    assert_eq!((fields.max_tokens, fields.choices, fields.user), (Some(7), 2, None));
    assert!(read(Chat, r#"{"stream":1}"#).streamed);
    let odd = read(Chat, r#"{"stream":[],"max_tokens":-1,"n":0,"messages":7,"model":{}}"#);
    assert_eq!((odd.streamed, odd.max_tokens, odd.choices, odd.model), (false, None, 1, None));
}

#[test]
fn a_kept_string_is_cut_between_characters() {
    let user = read(Chat, &json!({"user": "你".repeat(1000)}).to_string()).user.unwrap();
    assert_eq!(user, "你".repeat(85));
}

#[test]
fn what_is_no_json_object_is_refused_with_its_cause_and_no_quote() {
    let deep = format!("{{\"secret\":{}", "[".repeat(100_000));
    for (body, cause) in [
        (&b" "[..], "it is empty (at byte 1)"),
        (b"[\"secret\"]", "does not start with '{' (at byte 0)"),
        (b"{\"secret\":[", "ends too early (at byte 11)"),
        (b"{\"secret\":\"\\", "ends too early"),
        (b"{\"secret\":1,}", "a key in double quotes was expected (at byte 12)"),
        (b"{\"secret\":True}", "a value was expected (at byte 10)"),
        (b"{\"secret\":01}", "',' or a closing bracket"),
        (b"{\"secret\" 1}", "':' was expected"),
        (b"{\"secret\":\"a\nb\"}", "control character (at byte 12)"),
        (b"{\"secret\":\"\\u12\"}", "invalid escape (at byte 11)"),
        (b"{\"secret\":\"\xff\"}", "not UTF-8 (at byte 11)"),
        (b"{\"secret\":1}{}", "more text follows"),
        (deep.as_bytes(), "nested more than 256 deep"),
    ] {
        let message = read_request(Chat, body).unwrap_err().to_string();
        assert!(message.contains(cause) && !message.contains("secret"), "{message}");
    }
}

#[test]
fn asking_for_usage_changes_no_other_byte() {
    for (given, sent) in [
        ("", r#","stream_options":{"include_usage":true}"#),
        (r#","stream_options": null"#, r#","stream_options": {"include_usage":true}"#),
        (r#","stream_options":{ }"#, r#","stream_options":{ "include_usage":true}"#),
        (r#","stream_options":{"a":1}"#, r#","stream_options":{"a":1,"include_usage":true}"#),
        (
            r#","stream_options":{"include_usage":false,"a":1}"#,
            r#","stream_options":{"include_usage":true,"a":1}"#,
        ),
        (r#","stream_options":{"include_usage":null}"#, r#","stream_options":{"include_usage":true}"#),
    ] {
        let body = |options| {
            format!("{{\"z\":1.50, \"invented\":{{\"reasoning\":1,\"label\":2}},\"stream\":true{options}}}\n")
        };
        assert_eq!(edited(Chat, &body(given)), Some(body(sent)));
    }
}

#[test]
fn usage_is_not_asked_for_where_it_comes_anyway_or_would_be_refused() {
    let asked = r#"{"stream":true,"stream_options":{"include_usage":true}}"#;
    assert!(read(Completions, asked).asked_for_usage);
    for (route, body) in [
        (Completions, asked),
        (Chat, r#"{"stream":false}"#),
        (Chat, r#"{"stream":true,"stream_options":"x"}"#),
        (Responses, r#"{"stream":true}"#),
        (Messages, r#"{"stream":true}"#),
    ] {
        assert_eq!(edited(route, body), None);
    }
}

#[test]
fn only_text_counts_and_escapes_count_as_their_characters() {
    let body =
        |text| format!(r#"{{"messages":[{{"role":"user","content":[{{"type":"text","text":"{text}"}}]}}]}}"#);
    let (raw, escaped) = ("Hi 12\\n你😀".repeat(100), r"H\u0069 12\u000A\u4f60\ud83d\ude00".repeat(100));
    let prompt = read(Chat, &body(raw)).prompt;
    assert_eq!(
        (prompt.word_bytes, prompt.symbol_bytes, prompt.wide_bytes, prompt.messages),
        (300, 300, 700, 1)
    );
    assert_eq!(read(Chat, &body(escaped)).prompt, prompt);
}

#[test]
fn an_image_is_no_text_but_changes_the_marks() {
    let after = json!({"type": "text", "text": "a".repeat(600)});
    let parts = |data: String| {
        [
            (Chat, "messages", json!({"type": "image_url", "image_url": {"url": data}})),
            (Messages, "messages", json!({"type": "image", "source": {"data": data, "type": "base64"}})),
            (Responses, "input", json!({"type": "input_image", "image_url": data})),
        ]
        .map(|(route, key, image)| shape(route, json!({key: [{"role": "user", "content": [image, after]}]})))
    };
    for (one, other) in parts("A".repeat(200_000)).into_iter().zip(parts("B".into())) {
        assert_eq!((one.word_bytes, one.attachments, one.length), (600, 1, other.length));
        assert_ne!(one.marks, other.marks);
    }
}

#[test]
fn tools_and_their_results_count_on_every_route() {
    let text = "a".repeat(1000);
    for (route, body) in [
        (Chat, json!({"tools": [{"function": {"description": text}}]})),
        (Chat, json!({"messages": [{"tool_calls": [{"function": {"arguments": text}}]}]})),
        (Messages, json!({"system": [{"text": text}]})),
        (Messages, json!({"messages": [{"content": [{"type": "tool_use", "input": {"path": text}}]}]})),
        (Messages, json!({"messages": [{"content": [{"source": {"data": text, "type": "text"}}]}]})),
        (Responses, json!({"instructions": text})),
        (Responses, json!({"input": [{"type": "function_call_output", "output": text}]})),
    ] {
        assert!((1000..1030).contains(&shape(route, body.clone()).word_bytes), "{body}");
    }
}

#[test]
fn batches_and_token_ids() {
    let batch = read(Completions, r#"{"prompt":[[1,2,3],[4]],"n":3}"#);
    assert_eq!((batch.prompts, batch.choices, batch.prompt.token_ids, batch.prompt.word_bytes), (2, 6, 4, 0));
    assert_eq!(read(Completions, r#"{"prompt":[ 1,2,3]}"#).choices, 1);
    let embeddings = shape(Embeddings, json!({"input": ["a".repeat(600), "b"]}));
    assert_eq!((embeddings.messages, embeddings.word_bytes, embeddings.marks.len()), (2, 601, 0));
    let rerank = shape(Rerank, json!({"query": "abc", "documents": ["d", {"text": "ef"}]}));
    assert_eq!((rerank.messages, rerank.word_bytes), (2, 9));
}

#[test]
fn one_more_turn_keeps_every_earlier_mark() {
    let (system, question) = ("rules ".repeat(20_000), "why? ".repeat(300));
    let first = shape(
        Messages,
        json!({"model": "m", "system": system, "tools": [{"name": "t"}], "messages": [
        {"role": "user", "content": [{"type": "text", "text": question, "cache_control": {"type": "ephemeral"}}]}]}),
    );
    let second = shape(
        Messages,
        json!({"messages": [
        {"role": "user", "content": question}, {"role": "assistant", "content": "so ".repeat(900)}],
        "tools": [{"name": "t"}], "system": system, "model": "m"}),
    );
    assert!(second.marks.starts_with(&first.marks) && second.marks.len() > first.marks.len());
    for pair in second.marks.windows(2) {
        assert_eq!(pair[1].offset - pair[0].offset, 512.max(pair[0].offset / 128));
    }
}

#[test]
fn checkpoints_change_nothing_however_a_conversation_grows_or_is_edited() {
    for seed in 0..12 {
        let (checkpoints, mut random) = (Checkpoints::default(), fastrand::Rng::with_seed(seed));
        let mut body = json!({"model": "m", "messages": []});
        for turn in 0..60 {
            let text = ["ab ", "\n\"1\"", "你好"][random.usize(..3)].repeat(1 << random.usize(..11));
            let message = match random.usize(..4) {
                0 => json!({"role": "user", "content": [{"image_url": text}, {"text": "see"}]}),
                1 => json!({"role": "assistant", "tool_calls": [{"function": {"arguments": {"a": text}}}]}),
                _ => json!({"role": "user", "content": text}),
            };
            let messages = body["messages"].as_array_mut().unwrap();
            messages.push(message);
            let place = random.usize(..messages.len());
            match random.usize(..20) {
                0 => messages.truncate(place + 1),
                1 => messages[place]["role"] = "tool".into(),
                2 => messages[place]["content"] = "edited".into(),
                3 => body["tools"] = json!([{"name": turn}]),
                4 => body["system"] = "s".repeat(turn * 40).into(),
                5 => body["model"] = format!("m{turn}").into(),
                _ => {}
            }
            let text = if seed % 2 == 0 { body.to_string() } else { format!("{body:#}") };
            assert_eq!(
                read_request_with(Chat, text.as_bytes(), Some(&checkpoints)),
                read_request(Chat, text.as_bytes())
            );
        }
    }
}

#[test]
fn another_model_salt_or_start_shares_no_mark() {
    let marks = |model, salt, start: &str| {
        shape(
            Completions,
            json!({"model": model, "cache_salt": salt, "prompt": start.to_owned() + &"a".repeat(2000)}),
        )
        .marks
    };
    let plain = marks("m", "s", "x");
    for other in [marks("n", "s", "x"), marks("m", "t", "x"), marks("m", "s", "y")] {
        assert!(other.len() == 3 && other.iter().all(|mark| !plain.contains(mark)));
    }
}
