//! What is kept of a caller's header is bounded, printable and in range.
#![no_main]

use weir_wire::{TraceParent, is_hop_by_hop, network_ms, read_tags, to_name};

libfuzzer_sys::fuzz_target!(|value: &[u8]| {
    let mut tags = Default::default();
    let _ = read_tags(value, &mut tags);
    assert!(tags.len() <= 16);
    for name in tags.into_iter().flat_map(|(key, value)| [key, value]).chain(to_name(value)) {
        assert!((1..=256).contains(&name.len()) && !name.contains(char::is_control), "{name:?}");
    }
    if let Some(TraceParent { trace_id, parent_id, flags }) = TraceParent::read(value) {
        assert_eq!(
            value.trim_ascii()[2..55],
            *format!("-{trace_id:032x}-{parent_id:016x}-{flags:02x}").as_bytes()
        );
    }
    let network = str::from_utf8(value).ok().and_then(|start| network_ms(start, 1_800_000_000_000_000));
    assert!(network.is_none_or(|ms| (0.0..3_600_000.0).contains(&ms)));
    assert!(is_hop_by_hop("x-own", [value, b"X-Own"].into_iter()));
});
