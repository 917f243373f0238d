//! The readers of an engine's unstreamed JSON: answers, merged embeddings, models and settings.
#![no_main]

use serde_json::{Value, from_slice};
use weir_fuzz::Case;
use weir_wire::{BodyReader, merge_models, read_models, read_settings, split_embeddings};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(case) = Case::of(input) else { return };
    let measure = |read_size| {
        let mut reader = BodyReader::new(&case.request(false));
        case.bytes.chunks(read_size).for_each(|piece| reader.feed(piece));
        reader.finish()
    };
    assert_eq!(measure(case.read_size), measure(usize::MAX));

    let is_json = |bytes: &[u8]| from_slice::<Value>(bytes).is_ok();
    for share in split_embeddings(case.bytes, &[(1, 3), (1, 0)]).unwrap_or_default() {
        assert!(is_json(&share.body) || !is_json(case.bytes));
    }
    if let Ok(models) = read_models(case.bytes) {
        let listed = read_models(&merge_models(&models)).unwrap();
        assert!(models.iter().all(|model| listed.iter().any(|again| again.id == model.id)));
    }
    read_settings(case.bytes);
});
