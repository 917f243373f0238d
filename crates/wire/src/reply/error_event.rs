//! The event with which we end a broken stream.

use bytes::Bytes;
use serde_json::json;
use weir_types::Route;

/// An event that makes the official SDKs raise. No `[DONE]` follows it, since that would claim a normal end.
pub fn error_event(route: Route, code: &str, message: &str) -> Bytes {
    let error = |kind: &str| json!({"message": message, "type": kind, "param": null, "code": code});
    let (name, data) = match route {
        Route::Messages => ("event: error\n", json!({"type": "error", "error": error("api_error")})),
        // The API's own error event is flat, but the Python SDK raises only on an `error` member.
        Route::Responses => (
            "event: error\n",
            json!({"type": "error", "code": code, "message": message, "param": null, "error": error("server_error")}),
        ),
        _ => ("", json!({"error": error("server_error")})),
    };
    Bytes::from(format!("{name}data: {data}\n\n"))
}
