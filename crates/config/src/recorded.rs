//! The settings that shape latency and bills, as the ledger keeps them: dotted TOML keys and TOML values, with no secret.

use std::collections::BTreeMap;
use std::time::Duration;

use toml::Value;

use crate::{BudgetLimit, Cached, Config, ConfigError, Gates, Order, OverBudget, Overrides};

#[derive(Default)]
struct Recorded(BTreeMap<String, String>);

impl Config {
    /// A key that is absent is not set.
    pub fn recorded(&self) -> BTreeMap<String, String> {
        let mut all = Recorded::default();
        all.put("", "observe", self.observe);
        all.put("", "default_class", self.default_class.as_str());
        all.backends(self);
        all.classes(self);
        all.pools_and_tenants(self);
        all.billing(self);
        let timeouts = &self.timeouts;
        all.put_some("timeouts.", "client", timeouts.client.map(span));
        all.put_some("timeouts.", "total", timeouts.total.map(span));
        all.put_some("timeouts.", "queue", timeouts.queue.map(span));
        all.put_some("timeouts.", "inference", timeouts.inference.map(span));
        all.put("timeouts.", "idle", or_off(timeouts.idle.map(span)));
        all.put("retries.", "budget", or_off(self.retries.budget));
        all.put("retries.", "reserve", self.retries.reserve);
        let refuses = self.retries.over_budget == OverBudget::Refuse;
        all.put("retries.", "over_budget", if refuses { "refuse" } else { "last" });
        all.put_some("embeddings.", "batch_window", self.embeddings.batch_window.map(span));
        all.put("sharing.", "join", self.sharing.join);
        let cache = match self.sharing.cache {
            Cached::Off => "off",
            Cached::Idempotent => "idempotent",
            Cached::Deterministic => "deterministic",
        };
        all.put("sharing.", "cache", cache);
        all.0
    }

    /// The config that [`Self::recorded`] describes. It has no rules, and its backends are named but not reachable.
    pub fn from_recorded(settings: &BTreeMap<String, String>) -> Result<Self, ConfigError> {
        let line = |(key, value)| format!("{key} = {value}\n");
        let (backends, rest): (Vec<_>, Vec<_>) =
            settings.iter().partition(|(key, _)| key.starts_with("backends."));
        let mut text: String = rest.into_iter().map(line).collect();
        // They are recorded by name, and written as a list.
        let by_name: toml::Table =
            backends.into_iter().map(line).collect::<String>().parse().unwrap_or_default();
        let named = by_name.get("backends").and_then(Value::as_table).into_iter().flatten();
        // Ranks share a URL, as do the backends that DNS gives. A file may not, so the URLs go in afterwards.
        let mut urls = Vec::new();
        let list = named.filter_map(|(name, backend)| {
            let mut backend = backend.as_table()?.clone();
            backend.insert("name".into(), name.as_str().into());
            urls.push(backend.insert("url".into(), format!("http://backend-{}", urls.len()).into()));
            Some(Value::Table(backend))
        });
        text += &format!("backends = {}\n", Value::Array(list.collect()));
        let mut config = Self::parse(&text, &Overrides::default())?;
        for (backend, url) in config.backends.iter_mut().zip(urls) {
            backend.url = url.as_ref().and_then(Value::as_str).unwrap_or_default().into();
        }
        Ok(config)
    }
}

impl Recorded {
    fn put(&mut self, table: &str, key: &str, value: impl Into<Value>) {
        self.0.insert(format!("{table}{key}"), value.into().to_string());
    }

    fn put_some(&mut self, table: &str, key: &str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.put(table, key, value);
        }
    }

    fn backends(&mut self, config: &Config) {
        for backend in &config.backends {
            let table = table("backends", &backend.name);
            self.put(&table, "url", backend.url.as_str());
            self.put_some(&table, "max_concurrency", backend.max_concurrency);
            self.put_some(&table, "drain", backend.drain.then_some(true));
            self.put_some(&table, "observe", backend.observe);
            let Gates { enabled, prefill_tokens_per_second, speed_floor, slots, kv_tokens } = backend.gates;
            self.put_some(&table, "gates.enabled", (!enabled).then_some(false));
            self.put_some(&table, "gates.prefill_tokens_per_second", prefill_tokens_per_second);
            self.put_some(&table, "gates.speed_floor", speed_floor);
            self.put_some(&table, "gates.slots", slots);
            self.put_some(&table, "gates.kv_tokens", kv_tokens.map(u64::cast_signed));
        }
    }

    fn classes(&mut self, config: &Config) {
        for (name, class) in &config.classes {
            let table = table("classes", name);
            self.put(&table, "priority", class.priority);
            self.put(&table, "ttft", or_off(class.objective.ttft.map(span)));
            self.put(&table, "min_tokens_per_second", or_off(class.objective.min_tokens_per_second));
            self.put(&table, "refuse_late", class.refuse_late);
            self.put(&table, "queue_timeout", or_off(class.queue_timeout.map(span)));
            self.put(&table, "queue_limit", class.queue_limit);
            self.put_some(&table, "observe", class.observe);
            self.put(&table, "min_share", class.min_share);
            self.put(&table, "order", if class.order == Order::Shortest { "shortest" } else { "arrival" });
            if let Some(degrade) = &class.degrade {
                self.put_some(&table, "degrade.max_tokens", degrade.max_tokens);
                self.put_some(&table, "degrade.fallback_model", degrade.fallback_model.as_deref());
                self.put_some(&table, "degrade.wait", degrade.wait.map(span));
                self.put(&table, "degrade.hold", span(degrade.hold));
            }
        }
    }

    fn billing(&mut self, config: &Config) {
        self.put_some("", "time_zone", config.time_zone.iana_name().filter(|name| *name != "UTC"));
        for (alias, model) in config.aliases.iter() {
            self.put(table("aliases", alias).trim_end_matches('.'), "", model.as_str());
        }
        for (model, price) in &config.prices {
            let prices = [("prompt", price.prompt), ("cached", price.cached), ("output", price.output)];
            prices.into_iter().for_each(|(key, price)| self.put(&table("prices", model), key, price));
        }
        for (name, budget) in config.tenants.iter().filter_map(|(name, it)| Some((name, it.budget?))) {
            let table = table("tenants", name) + "budget.";
            match budget.limit {
                BudgetLimit::Tokens(tokens) => self.put(&table, "tokens", tokens.cast_signed()),
                BudgetLimit::Cost(cost) => self.put(&table, "cost", cost),
            }
            self.put(&table, "per", budget.per.as_str());
            self.put(&table, "when_spent", budget.when_spent.as_str());
        }
    }

    fn pools_and_tenants(&mut self, config: &Config) {
        for (name, pool) in &config.pools {
            let table = table("pools", name);
            self.put_some(&table, "max_tokens", pool.max_tokens);
            self.put_some(&table, "concurrency", pool.concurrency);
            self.put_some(&table, "queue_limit", pool.queue_limit);
            self.put_some(&table, "queue_timeout", pool.queue_timeout.map(span));
            self.put(&table, "lend", pool.lend);
            self.put_some(&table, "refuse_larger", pool.refuse_larger.then_some(true));
        }
        for (name, tenant) in &config.tenants {
            let table = table("tenants", name);
            self.put(&table, "weight", tenant.weight);
            self.put_some(&table, "class", tenant.class.as_deref());
            self.put_some(&table, "max_class", tenant.max_class.as_deref());
            self.put_some(&table, "tokens_per_minute", tenant.tokens_per_minute.map(u64::cast_signed));
            self.put_some(&table, "max_concurrency", tenant.max_concurrency);
            self.put_some(&table, "paused", tenant.paused.then_some(true));
            self.put_some(&table, "retry_budget", tenant.retry_budget.map(or_off));
        }
    }
}

/// The start of a dotted key, such as `tenants."a.b".`.
fn table(kind: &str, name: &str) -> String {
    if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
        format!("{kind}.{name}.")
    } else {
        format!("{kind}.{}.", Value::from(name))
    }
}

fn span(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

fn or_off(value: Option<impl Into<Value>>) -> Value {
    value.map_or_else(|| "off".into(), Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_back_the_same_and_holds_no_key() {
        let text = r#"
            max_concurrency = 9
            backends = [{ url = "http://10.0.0.1:8000", api_key = "upstream-secret", gates = { slots = 4 } }]
            classes.interactive = { ttft = "1500ms", degrade = { max_tokens = 64 } }
            classes."odd \"name\"" = { min_tokens_per_second = "off", order = "shortest" }
            pools.short = { max_tokens = 512, concurrency = 8 }
            tenants."a.b" = { keys = ["tenant-secret"], weight = 2, tokens_per_minute = 600, retry_budget = "off" }
            tenants.c.budget = { cost = 2.5, per = "week" }
            prices."m.1".prompt = 1
            aliases."claude-*" = "m.1"
            time_zone = "Asia/Shanghai"
            timeouts = { client = "8s", idle = "off" }
        "#;
        let config = Config::parse(text, &Overrides::default()).unwrap();
        let recorded = config.recorded();
        assert_eq!(recorded["classes.interactive.ttft"], "\"1s 500ms\"");
        assert!(!format!("{recorded:?}").contains("secret"));
        let back = Config::from_recorded(&recorded).unwrap();
        assert_eq!(back.recorded(), recorded);
        assert_eq!(
            (&back.classes, &back.pools, back.timeouts),
            (&config.classes, &config.pools, config.timeouts)
        );
    }
}
