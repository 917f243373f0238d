//! Which headers end at the gateway, and the ones that it adds.

use http::HeaderName;
pub use weir_wire::{is_hop_by_hop, lists};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

pub fn is_credential(name: &str) -> bool {
    matches!(name, "authorization" | "x-api-key" | "api-key")
}
