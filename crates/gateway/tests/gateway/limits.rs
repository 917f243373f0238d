//! Past a limit comes a refusal that the client can read.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

#[tokio::test]
async fn a_client_that_sends_all_of_an_oversized_body_first_still_reads_its_413() {
    let (weir, engine) = setup("[limits]\nmax_body = '1MiB'").await;
    let body = vec![b' '; 20 << 20];
    for (id, framing) in [
        ("declared", format!("content-length: {}\r\n\r\n", body.len())),
        ("chunked", format!("transfer-encoding: chunked\r\n\r\n{:x}\r\n", body.len())),
    ] {
        let mut socket = weir.raw(id, &framing).await;
        soon(socket.write_all(&body)).await.unwrap();
        let mut status = [0; 12];
        soon(socket.read_exact(&mut status)).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 413");
        assert_eq!(weir.ending(id).await, "invalid body_too_large 413");
    }
    assert!(engine.has_no_request());
}

#[tokio::test]
async fn the_bodies_held_at_once_are_bounded_and_given_back() {
    let (weir, mut engine) = setup("[limits]\nmax_body = 100\nmax_held = 100").await;
    let first = weir.chat("first", CHAT);
    let exchange = engine.next().await;
    assert_eq!(weir.chat("second", CHAT).error().await, (503, "gateway_full".into()));
    exchange.reply(200, REPLY).await;
    first.answer().await.text().await;
    weir.wait_until_idle().await;
}

#[tokio::test]
async fn a_connection_past_the_limit_is_told_so() {
    let (weir, mut engine) = setup("[limits]\nmax_connections = 1").await;
    let _open = weir.open_stream("first", &mut engine).await;
    let mut answer = String::new();
    soon(weir.raw("second", "\r\n").await.read_to_string(&mut answer)).await.unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    assert!(head.starts_with("HTTP/1.1 503") && head.ends_with(&format!("content-length: {}", body.len())));
    assert_eq!(serde_json::from_str::<serde_json::Value>(body).unwrap()["error"]["code"], "gateway_full");
}
