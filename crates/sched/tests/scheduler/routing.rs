use weir_sched::{Arrival, BackendId, Models};
use weir_types::{Reason, Session, SessionId, SessionSource};

use crate::rig::{FIRST, Rig, SECOND, backends, request, small, turn};

fn serving(models: [(&str, u32); 2], cap: Option<u32>) -> Rig {
    let mut config = backends(2);
    config.backends.iter_mut().for_each(|backend| backend.max_concurrency = cap);
    let mut rig = Rig::new(config);
    for (index, (name, context)) in models.into_iter().enumerate() {
        rig.scheduler.handle_models(
            BackendId(index),
            Models { ids: vec![name.into()], context_limits: [(name.into(), Some(context))].into() },
        );
    }
    rig
}

fn of(model: &str, arrival: Arrival) -> Arrival {
    Arrival { model: Some(model.into()), ..arrival }
}

#[test]
fn a_busy_model_does_not_hold_up_another() {
    let mut rig = serving([("x", 4096), ("y", 4096)], Some(1));
    let calls = ["x", "x", "y"].map(|model| rig.send(of(model, small())));
    assert_eq!(calls.map(|call| rig.backend_of(call)), [Some(FIRST), None, Some(SECOND)]);
}

#[test]
fn an_unknown_model_is_ours_to_refuse_only_where_backends_differ() {
    for (other, refusal) in [("y", Some(Reason::UnknownModel)), ("x", None)] {
        let mut rig = serving([("x", 4096), (other, 4096)], None);
        let call = rig.send(of("nope", small()));
        assert_eq!((rig.refusal(call), rig.is_sent(call)), (refusal, refusal.is_none()));
    }
}

#[test]
fn a_long_prompt_goes_where_it_fits_and_one_that_fits_nowhere_to_the_longest() {
    for tokens in [10_000, 100_000] {
        let mut rig = serving([("x", 4096), ("x", 32_768)], None);
        let call = rig.send(of("x", request("a", "standard", tokens)));
        assert_eq!(rig.backend_of(call), Some(SECOND));
    }
}

#[test]
fn the_backend_is_chosen_at_dispatch_and_by_tokens() {
    let mut rig = serving([("x", 99_999), ("x", 99_999)], Some(2));
    let calls = [5000, 10, 10, 10, 10].map(|tokens| rig.send(of("x", request("a", "standard", tokens))));
    assert_eq!(
        calls.map(|call| rig.backend_of(call)),
        [Some(FIRST), Some(SECOND), Some(SECOND), Some(FIRST), None]
    );
    rig.finish(calls[1]);
    assert_eq!(rig.backend_of(calls[4]), Some(SECOND));
}

#[test]
fn a_session_returns_to_the_backend_that_has_its_prefix() {
    let mut rig = Rig::new(backends(2));
    let firsts = [1, 2].map(|session| rig.send(turn(session, 3000)));
    rig.steps(&firsts, 1, 0.3);
    for call in firsts {
        rig.finish(call);
    }
    let seconds = [2, 1].map(|session| rig.send(turn(session, 3500)));
    assert_eq!(seconds.map(|call| rig.backend_of(call)), [Some(SECOND), Some(FIRST)]);
}

#[test]
fn a_newcomer_to_a_slow_model_is_not_put_behind_a_fast_models_traffic() {
    let mut rig = serving([("fast", 99_999), ("slow", 99_999)], Some(1));
    let backlog = rig.send_many(50, of("slow", request("b", "standard", 10)));
    for _ in 0..20 {
        let call = rig.send(of("fast", request("a", "standard", 50_000)));
        rig.finish(call);
    }
    let newcomer = rig.send(of("slow", request("c", "standard", 10)));
    rig.finish(backlog[0]);
    assert!(rig.is_sent(newcomer));
}

#[test]
fn a_name_is_taken_as_ollama_would_take_it_unless_a_backend_lists_it_exactly() {
    for (second, asked, expected) in
        [("y", "tiny", FIRST), ("y", "Tiny:latest", FIRST), ("tiny", "tiny", SECOND)]
    {
        let mut rig = serving([("tiny:latest", 4096), (second, 4096)], None);
        let calls = rig.send_many(2, of(asked, small()));
        assert!(calls.iter().all(|&call| rig.backend_of(call) == Some(expected)), "{asked}");
        let other_tag = rig.send(of("tiny:8b", small()));
        assert_eq!(rig.refusal(other_tag), Some(Reason::UnknownModel));
    }
}

#[test]
fn the_gateways_of_a_fleet_agree_on_a_sessions_replica_also_when_one_dies() {
    for is_named in [false, true] {
        let mut config = backends(4);
        config.fleet.gateways = Some(2);
        let mut gateways = [(); 2].map(|()| Rig::new(config.clone()));
        let replicas = |gateway: &mut Rig, messages: u32| {
            Vec::from_iter((1..=40).map(|id| {
                let mut arrival = turn(id, 2000 * messages);
                (arrival.prompt.messages, arrival.prompt.message_ends) = (messages, vec![0, id]);
                let session = Session { id: SessionId(id), source: SessionSource::Header, parent: None };
                let call = gateway.send(Arrival { session: is_named.then_some(session), ..arrival });
                gateway.wait(1.0);
                gateway.finish(call).backend.unwrap()
            }))
        };
        let homes = replicas(&mut gateways[0], 4);
        assert_eq!(replicas(&mut gateways[1], 6), homes);
        assert!((0..4).all(|index| homes.contains(&BackendId(index))), "{homes:?}");

        gateways.iter_mut().for_each(|gateway| (0..2).for_each(|_| gateway.check_health(FIRST, false)));
        let moved = replicas(&mut gateways[0], 8);
        assert_eq!(replicas(&mut gateways[1], 10), moved);
        assert!(homes.iter().zip(&moved).all(|(home, now)| (home == now) != (*home == FIRST)));
    }
}
