use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, bail};
use weir_insight::audit::Exporter;
use weir_insight::probe::Probe;
use weir_wire::{
    Engine, METRICS_PATHS, Model, SETTINGS_PATHS, Scrape, read_models, read_saved_reply, read_settings,
};

use crate::fetch;
use crate::output::show;

#[derive(clap::Args)]
pub struct Args {
    /// The engine's URL, or a saved scrape
    #[arg(value_name = "URL|FILE")]
    engine: String,
    #[command(flatten)]
    key: EngineKey,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct EngineKey {
    /// The engine's API key; prefer the variable, which other users cannot see
    #[arg(long, env = "TOKENWEIR_ENGINE_API_KEY", hide_env_values = true, value_name = "KEY")]
    api_key: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let probe = match Remote::named(&args.engine, &args.key) {
        Some(remote) => remote.probe()?,
        None => Probe::of_metrics(args.engine.clone(), &saved_metrics(&args.engine)?)?,
    };
    show(&probe, args.json)?;
    Ok(ExitCode::SUCCESS)
}

/// The text of one scrape, from a URL or a file.
pub fn metrics(source: &str, key: &EngineKey) -> anyhow::Result<String> {
    let Some(remote) = Remote::named(source, key) else { return saved_metrics(source) };
    match remote.scrape()? {
        Scraped::Metrics { text, .. } => Ok(text),
        Scraped::Nothing { why } => bail!("no metrics: {why}"),
    }
}

fn saved_metrics(file: &str) -> anyhow::Result<String> {
    let text = weir_config::read_text(Path::new(file)).with_context(|| format!("cannot read {file}"))?;
    let text = match read_saved_reply(text.trim_start().as_bytes()) {
        Some(reply) if reply.status != 200 => bail!("{file} is a saved reply with status {}", reply.status),
        Some(reply) => String::from_utf8_lossy(&reply.body).into_owned(),
        None => text,
    };
    Exporter::detect(&Scrape::parse(&text)).with_context(|| format!("{file} is not an engine's metrics"))?;
    Ok(text)
}

enum Scraped {
    Metrics { url: String, text: String },
    Nothing { why: String },
}

struct Remote<'a> {
    given: &'a str,
    /// Without a query, `/v1` or a metrics path.
    base: &'a str,
    authorization: Option<String>,
}

impl<'a> Remote<'a> {
    /// `None` if `source` names a file.
    fn named(source: &'a str, key: &EngineKey) -> Option<Self> {
        let host = source.split('/').next()?;
        let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let path = source.split('?').next()?.trim_end_matches('/');
        let base = METRICS_PATHS.iter().rev().fold(path, |path, end| path.strip_suffix(end).unwrap_or(path));
        (source.contains("://") || (has_port && !Path::new(source).exists())).then(|| Self {
            given: source,
            base: base.strip_suffix("/v1").unwrap_or(base),
            authorization: key.api_key.as_ref().map(|key| format!("Bearer {key}")),
        })
    }

    fn probe(&self) -> anyhow::Result<Probe> {
        let scraped = self.scrape()?;
        let models = self.body_at("/v1/models").and_then(|body| read_models(&body).ok());
        let mut probe = match (scraped, &models) {
            (Scraped::Metrics { url, text }, _) => Probe::of_metrics(url, &text)?,
            (Scraped::Nothing { why }, Some(models)) => {
                let owner = |model: &Model| Engine::from_owner(model.owned_by.as_ref()?);
                Probe::without_metrics(self.base.into(), models.iter().find_map(owner), why)
            }
            (Scraped::Nothing { why }, None) => bail!("no metrics and no model list: {why}"),
        };
        probe.models = models.into_iter().flatten().map(|model| model.id).collect();
        for body in SETTINGS_PATHS.iter().filter_map(|path| self.body_at(path)) {
            probe.settings.extend(read_settings(&body));
        }
        Ok(probe)
    }

    /// Fails if nothing answers, or if the key is refused.
    fn scrape(&self) -> anyhow::Result<Scraped> {
        let mut urls = METRICS_PATHS.map(|path| format!("{}{path}", self.base)).to_vec();
        if !urls.iter().any(|url| url == self.given) {
            // With a query it is meant as typed, as for llama.cpp's router. Otherwise it is the last guess.
            urls.insert(if self.given.contains('?') { 0 } else { urls.len() }, self.given.into());
        }
        let mut first_failure = None;
        for url in urls {
            let (status, body) = self.get(&url)?;
            let text = String::from_utf8_lossy(&body).into_owned();
            let failure = match (status, Exporter::detect(&Scrape::parse(&text))) {
                (200, Ok(_)) => return Ok(Scraped::Metrics { url, text }),
                (200, Err(error)) => format!("{url} answered, but {error}"),
                (401 | 403, _) if first_failure.is_none() => {
                    bail!("{url} answered {status}; set TOKENWEIR_ENGINE_API_KEY to its key")
                }
                (404, _) if text.contains(r#""code":"unknown_path""#) => {
                    bail!("{} is a tokenweir gateway; give the URL of the engine behind it", self.base)
                }
                _ => format!("{url} answered {status}"),
            };
            first_failure.get_or_insert(failure);
        }
        Ok(Scraped::Nothing { why: first_failure.unwrap_or_default() })
    }

    fn body_at(&self, path: &str) -> Option<Vec<u8>> {
        let (status, body) = self.get(&format!("{}{path}", self.base)).ok()?;
        (status == 200).then_some(body)
    }

    fn get(&self, url: &str) -> anyhow::Result<(u16, Vec<u8>)> {
        let header = self.authorization.as_deref().map(|value| ("authorization", value));
        fetch::get(url, header.as_slice())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    const NO_KEY: EngineKey = EngineKey { api_key: None };

    /// Answers 200 at these paths, and `otherwise` at the rest.
    fn engine(pages: &'static [(&str, &str)], otherwise: u16) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let lines = BufReader::new(&socket).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let page = pages.iter().find(|(path, _)| head[0].split(' ').nth(1) == Some(path));
                let (status, body) = page.map_or((otherwise, ""), |(_, body)| (200, body));
                write!(socket, "HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len())
                    .unwrap();
            }
        });
        url
    }

    fn probe(url: &str) -> anyhow::Result<Probe> {
        Remote::named(url, &NO_KEY).unwrap().probe()
    }

    #[test]
    fn every_spelling_of_the_url_finds_trt_llms_metrics() {
        let url =
            engine(&[("/metrics", "[]"), ("/prometheus/metrics", "trtllm_num_requests_waiting 3")], 404);
        for ending in ["", "/", "/v1", "/v1/", "/metrics", "/prometheus/metrics"] {
            assert_eq!(probe(&format!("{url}{ending}")).unwrap().signals.waiting, Some(3));
        }
        assert!(probe(url.trim_start_matches("http://")).is_ok());
    }

    #[test]
    fn an_engine_without_metrics_is_told_its_flag() {
        let url = engine(&[("/v1/models", r#"{"data":[{"id":"m","owned_by":"sglang"}]}"#)], 404);
        let probe = probe(&url).unwrap();
        assert!(probe.to_string().contains("start SGLang with --enable-metrics"));
        assert!(serde_json::to_value(&probe).unwrap()["signals"].get("waiting").unwrap().is_null());
    }

    #[test]
    fn a_refused_key_and_another_kind_of_server_are_errors() {
        let refused = probe(&engine(&[("/v1/models", r#"{"data":[]}"#)], 401)).unwrap_err();
        assert!(refused.to_string().contains("TOKENWEIR_ENGINE_API_KEY"));
        assert!(probe(&engine(&[], 404)).unwrap_err().to_string().contains("/metrics answered 404"));
    }

    #[test]
    fn a_saved_reply_is_read_like_a_scrape() {
        let file = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../testdata/captures/vllm-0.32.0/metrics-overload-2.http"
        );
        let probe = Probe::of_metrics(file.into(), &metrics(file, &NO_KEY).unwrap()).unwrap();
        let json = serde_json::to_value(&probe).unwrap();
        assert_eq!((&json["engine"], &json["signals"]["waiting"]), (&"vllm".into(), &26.into()));
    }
}
