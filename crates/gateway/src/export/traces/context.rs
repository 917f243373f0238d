//! W3C trace context: the caller's `traceparent` in, and ours out to the engine.

use fastrand::Rng;
use http::{HeaderMap, HeaderName};
use weir_wire::TraceParent;

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
const SAMPLED: u8 = 1;
/// `sampled` and `random`. The standard has the others cleared.
const KNOWN_FLAGS: u8 = 3;
/// The least that the standard asks to be kept. A longer one still reaches the engine.
const MAX_STATE_BYTES: usize = 512;

/// A request's own span.
#[derive(Debug, PartialEq)]
pub struct Span {
    pub(super) trace_id: u128,
    pub(super) id: u64,
    pub(super) parent_id: Option<u64>,
    pub(super) flags: u8,
    pub(super) state: String,
}

/// Rewrites `headers` for the engine. The caller's choice to sample holds; without one, `sample` is the chance.
pub fn join(headers: &mut HeaderMap, sample: f64, random: &mut Rng) -> Option<Span> {
    let mut given = headers.get_all(TRACEPARENT).iter();
    let caller =
        given.next().filter(|_| given.next().is_none()).and_then(|one| TraceParent::read(one.as_bytes()));
    let id = random.u64(1..);
    let span = match caller {
        // With no span of ours, the engine's parent stays the caller's.
        Some(TraceParent { flags, .. }) if flags & SAMPLED == 0 => return None,
        Some(TraceParent { trace_id, parent_id, flags }) => Span {
            trace_id,
            id,
            parent_id: Some(parent_id),
            flags: flags & KNOWN_FLAGS,
            state: state(headers),
        },
        None => {
            headers.remove(TRACESTATE);
            let flags = u8::from(random.f64() < sample);
            Span { trace_id: random.u128(1..), id, parent_id: None, flags, state: String::new() }
        }
    };
    let ours = format!("00-{:032x}-{id:016x}-{:02x}", span.trace_id, span.flags);
    // Only a map that is already at its limit has no room.
    let _ = headers.try_insert(TRACEPARENT, ours.try_into().ok()?);
    (span.flags & SAMPLED != 0).then_some(span)
}

fn state(headers: &HeaderMap) -> String {
    let parts: Vec<_> = headers.get_all(TRACESTATE).iter().filter_map(|part| part.to_str().ok()).collect();
    Some(parts.join(",")).filter(|state| state.len() <= MAX_STATE_BYTES).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    const PARENT: &str = "00f067aa0ba902b7";

    fn joined(traceparents: &[String], sample: f64) -> (Option<Span>, HeaderMap) {
        let parents = traceparents.iter().map(|value| (TRACEPARENT, value.as_str()));
        let all = parents.chain([(TRACESTATE, "a=1"), (TRACESTATE, "b=2")]);
        let mut headers = all.map(|(name, value)| (name, value.parse().unwrap())).collect();
        (join(&mut headers, sample, &mut Rng::with_seed(1)), headers)
    }

    #[test]
    fn a_sampled_caller_is_our_parent_and_we_are_the_engines() {
        for (given, flags) in
            [(format!("00-{TRACE}-{PARENT}-01"), 1), (format!("cc-{TRACE}-{PARENT}-ff-more"), 3)]
        {
            let (span, headers) = joined(&[given], 0.0);
            let span = span.unwrap();
            assert_eq!((span.parent_id, &*span.state), (Some(0x00f0_67aa_0ba9_02b7), "a=1,b=2"));
            assert_eq!(headers[TRACEPARENT], format!("00-{TRACE}-{:016x}-0{flags}", span.id));
            assert_eq!(headers.get_all(TRACESTATE).iter().count(), 2);
        }
    }

    #[test]
    fn an_unsampled_caller_passes_as_it_came() {
        let given = [format!("00-{TRACE}-{PARENT}-02")];
        let (span, headers) = joined(&given, 1.0);
        assert_eq!((span, headers.len()), (None, 3));
        assert_eq!(headers[TRACEPARENT], given[0]);
    }

    #[test]
    fn a_faulty_context_starts_a_new_trace_without_its_state() {
        let good = format!("00-{TRACE}-{PARENT}-01");
        let faulty = [
            good.to_uppercase(),
            format!("{good}-more"),
            good.replace("00-4", "ff-4"),
            good.replace("-4", "-+"),
            good.replace(TRACE, &"0".repeat(32)),
            good.replace(PARENT, &"0".repeat(16)),
        ];
        let cut = (0..good.len()).map(|length| good[..length].to_owned());
        for given in faulty.into_iter().chain(cut).map(|one| vec![one]).chain([vec![], vec![good.clone(); 2]])
        {
            let (span, headers) = joined(&given, 1.0);
            let span = span.unwrap();
            assert_eq!((span.parent_id, headers.len()), (None, 1), "{given:?}");
            let sent = TraceParent { trace_id: span.trace_id, parent_id: span.id, flags: SAMPLED };
            assert_eq!(TraceParent::read(headers[TRACEPARENT].as_bytes()), Some(sent));
        }
    }

    #[test]
    fn the_share_is_sampled_and_the_engine_is_told_either_way() {
        let mut random = Rng::with_seed(2);
        let sampled = (0..2000).filter(|_| {
            let mut headers = HeaderMap::new();
            let is_sampled = join(&mut headers, 0.1, &mut random).is_some();
            assert_eq!(
                TraceParent::read(headers[TRACEPARENT].as_bytes()).unwrap().flags,
                u8::from(is_sampled)
            );
            is_sampled
        });
        assert!((160..240).contains(&sampled.count()));
    }
}
