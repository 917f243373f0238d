//! What the ledger's events say of a range: the gateway's settings, and those of its engines.

use std::collections::BTreeMap;

use jiff::Timestamp;
use weir_config::Config;
use weir_types::{ServiceEvent, ServiceEventKind};

use super::recording::{Recording, weight};
use crate::settings::settings_in_force;
use crate::text::time;

/// What llama.cpp, SGLang and TGI call the most sequences that they run at once.
const SLOT_SETTINGS: [&str; 3] = ["total_slots", "max_running_requests", "max_batch_size"];

impl Recording {
    /// `events` are oldest first, and reach back to before the range. Call it after the last record is added.
    pub fn add_events(&mut self, events: &[ServiceEvent]) {
        let events: Vec<_> = events.iter().filter(|event| event.at <= self.range.to).collect();
        self.find_config(&events);
        let mut slots = BTreeMap::new();
        for event in events {
            let Some(backend) = event.backend.as_ref().filter(|name| self.backends.contains(name)) else {
                continue;
            };
            let count = SLOT_SETTINGS.iter().find_map(|key| event.settings.get(*key)?.parse::<u32>().ok());
            match event.kind {
                ServiceEventKind::Seen => drop(slots.insert(backend, count)),
                ServiceEventKind::Changed => {
                    slots.extend(count.map(|count| (backend, Some(count))));
                    self.note_change(event.at, &format!("The settings of {backend}"));
                }
                _ => {}
            }
        }
        self.engines.slots = slots.into_values().flatten().filter(|&count| count > 0).min();
    }

    /// Of several, the one under which most requests came.
    fn find_config(&mut self, events: &[&ServiceEvent]) {
        let configs = settings_in_force(events);
        let starts = configs.iter().map(|(at, _)| at.duration_since(self.range.from).as_secs_f64());
        let spans = starts.clone().zip(starts.skip(1).chain([f64::INFINITY]));
        let requests = spans.map(|(from, to)| match to > 0.0 {
            true => weight(self.rows.iter().filter(|row| (from..to).contains(&row.arrival))),
            false => 0.0,
        });
        let Some((_, (_, usual))) = requests.zip(&configs).max_by(|a, b| a.0.total_cmp(&b.0)) else { return };
        match Config::from_recorded(usual) {
            Ok(mut config) => {
                config.backends.retain(|backend| self.backends.contains(&backend.name));
                self.config = Some(config);
            }
            Err(error) => self.remarks.push(format!("The settings in the ledger cannot be read: {error}")),
        }
        if let [_, .., (changed_at, _)] = configs[..] {
            self.note_change(changed_at, "The gateway's settings");
        }
    }

    fn note_change(&mut self, at: Timestamp, what: &str) {
        if at > self.range.from {
            self.remarks
                .push(format!("{what} changed at {} UTC, so choose a range on one side of that.", time(at)));
        }
    }
}
