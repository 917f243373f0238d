use std::process::ExitCode;

use http::Method;
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use weir_config::{Period, WhenSpent};
use weir_insight::text::{Table, count, printable};

use crate::admin_api::{self, Target};
use crate::output::{print, print_json};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a key and print it. It cannot be shown again
    Add(KeyArgs),
    /// Show the keys, without their secrets
    List(Filter),
    /// Change a key's expiry, models or budget
    Set(KeyArgs),
    /// End a key at once, on every gateway
    Revoke(Named),
}

#[derive(clap::Args)]
struct Named {
    /// The team that it belongs to, which need not be in the config
    #[arg(long, value_name = "NAME")]
    tenant: String,
    /// The person or service that uses it
    #[arg(long, value_name = "NAME")]
    name: String,
}

#[derive(clap::Args, serde::Serialize)]
struct Filter {
    /// Only this tenant's
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Only those of this name
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// With those that are revoked
    #[arg(long)]
    all: bool,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("budget"))]
struct KeyArgs {
    #[command(flatten)]
    named: Named,
    /// After a span such as 90d, at a time such as 2027-01-01T00:00:00Z, or never
    #[arg(long, value_name = "WHEN")]
    expires: Option<String>,
    /// The only models that it may use; * stands for any text
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    models: Option<Vec<String>>,
    /// Its own budget, in prompt and output tokens
    #[arg(long, value_name = "N", group = "budget")]
    budget_tokens: Option<u64>,
    /// Its own budget, at the config's prices
    #[arg(long, value_name = "AMOUNT", group = "budget")]
    budget_cost: Option<f64>,
    /// Remove its budget
    #[arg(long, group = "budget")]
    no_budget: bool,
    /// The budget's period: day, week or month [default: month]
    #[arg(long, value_name = "PERIOD", requires = "budget")]
    per: Option<Period>,
    /// Past the budget: refuse, or batch to go on in that class [default: refuse]
    #[arg(long, value_name = "WORD", requires = "budget")]
    when_spent: Option<WhenSpent>,
}

impl Named {
    fn route(&self) -> String {
        let [tenant, name] =
            [&self.tenant, &self.name].map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC));
        format!("keys/{tenant}/{name}")
    }
}

impl KeyArgs {
    fn to_json(&self) -> Value {
        let mut terms = json!({});
        match self.expires.as_deref() {
            Some("never") => terms["expires_at"] = Value::Null,
            Some(time) if time.parse::<Timestamp>().is_ok() => terms["expires_at"] = json!(time),
            Some(span) => terms["expires_in"] = json!(span),
            None => {}
        }
        if let Some(models) = &self.models {
            terms["models"] = json!(Vec::from_iter(models.iter().map(|model| model.trim())));
        }
        if self.no_budget {
            terms["budget"] = Value::Null;
        } else if self.budget_tokens.is_some() || self.budget_cost.is_some() {
            terms["budget"] = json!({"tokens": self.budget_tokens, "cost": self.budget_cost, "per": self.per, "when_spent": self.when_spent});
        }
        terms
    }
}

pub fn run(Args { action, target }: Args) -> anyhow::Result<ExitCode> {
    let admin = &target.admin;
    let answer: Value = match &action {
        Action::Add(terms) => {
            let mut key = terms.to_json();
            (key["tenant"], key["name"]) = (json!(terms.named.tenant), json!(terms.named.name));
            admin_api::post(admin, "keys", &key)?
        }
        Action::List(filter) => admin_api::get(admin, "keys", filter)?,
        Action::Set(terms) => admin_api::send(Method::PATCH, admin, &terms.named.route(), &terms.to_json())?,
        Action::Revoke(named) => admin_api::send(Method::DELETE, admin, &named.route(), &json!({}))?,
    };
    if answer["is_first"] == true {
        eprintln!("This is the gateway's first key. From now on, every caller needs one.");
    }
    if let Some(warning) = answer["warning"].as_str() {
        eprintln!("warning: {}", printable(warning));
    }
    match action {
        _ if target.json => print_json(&answer)?,
        Action::Add(_) => {
            // Only the key goes to standard output, so that a script can take it.
            print(format!("{}\n", text(&answer["key"])))?;
            eprintln!(
                "It is shown only this once. Its holder can see their usage at {}/weir/",
                text(&answer["url"])
            );
        }
        Action::List(_) => print(table(answer["keys"].as_array().map_or(&[], Vec::as_slice)))?,
        Action::Set(_) | Action::Revoke(_) => print(table(&[answer]))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn table(keys: &[Value]) -> String {
    if keys.is_empty() {
        return "There are no such keys. `tokenweir keys add` makes one.\n".into();
    }
    let mut table = Table::new("<");
    table.row(["tenant", "name", "state", "made", "expires", "models", "budget", "tenant's budget"]);
    for key in keys {
        let minute = |at: &Value| text(at).parse().map(|at: Timestamp| at.strftime("%F %R UTC").to_string());
        let models: Vec<_> = key["models"].as_array().into_iter().flatten().map(text).collect();
        table.row(
            [&key["tenant"], &key["name"], &key["state"]].map(|it| text(it).to_owned()).into_iter().chain([
                minute(&key["created_at"]).unwrap_or_default(),
                minute(&key["expires_at"]).unwrap_or("never".into()),
                if models.is_empty() { "all".into() } else { models.join(", ") },
                budget_use(&key["budget"]),
                budget_use(&key["tenant_budget"]),
            ]),
        );
    }
    table.to_string()
}

fn budget_use(budget: &Value) -> String {
    let per = text(&budget["per"]);
    match (budget["spent"].as_f64(), budget["tokens"].as_u64(), budget["cost"].as_f64()) {
        (Some(spent), Some(limit), _) => {
            format!("{} of {} tokens this {per}", count(spent as u64), count(limit))
        }
        (Some(spent), _, Some(limit)) => format!("{spent:.2} of {limit:.2} this {per}"),
        _ => "none".into(),
    }
}
