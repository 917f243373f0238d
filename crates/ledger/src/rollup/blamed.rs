//! The time that a set of requests lost to each tenant.

use weir_types::{Name, Record};

use super::series::OTHER;

/// Tenants that each list names.
const MAX_BLAMED: usize = 32;
/// Both lists are stored as one, with this before the names of the second.
const DECODE_MARK: char = '\u{1}';

/// In milliseconds.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Blamed {
    pub waiting: Vec<(Name, f64)>,
    pub decoding: Vec<(Name, f64)>,
}

impl Blamed {
    pub fn add(&mut self, record: &Record, weight: f64) {
        let waited_ms = record.phases.queue_ms + record.phases.engine_wait_ms;
        for blame in &record.blame {
            add(
                &mut self.waiting,
                blame.tenant.trim_start_matches(DECODE_MARK),
                waited_ms * blame.share * weight,
            );
        }
        for blame in &record.decode_blame {
            add(
                &mut self.decoding,
                &blame.tenant,
                record.decode_lost_ms.unwrap_or(0.0) * blame.share * weight,
            );
        }
    }

    pub fn len(&self) -> usize {
        self.waiting.len() + self.decoding.len()
    }

    pub fn stored(&self) -> impl Iterator<Item = (Name, f64)> {
        let decoding =
            self.decoding.iter().map(|(tenant, ms)| (format!("{DECODE_MARK}{tenant}").into(), *ms));
        self.waiting.iter().cloned().chain(decoding)
    }

    pub fn add_stored(&mut self, key: &str, ms: f64) {
        match key.strip_prefix(DECODE_MARK) {
            Some(tenant) => add(&mut self.decoding, tenant, ms),
            None => add(&mut self.waiting, key, ms),
        }
    }
}

/// Once the list is full, the least blamed tenant goes under `OTHER`.
fn add(list: &mut Vec<(Name, f64)>, tenant: &str, ms: f64) {
    if !ms.is_normal() {
        return;
    }
    if let Some((_, total)) = list.iter_mut().find(|(known, _)| known == tenant) {
        return *total += ms;
    }
    list.push((tenant.into(), ms));
    let named = list.iter().enumerate().filter(|(_, (name, _))| *name != OTHER);
    if named.clone().count() > MAX_BLAMED
        && let Some((least, _)) = named.min_by(|a, b| a.1.1.total_cmp(&b.1.1))
    {
        let (_, ms) = list.swap_remove(least);
        add(list, &OTHER, ms);
    }
}
