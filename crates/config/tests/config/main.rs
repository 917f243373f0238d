#![allow(clippy::unwrap_used)]

mod alerts;
mod overload;

use std::time::Duration;

use weir_config::{Config, KeySource, MetricsSource, Overrides, TenantFrom, parse_backend_url};

const EXAMPLE: &str = include_str!("example.toml");

fn parse(text: &str) -> Config {
    Config::parse(text, &Overrides::default()).unwrap()
}

fn error(text: &str) -> String {
    Config::parse(text, &Overrides::default()).unwrap_err().to_string()
}

#[test]
fn an_empty_file_gives_the_defaults() {
    assert_eq!(parse(""), Config::default());
}

#[test]
fn the_example_loads() {
    let config = parse(EXAMPLE);
    assert_eq!(config.backends[0].name, "127.0.0.1:8000");
    assert_eq!(config.classes, Config::default().classes);
    assert_eq!(config.pools["short"].concurrency, Some(8));
    assert_eq!(config.tenants["acme"].keys, [KeySource::Env("ACME_KEY".into())]);
    assert_eq!(config.rules[0].tenant, Some(TenantFrom::Fixed("etl".into())));
    assert!(config.rules[0].when.headers[0].1.matches("etl/2"));
    assert_eq!(config.timeouts.inference, Some(Duration::from_millis(2500)));
    assert_eq!(config.limits.max_body, 32 << 20);
    assert_eq!(config.timeouts.budget().unwrap(), "client 8s > total 6s > queue 3s + inference 2s 500ms");
}

#[test]
fn a_class_keeps_what_the_file_leaves_out() {
    let config = parse("[classes.interactive]\nttft = '1.5s'\n[classes.night]\nttft = 'off'\npriority = -1");
    let (interactive, night) = (&config.classes["interactive"], &config.classes["night"]);
    assert_eq!(interactive.objective.ttft, Some(Duration::from_millis(1500)));
    assert!(interactive.refuse_late);
    assert_eq!((night.objective.ttft, night.priority, night.queue_limit), (None, -1, 10_000));
}

#[test]
fn flags_beat_the_file_and_an_upstream_keeps_its_settings() {
    let file = "observe = true\nlisten = ':1'\nmax_concurrency = 9\n[gates]\nslots = 4\n\
        [[backends]]\nurl = 'a:1/v1/'\nmetrics = false\n[[backends]]\nurl = 'b:1'\nmax_concurrency = 3";
    assert_eq!(
        parse(file).backends.iter().map(|b| b.max_concurrency).collect::<Vec<_>>(),
        [Some(9), Some(3)]
    );
    let overrides = Overrides {
        upstreams: vec!["http://a:1".into(), "http://c:1".into()],
        max_concurrency: Some(2),
        observe: Some(false),
        ..Overrides::default()
    };
    let config = Config::parse(file, &overrides).unwrap();
    let seen: Vec<_> =
        config.backends.iter().map(|b| (&*b.name, b.max_concurrency, b.gates.slots, &b.metrics)).collect();
    let expected =
        [("a:1", Some(2), Some(4), &MetricsSource::Off), ("c:1", Some(2), Some(4), &MetricsSource::Detect)];
    assert_eq!(seen, expected);
    assert_eq!((config.observe, &*config.listen), (false, "0.0.0.0:1"));
}

#[test]
fn a_backend_url_may_end_in_v1_or_in_a_route() {
    for route in ["chat/completions", "completions/", "embeddings", "messages", "models"] {
        assert_eq!(parse_backend_url(&format!("h:8000/llm/v1/{route}")).unwrap(), "http://h:8000/llm");
    }
    for url in ["http://h:8000", "http://h:8000/", "http://h:8000/v1", "h:8000/v1/"] {
        assert_eq!(parse_backend_url(url).unwrap(), "http://h:8000");
    }
    assert_eq!(parse_backend_url("http://[::1]:80/llm/v1").unwrap(), "http://[::1]:80/llm");
    for url in ["", "http://", "ftp://h", "http://h:port", "http://h:99999", "http://u:p@h", "http://h?x"] {
        assert!(parse_backend_url(url).is_err(), "{url}");
    }
}

#[test]
fn each_mistake_is_named_with_its_line() {
    for (text, expected) in [
        ("\n[timeouts]\ntotl = '1s'", "line 3: unknown key \"totl\"; did you mean \"total\"?"),
        ("[tenants.a]\ntime_zone = 'UTC'", "line 2: \"time_zone\" belongs to no table; put it above"),
        ("[tenants.etl]\n[tenants.etl]", "line 2: etl is given twice"),
        ("observe = true\nobserve = false", "line 2: observe is given twice"),
        ("[backend]", "line 1: unknown key \"backend\"; did you mean \"backends\"?"),
        ("[backends]\nurl = 'a:1'", "line 1: write [[backends]], with two brackets"),
        ("\n [ rules ] # one\nclass = 'batch'", "line 2: write [[rules]], with two brackets"),
        ("[classes.a]\norder = 'short'", "line 2: unknown value \"short\"; did you mean \"shortest\"?"),
        ("[timeouts]\ntotal = 5", "line 2: total: 5 is not a duration"),
        ("[timeouts]\nidle = '0s'", "line 2: idle: must be longer than zero"),
        ("[timeouts]\ndrain = '9999999y'", "line 2: drain: must be under 100 years"),
        ("[tenants.a]\nweight = nan", "line 2: weight: nan is not a number above 0"),
        ("[tenants.a]\nweight = 0", "line 2: weight: 0 is not a number above 0"),
        ("[tenants.a]\n\nclass = 'bacth'", "line 3: unknown class \"bacth\"; did you mean \"batch\"?"),
        ("[tenants.a]\nclass = 'standard'\nmax_class = 'batch'", "line 2: tenants.a: class is more urgent"),
        ("max_concurrency = 0", "line 1: max_concurrency: 0 is not a whole number above 0"),
        ("[limits]\nmax_body = 'big'", "line 2: max_body: \"big\" is not a size"),
        ("[limits]\nmax_held = '1MiB'", "line 2: limits.max_held must be at least"),
        ("[classes.batch]\nrefuse_late = true", "line 2: classes.batch: refuse_late needs a ttft"),
        ("[classes.batch]\nmin_share = 0.99", "the classes' min_share add up to 1.09"),
        ("[[rules]]\nmatch = { route = '/v1/chat' }", "line 2: route: unknown route"),
        ("[[rules]]\nmatch = { model = 'm' }", "line 1: this rule does nothing"),
        ("[[rules]]\ntenant_from = 'header:api-key'", "line 2: tenant_from: api-key holds a"),
        ("[[rules]]\ntenant_from = 'header:authorization'", "line 2: tenant_from: authorization holds a"),
        (
            "[[backends]]\nurl = 'a:1'\n[[backends]]\nurl = 'a:1/v1'",
            "line 3: the backend http://a:1 is given",
        ),
        ("[pools.a]\nmax_tokens = 5\n[pools.b]\nmax_tokens = 5", "line 4: pools.b has the same max_tokens"),
        ("[metrics]\noutput_length_buckets = [9, 3]", "line 2: output_length_buckets: give 1 to 8 rising"),
        ("[sharing]\ncache = 'determinstic'", "line 2: unknown value \"determinstic\"; did you mean"),
        ("[sharing.semantic]\nurl = 'a:1'\nthreshold = 95", "line 3: threshold: 95 is not a similarity"),
        ("[prices.m]\noutput = -1", "line 2: output: -1 is not a price"),
        ("name =\u{a0}'a'", "line 1: name: missing opening quote, expected `'`; found U+00A0"),
        ("listen = '8400'", "line 1: listen: \"8400\" is not an address"),
    ] {
        assert!(error(text).starts_with(expected), "{text:?} gave {:?}", error(text));
    }
}

#[test]
fn an_inverted_budget_says_which_timeout_to_change() {
    let total = error("[timeouts]\ntotal = '5s'\nqueue = '3s'\ninference = '2s'");
    assert!(total.starts_with("line 2") && total.contains("raise timeouts.total above 5s"), "{total}");
    let client = error("[timeouts]\ntotal = '9s'\nclient = '8s'");
    assert!(client.starts_with("line 3") && client.contains("bring timeouts.total below 8s"), "{client}");
    assert!(error("[timeouts]\nclient = '8s'\ninference = '9s'").contains("raise timeouts.client above 9s"));
}

#[test]
fn a_key_is_never_printed() {
    assert!(!format!("{:?}", parse("[tenants.a]\nkeys = ['sk-secret']")).contains("sk-secret"));
    for text in [
        "[tenants.a]\nkeys = 'sk-secret'",
        "[tenants.a]\nkeys = ['sk-secret",
        "[tenants.a]\nkey = 'sk-secret'",
    ] {
        assert!(!error(text).contains("sk-secret"), "{}", error(text));
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("config.toml");
    let windows = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    for bytes in [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), windows.clone().into_bytes()] {
        std::fs::write(&path, bytes).unwrap();
        assert_eq!(Config::load(Some(&path), &Overrides::default()).unwrap(), parse(EXAMPLE));
    }
    std::fs::write(&path, "\u{feff}one\r\n\r\n two \r\n").unwrap();
    assert_eq!(KeySource::File(path).read().unwrap(), ["one", "two"]);
}

#[test]
fn a_secret_in_the_wrong_place_is_not_quoted() {
    for text in [
        "tenants.acme = 'sesame'",
        "fleet = 'redis://:sesame@host'",
        "access = 'sesame'",
        "[tenants]\n'a b' = 'sesame'",
        "tls = { cert = 'c.pem', key = '-----BEGIN PRIVATE KEY-----sesame' }",
    ] {
        assert!(!error(text).contains("sesame"), "{text}");
    }
}
