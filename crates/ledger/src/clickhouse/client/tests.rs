//! The ways in which ClickHouse's HTTP interface fails, played by a socket.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread::{self, JoinHandle};

use super::*;

const ROW: &str = "{\"value\":1}\n";
const EXCEPTION: &str = "Code: 241. DB::Exception: Memory limit exceeded. (MEMORY_LIMIT_EXCEEDED)";
const END: &str = "";

/// Answers one request, and gives its first line. Without the chunk [`END`], the body is cut off.
fn server(head: &str, chunks: &[&str]) -> (ClickHouse, JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut answer = format!("HTTP/1.1 {head}\r\ntransfer-encoding: chunked\r\n\r\n");
    answer.extend(chunks.iter().map(|chunk| format!("{:x}\r\n{chunk}\r\n", chunk.len())));
    let asked = thread::spawn(move || {
        let mut socket = BufReader::new(listener.accept().unwrap().0);
        let lines = socket.by_ref().lines().map(|line| line.unwrap());
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        socket.read_exact(&mut vec![0; length.unwrap()]).unwrap();
        socket.get_mut().write_all(answer.as_bytes()).unwrap();
        head[0].clone()
    });
    let login = Login { url, database: "weir".into(), user: "u".into(), password: None, authorities: None };
    (ClickHouse::new(&login).unwrap(), asked)
}

#[test]
fn rows_may_be_split_anywhere_and_only_a_read_asks_to_be_cancelled() {
    let (reading, asked) = server("200 OK", &[ROW, "\n{\"val", "ue\":2}", "\n", END]);
    assert_eq!(reading.value::<u32>("1", "t").unwrap(), 2);
    assert!(asked.join().unwrap().starts_with("POST /?readonly=2&cancel_http"));
    let (writing, asked) = server("200 OK", &[END]);
    writing.insert("t", "1", ROW.as_bytes()).unwrap();
    assert_eq!(asked.join().unwrap(), "POST / HTTP/1.1");
}

#[test]
fn every_form_of_an_exception_fails_a_read_or_an_insert_with_its_cause() {
    let (as_text, as_row) = (format!("{EXCEPTION}\n"), format!("{{\"exception\": \"{EXCEPTION}\"}}\n"));
    let (opening, closing) = ("\r\n__exception__\r\ntag\r\n", "\r\n72 tag\r\n__exception__\r\n");
    let forms: [(&str, &[&str]); 6] = [
        ("200 OK", &[ROW, opening, EXCEPTION, closing]),
        ("200 OK", &[ROW, "{\"val", opening, EXCEPTION, closing]),
        ("200 OK", &[ROW, &as_text, END]),
        ("200 OK", &[ROW, &as_row, END]),
        ("200 OK\r\nX-ClickHouse-Exception-Code: 241", &[EXCEPTION, END]),
        ("500 Internal Server Error", &[EXCEPTION]),
    ];
    for (head, chunks) in forms {
        let read = server(head, chunks).0.value::<u32>("1", "t").map(drop);
        for result in [read, server(head, chunks).0.insert("t", "1", ROW.as_bytes())] {
            let error = result.unwrap_err().to_string();
            assert!(error.contains(EXCEPTION), "{chunks:?}: {error}");
        }
    }
}

#[test]
fn a_failure_with_no_message_is_no_success() {
    let (flagged, _) = server("200 OK\r\nX-ClickHouse-Exception-Code: 241", &[END]);
    assert!(flagged.insert("t", "1", ROW.as_bytes()).is_err());
    let cut = server("200 OK", &[ROW]).0.value::<u32>("1", "t");
    assert!(cut.unwrap_err().to_string().contains("cut off"));
}
