use std::time::Duration;

use weir_config::{Degrade, OverBudget, Retries};

use crate::{error, parse};

#[test]
fn retries_degraded_mode_and_the_batch_window_load() {
    let config = parse(
        "[retries]\nbudget = 0\nover_budget = 'refuse'\n[tenants.a]\nretry_budget = 'off'\n[tenants.b]\n\
        [classes.batch.degrade]\nmax_tokens = 9\n[embeddings]\nbatch_window = '5ms'",
    );
    assert_eq!(config.retries, Retries { budget: Some(0.0), reserve: 10, over_budget: OverBudget::Refuse });
    assert_eq!([config.tenants["a"].retry_budget, config.tenants["b"].retry_budget], [Some(None), None]);
    assert_eq!(config.classes["batch"].degrade, Some(Degrade { max_tokens: Some(9), ..Degrade::default() }));
    assert_eq!(config.embeddings.batch_window, Some(Duration::from_millis(5)));
}

#[test]
fn a_setting_that_cannot_work_is_named() {
    for (text, expected) in [
        ("[classes.batch.degrade]\nhold = '1s'", "give it max_tokens or fallback_model"),
        ("retries.budget = -1", "from 0 to 100"),
        ("retries.over_budget = 'drop'", "refuse"),
        ("embeddings.batch_inputs = 0", "above 0"),
    ] {
        assert!(error(text).contains(expected), "{}", error(text));
    }
}
