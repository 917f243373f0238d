//! A stream is relayed and measured the same however it is cut, and no whole event is lost.
#![no_main]

use bytes::Bytes;
use weir_fuzz::Case;
use weir_types::Reason;
use weir_wire::{ReplyEnd, ReplySummary, StreamReader, error_event};

fn relay(case: &Case, bytes: &[u8], read_size: usize, usage_added: bool) -> (Vec<u8>, ReplySummary) {
    let mut reader = StreamReader::new(&case.request(true), usage_added);
    let mut all: Vec<_> =
        bytes.chunks(read_size).map(|read| reader.feed(Bytes::from(read.to_vec()))).collect();
    all.push(reader.finish());
    let summary = reader.summary();
    assert_eq!(all.iter().map(|relayed| relayed.token_events).sum::<u32>(), summary.token_events);
    (all.iter().flat_map(|relayed| relayed.bytes.clone()).collect(), summary)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(case) = Case::of(input) else { return };
    let (mut whole, summary) = relay(&case, case.bytes, usize::MAX, true);
    let (mut cut, cut_summary) = relay(&case, case.bytes, case.read_size, true);
    assert_eq!(cut_summary, summary);
    // Comments mean nothing, and make each event unlike the last, so that no shortcut applies.
    let unmarked = case.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(case.bytes);
    let lines = unmarked.split_inclusive(|byte| *byte == b'\n').enumerate();
    let commented = lines.map(|(number, line)| [format!(":{number}\n").as_bytes(), line].concat());
    assert_eq!(relay(&case, &commented.collect::<Vec<_>>().concat(), usize::MAX, true).1, summary);
    if summary.ending == ReplyEnd::EndedEarly {
        let ended = [&whole[..], &error_event(case.route, Reason::EndedEarly, "")].concat();
        assert_eq!(relay(&case, &ended, usize::MAX, false).1.ending, ReplyEnd::ErrorEvent);
    }
    if summary.ending == ReplyEnd::ErrorEvent {
        // Our own error event may go between the halves of a CRLF that was cut.
        [&mut whole, &mut cut].into_iter().for_each(|sent| sent.retain(|byte| *byte != b'\n'));
    } else {
        let closed = [case.bytes, b"\n\n"].concat();
        let (sent, summary) = relay(&case, &closed, case.read_size, false);
        assert!(sent == closed || summary.ending == ReplyEnd::ErrorEvent);
    }
    assert_eq!(cut, whole);
});
