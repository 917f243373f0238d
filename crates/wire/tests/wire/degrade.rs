use weir_types::Route;
use weir_wire::{degrade_request, read_request};

fn degraded(route: Route, body: &str, max_tokens: Option<u32>, model: Option<&str>) -> String {
    let edited = degrade_request(route, body.as_bytes(), max_tokens, model).unwrap();
    let fields = read_request(route, &edited).unwrap();
    assert!(max_tokens.is_none_or(|cap| fields.max_tokens.unwrap() <= cap), "{body}");
    assert!(model.is_none() || fields.model.as_deref() == model, "{body}");
    String::from_utf8(edited).unwrap()
}

#[test]
fn every_spelling_of_a_limit_is_lowered_and_nothing_else_changes() {
    for (body, expected) in [
        (
            r#"{ "z":1.50, "max_tokens" : 900 ,"a":{"max_tokens":900}}"#,
            r#"{ "z":1.50, "max_tokens" : 64 ,"a":{"max_tokens":900}}"#,
        ),
        (
            r#"{"max_completion_tokens":"900","max_tokens":5}"#,
            r#"{"max_completion_tokens":64,"max_tokens":5}"#,
        ),
        (r#"{"max_tokens":null,"max_tokens":900}"#, r#"{"max_tokens":64,"max_tokens":64}"#),
        (r#"{"n_predict":-1,"min_tokens":100} "#, r#"{"n_predict":64,"min_tokens":64,"max_tokens":64} "#),
        (r#"{"min_tokens":null}"#, r#"{"min_tokens":null,"max_tokens":64}"#),
        ("\u{feff}{ }", "\u{feff}{ \"max_tokens\":64}"),
    ] {
        assert_eq!(degraded(Route::Chat, body, Some(64), None), expected);
    }
    assert_eq!(
        degraded(Route::Responses, r#"{"input":"x"}"#, Some(64), None),
        r#"{"input":"x","max_output_tokens":64}"#
    );
}

#[test]
fn a_fallback_models_name_stays_text() {
    assert_eq!(
        degraded(Route::Messages, r#"{"model":"big","max_tokens":900}"#, None, Some(r#"sm"all\"#)),
        r#"{"model":"sm\"all\\","max_tokens":900}"#
    );
    assert_eq!(degraded(Route::Chat, "{}", Some(1), Some("s")), r#"{"max_tokens":1,"model":"s"}"#);
}
