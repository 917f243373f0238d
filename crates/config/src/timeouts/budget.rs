//! The timeout budget: client > total > queue + inference.
//!
//! Out of that order, the outer timeout fires first. The caller then leaves with no explanation, and retries
//! while the engine still works for it.

use std::time::Duration;

use crate::Timeouts;

/// A timeout that is no longer than those inside it.
pub(crate) struct Inversion {
    pub outer: &'static str,
    pub message: String,
}

type Named = (&'static str, Duration);

impl Timeouts {
    /// The timeouts of the budget that are set, outermost first. The innermost layer is a sum.
    fn layers(&self) -> Vec<Vec<Named>> {
        let set = |parts: &[(&'static str, Option<Duration>)]| -> Vec<Named> {
            parts.iter().filter_map(|&(name, span)| Some((name, span?))).collect()
        };
        let inner = set(&[("queue", self.queue), ("inference", self.inference)]);
        let layers = [set(&[("client", self.client)]), set(&[("total", self.total)]), inner];
        layers.into_iter().filter(|layer| !layer.is_empty()).collect()
    }

    /// As in `client 8s > total 6s > queue 3s + inference 2s 500ms`. `None` if none of the four is set.
    pub fn budget(&self) -> Option<String> {
        let layers: Vec<_> = self.layers().iter().map(|layer| spell(layer)).collect();
        (!layers.is_empty()).then(|| layers.join(" > "))
    }

    pub(crate) fn inversions(&self) -> Vec<Inversion> {
        let layers = self.layers();
        let check = |(outer, inner): (&Vec<Named>, &Vec<Named>)| {
            let &(name, span) = outer.first()?;
            let needed: Duration = inner.iter().map(|(_, span)| span).sum();
            let names: Vec<_> = inner.iter().map(|(name, _)| format!("timeouts.{name}")).collect();
            let message = format!(
                "the timeout budget needs {} > {}: raise timeouts.{name} above {}, or bring {} below {}",
                spell(outer),
                spell(inner),
                humantime::format_duration(needed),
                names.join(" + "),
                humantime::format_duration(span),
            );
            (span <= needed).then_some(Inversion { outer: name, message })
        };
        layers.iter().zip(layers.iter().skip(1)).filter_map(check).collect()
    }
}

fn spell(layer: &[Named]) -> String {
    let parts = layer.iter().map(|&(name, span)| format!("{name} {}", humantime::format_duration(span)));
    parts.collect::<Vec<_>>().join(" + ")
}
