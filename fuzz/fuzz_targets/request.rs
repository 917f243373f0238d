//! We take what serde_json takes, and every edit changes only what it means to.
#![no_main]

use bytes::Bytes;
use serde_json::{Value, from_slice};
use weir_fuzz::Case;
use weir_types::Api;
use weir_wire::{Mergeable, degrade_request, last_user_text, read_request};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(Case { bytes, route, .. }) = Case::of(input) else { return };
    let theirs = from_slice::<Value>(bytes).ok().filter(Value::is_object);
    let Ok(fields) = read_request(route, bytes) else { return assert_eq!(theirs, None) };
    // That may be a form, and the rest is for JSON.
    if route.api() == Api::Transcription {
        return;
    }

    let body = Bytes::copy_from_slice(bytes);
    let with_usage = fields.ask_for_usage(&body).map(|slices| slices.concat());
    assert!(with_usage.iter().all(|edited| read_request(route, edited).unwrap().asked_for_usage));
    if route.api().is_standard_generation() {
        let degraded = degrade_request(route, bytes, Some(7), Some("small")).unwrap();
        let reread = read_request(route, &degraded).unwrap();
        assert_eq!(reread.model.unwrap(), "small");
        assert!(reread.max_tokens.unwrap() <= 7);
    }
    if let Some(part) = Mergeable::read(&body) {
        let merged = Mergeable::merge(&[&part, &part]);
        read_request(route, &merged).unwrap();
        assert!(Mergeable::read(&merged).is_none_or(|both| both.count == 2 * part.count));
    }
    let question = last_user_text(route, bytes, 1000);

    // We also take what only Python does, such as NaN.
    let Some(mut expected) = theirs else { return };
    if let Some((place, text)) = question {
        assert_eq!(from_slice::<String>(&bytes[place]).unwrap(), text);
    }
    if let Some(edited) = with_usage {
        expected["stream_options"]["include_usage"] = true.into();
        assert_eq!(from_slice::<Value>(&edited).unwrap(), expected);
    }
});
