//! A reply's head and chunk framing read the same however they are cut.
#![no_main]

use http::Method;
use weir_fuzz::Case;
use weir_wire::{Framing, read_head, read_saved_reply};

fn decode(mut framing: Framing, bytes: &[u8], read_size: usize) -> Option<(Vec<u8>, Framing)> {
    let mut body = Vec::new();
    for read in bytes.to_vec().chunks_mut(read_size) {
        let length = framing.decode(read).ok()?;
        body.extend_from_slice(&read[..length]);
    }
    Some((body, framing))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(Case { bytes, read_size, .. }) = Case::of(input) else { return };
    read_saved_reply(bytes);
    let Ok(Some(head)) = read_head(bytes, &Method::POST) else { return };
    assert_eq!(read_head(&bytes[..read_size % head.length], &Method::POST).unwrap(), None);
    assert_eq!(read_head(&bytes[..head.length], &Method::POST).unwrap().as_ref(), Some(&head));
    assert!(!head.headers.contains_key("transfer-encoding"));

    let rest = &bytes[head.length..];
    let whole = decode(head.framing, rest, usize::MAX);
    assert_eq!(decode(head.framing, rest, read_size), whole);
    if let (Framing::Length(length), Some((body, _))) = (head.framing, whole) {
        assert_eq!(body, rest[..rest.len().min(length as usize)]);
    }
});
