//! Which headers end at the gateway, and the ones that it adds.

use http::HeaderName;

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// Whether the header `name`, in lower case, is about one connection only. `connection` holds that header's values.
pub fn is_hop_by_hop<'a>(name: &str, connection: impl Iterator<Item = &'a [u8]>) -> bool {
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
            | "http2-settings"
    ) || lists(connection, name)
}

/// Whether any of a header's comma-separated values is `word`.
pub fn lists<'a>(values: impl Iterator<Item = &'a [u8]>, word: &str) -> bool {
    let mut listed = values.flat_map(|value| value.split(|&byte| byte == b','));
    listed.any(|listed| listed.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
}

pub fn is_credential(name: &str) -> bool {
    matches!(name, "authorization" | "x-api-key" | "api-key")
}
