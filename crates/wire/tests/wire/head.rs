use http::Method;
use weir_wire::{Chunk, Framing, read_head};

fn framing(headers: &str) -> Option<Framing> {
    let head = format!("HTTP/1.1 200 OK\r\n{headers}\r\n\r\n");
    read_head(head.as_bytes(), &Method::POST).ok().map(|head| head.unwrap().framing)
}

#[test]
fn a_body_is_framed_as_rfc_9112_says_or_refused() {
    for (headers, expected) in [
        ("content-length: 5\r\ncontent-length: 5", Some(Framing::Length(5))),
        ("content-length: 5\r\nTransfer-Encoding: Chunked", Some(Framing::Chunked(Chunk::Start))),
        ("server: old", Some(Framing::UntilClose)),
        ("content-length: 5\r\ncontent-length: 6", None),
        ("content-length: +5", None),
        ("transfer-encoding: gzip, chunked", None),
        ("transfer-encoding: gzip\r\ncontent-length: 5", None),
    ] {
        assert_eq!(framing(headers), expected, "{headers}");
    }
}

#[test]
fn a_head_over_the_limit_is_refused_even_if_it_comes_in_one_read() {
    assert!(framing(&format!("x: {}", "a".repeat(60 << 10))).is_some());
    assert!(framing(&format!("x: {}", "a".repeat(64 << 10))).is_none());
}
