use serde_json::{Value, json};
use weir_wire::{Engine, merge_models, read_models};

use crate::captures::body_of;

#[test]
fn both_engines_list_their_context_limit() {
    for (file, engine) in
        [("vllm-0.32.0/models.http", Engine::Vllm), ("llamacpp-b9222/models.http", Engine::LlamaCpp)]
    {
        let [model] = read_models(&body_of(file)).unwrap().try_into().unwrap();
        assert_eq!((&*model.id, model.context_tokens, model.aliases.len()), ("smollm2", Some(4096), 0));
        assert_eq!(Engine::from_owner(&model.owned_by.unwrap()), Some(engine));
    }
}

#[test]
fn an_adapter_takes_its_parents_limit() {
    let list =
        br#"{"data":[{"id":"lora","parent":"base","aliases":["l"]},{"id":"base","max_model_len":8},7]}"#;
    let models = read_models(list).unwrap();
    assert_eq!((models.len(), models[0].context_tokens, &*models[0].aliases[0]), (2, Some(8), "l"));
}

#[test]
fn only_sglangs_adapters_are_also_named_after_their_parent() {
    for (owner, aliases) in [("sglang", &["org/base:lora"][..]), ("vllm", &[])] {
        let list = json!({"data": [
            {"id": "org/base", "parent": null, "owned_by": owner},
            {"id": "lora", "parent": "org/base", "owned_by": owner},
        ]});
        let [base, adapter] = read_models(list.to_string().as_bytes()).unwrap().try_into().unwrap();
        assert!(base.aliases.is_empty());
        assert_eq!(adapter.aliases, aliases);
    }
}

#[test]
fn an_empty_list_is_no_error_and_another_body_is() {
    assert!(read_models(br#"{"object":"list","data":null}"#).unwrap().is_empty());
    assert!(read_models(br#"{"error":"Unauthorized"}"#).is_err());
}

#[test]
fn a_merged_list_has_each_model_once_with_its_longest_context() {
    let first = read_models(br#"{"data":[{"id":"a","max_model_len":4},{"id":"b"}]}"#).unwrap();
    let second = read_models(br#"{"data":[{"id":"a","max_model_len":8,"own":1}]}"#).unwrap();
    let merged: Value = serde_json::from_slice(&merge_models(first.iter().chain(&second))).unwrap();
    assert_eq!(
        merged,
        json!({"object": "list", "data": [{"id": "a", "max_model_len": 8, "own": 1}, {"id": "b"}]})
    );
}
