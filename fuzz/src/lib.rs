//! An input's last two bytes choose how it is read, so that any captured file is a seed as it stands.

use weir_types::Route;
use weir_wire::{RequestFields, read_request};

pub struct Case<'a> {
    pub bytes: &'a [u8],
    pub route: Route,
    pub read_size: usize,
    choice: u8,
}

impl<'a> Case<'a> {
    pub fn of(input: &'a [u8]) -> Option<Self> {
        let (bytes, &[choice, size]) = input.split_last_chunk()?;
        let route = Route::ALL[usize::from(choice) % Route::ALL.len()];
        Some(Self { bytes, route, read_size: usize::from(size) + 1, choice })
    }

    /// The request that the bytes answer.
    pub fn request(&self, streamed: bool) -> RequestFields {
        let body = format!(r#"{{"stream":{streamed},"max_tokens":5,"n":{}}}"#, 1 + self.choice / 128);
        read_request(self.route, body.as_bytes()).unwrap()
    }
}
