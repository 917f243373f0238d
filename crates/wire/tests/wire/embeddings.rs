use bytes::Bytes;
use serde_json::{Value, json};
use weir_wire::{Mergeable, split_embeddings};

fn read(body: &'static str) -> Option<Mergeable> {
    Mergeable::read(&Bytes::from(body))
}

fn merged(bodies: [&'static str; 2]) -> Option<Bytes> {
    let [a, b] = bodies.map(|body| read(body).unwrap());
    (a.settings == b.settings).then(|| Mergeable::merge(&[&a, &b]))
}

#[test]
fn inputs_are_joined_as_they_were_spelled() {
    assert_eq!(
        merged([
            r#"{"model":"m","input":"\u4f60,\"","x":1.0,"user":"a"}"#,
            r#"{"x":1.0, "input":[ "b" , "c" ],"model":"m"}"#
        ])
        .unwrap(),
        r#"{"model":"m","x":1.0,"input":["\u4f60,\"", "b" , "c" ]}"#
    );
    assert_eq!(
        merged([r#"{"input":[1,2]}"#, r#"{"input":[[3],[4,5]]}"#]).unwrap(),
        r#"{"input":[[1,2],[3],[4,5]]}"#
    );
    assert_eq!(read(r#"{"input":[[3],[4,5]]}"#).unwrap().count, 2);
}

#[test]
fn requests_that_differ_in_any_setting_stay_apart() {
    for other in
        [r#"{"input":"b","dimensions":8}"#, r#"{"input":"b","encoding_format":"base64"}"#, r#"{"input":[1]}"#]
    {
        assert_eq!(merged([r#"{"input":"a"}"#, other]), None, "{other}");
    }
}

#[test]
fn an_unusual_request_is_left_to_the_engine() {
    for body in [
        "{}",
        r#"{"input":""}"#,
        r#"{"input":[]}"#,
        r#"{"input":null}"#,
        r#"{"input":7}"#,
        r#"{"input":["a",[1]]}"#,
        r#"{"input":[{"image":"x"}]}"#,
        r#"{"input":"a","messages":[]}"#,
        r#"{"input":"a","encoding_format":"bytes"}"#,
        r#"{"input":"a","odd\"key":1}"#,
    ] {
        assert_eq!(read(body), None, "{body}");
    }
}

#[test]
fn each_caller_gets_its_own_vectors_from_index_zero_and_a_share_of_the_usage() {
    let answer =
        br#"{"usage":{"prompt_tokens":10,"total_tokens":10},"data":[{"embedding":[2.50e0],"index":2},
        {"index":0,"embedding":"AA=="},{"index":1,"embedding":[1.0]}],"model":"m"}"#;
    let shares = split_embeddings(answer, &[(1, 3), (2, 6)]).unwrap();
    assert_eq!(
        shares[0].body,
        r#"{"usage":{"prompt_tokens":3,"total_tokens":3},"data":[{"index":0,"embedding":"AA=="}],"model":"m"}"#
    );
    assert_eq!(
        shares[1].body,
        r#"{"usage":{"prompt_tokens":7,"total_tokens":7},"data":[{"index":0,"embedding":[1.0]},{"embedding":[2.50e0],"index":1}],"model":"m"}"#
    );
}

#[test]
fn shares_of_the_usage_add_up_to_what_the_engine_reported() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let parts: Vec<_> =
            (0..random.usize(1..9)).map(|_| (1, random.u32(..) >> random.u32(..32))).collect();
        let total = random.u32(..) >> random.u32(..32);
        let data: Vec<Value> = (0..parts.len()).map(|index| json!({"index": index})).collect();
        let answer = json!({"data": data, "usage": {"prompt_tokens": total}}).to_string();
        let shares = split_embeddings(answer.as_bytes(), &parts).unwrap();
        assert_eq!(shares.iter().map(|share| share.prompt_tokens.unwrap()).sum::<u32>(), total);
    }
}

#[test]
fn an_answer_without_exactly_the_indices_asked_for_is_not_cut_up() {
    for answer in [
        r#"{"data":[{"index":0}]}"#,
        r#"{"data":[{"index":0},{"index":0}]}"#,
        r#"{"data":[{"index":1},{"index":2}]}"#,
        r#"{"data":[{"index":0},{}]}"#,
        r#"{"data":[{"index":0},{"index":1}"#,
        r#"[{"index":0},{"index":1}]"#,
    ] {
        assert_eq!(split_embeddings(answer.as_bytes(), &[(1, 1), (1, 1)]), None, "{answer}");
    }
}
