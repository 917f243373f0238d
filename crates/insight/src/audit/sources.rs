//! Finds the queries in a dashboard or a rule file, however it is wrapped.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;

use super::report::Location;

#[derive(Debug, Clone, Default)]
pub struct Query {
    pub(super) place: Location,
    pub(super) text: String,
    /// What stands before and after the PromQL in a variable's query.
    pub(super) wrapper: [String; 2],
    pub(super) is_alert: bool,
    /// Its data source speaks another language, such as Loki's.
    pub(super) is_foreign: bool,
    /// The series that a recording rule makes.
    pub(super) record: Option<String>,
    /// The panel's unit, by Grafana's name for it.
    pub(super) unit: Option<String>,
    /// The dashboard's variables, with their current values.
    pub(super) variables: Rc<BTreeMap<String, String>>,
}

impl Query {
    /// `promql` in the place of this query's own, as it would stand in the file.
    pub(super) fn wrapped(&self, promql: &str) -> String {
        self.wrapper.join(promql)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("it is not valid JSON: {0}")]
    Json(serde_json::Error),
    #[error("it is not valid YAML: {0}")]
    Yaml(String),
    #[error("it holds no PromQL; expected a Grafana dashboard or Prometheus rules")]
    NoQueries,
}

pub fn read_queries(file: &str, text: &str) -> Result<Vec<Query>, SourceError> {
    let mut queries = Vec::new();
    let around = Query { place: Location { file: file.into(), panel: String::new() }, ..Query::default() };
    for document in documents(text)? {
        collect(&document, &around, &mut queries)?;
    }
    if queries.is_empty() { Err(SourceError::NoQueries) } else { Ok(queries) }
}

fn documents(text: &str) -> Result<Vec<Value>, SourceError> {
    let as_yaml = || serde_saphyr::from_str_multiple::<Value, Vec<_>>(text);
    if text.trim_start().starts_with(['{', '[']) {
        let as_json = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>();
        as_json.or_else(|error| as_yaml().map_err(|_| SourceError::Json(error)))
    } else {
        as_yaml().map_err(|error| SourceError::Yaml(error.without_snippet().to_string()))
    }
}

/// Goes by keys and not by schema, since Grafana has several, and operators and ConfigMaps wrap them all.
/// `around` is what the enclosing objects have said.
fn collect(value: &Value, around: &Query, queries: &mut Vec<Query>) -> Result<(), SourceError> {
    let object = match value {
        Value::Object(object) => object,
        Value::Array(items) => {
            return items.iter().try_for_each(|item| collect(item, around, queries));
        }
        _ => return Ok(()),
    };
    let here = describe(value, around);
    let own_query = value["expr"].as_str().map(|text| ["", text, ""]).or_else(|| variable_query(value));
    if let Some([before, text, after]) = own_query.filter(|[_, text, _]| !text.trim().is_empty()) {
        queries.push(Query { text: text.into(), wrapper: [before.into(), after.into()], ..here.clone() });
    }
    for (key, inner) in object {
        match inner {
            Value::String(text) if is_embedded_file(key, text) => {
                documents(text)?.iter().try_for_each(|document| collect(document, &here, queries))?;
            }
            _ => collect(inner, &here, queries)?,
        }
    }
    Ok(())
}

fn describe(object: &Value, around: &Query) -> Query {
    let mut here = around.clone();
    let text = |pointer: &str| object.pointer(pointer)?.as_str().filter(|text| !text.is_empty());
    let is_panel = object.get("targets").is_some();
    if let Some(name) = text("/alert").or(text("/record")).or(text("/title")) {
        here.place.panel = name.into();
    } else if is_panel {
        here.place.panel = object["id"].as_u64().map_or("untitled panel".into(), |id| format!("panel {id}"));
    } else if let Some(name) = text("/name").filter(|_| object["type"] == "query") {
        here.place.panel = format!("variable {name}");
    }
    // Prometheus names an alert, an old Grafana panel holds one, and a provisioned one has a condition.
    here.is_alert |=
        object.get("alert").is_some_and(|alert| !alert.is_null()) || text("/condition").is_some();
    here.is_foreign =
        source_type(object).map_or(around.is_foreign, |kind| !speaks_promql(&kind.to_lowercase()));
    here.record = text("/record").map(Into::into);
    if is_panel {
        here.unit = text("/fieldConfig/defaults/unit").or(text("/yaxes/0/format")).map(Into::into);
    }
    if let Some(variables) = object.pointer("/templating/list").and_then(Value::as_array) {
        let current = |variable: &Value| {
            let value = variable["current"]["value"].as_str().or(variable["current"]["value"][0].as_str());
            let constant = variable["query"].as_str().filter(|_| variable["type"] == "constant");
            Some((variable["name"].as_str()?.to_owned(), value.or(constant)?.to_owned()))
        };
        here.variables = Rc::new(variables.iter().filter_map(current).collect());
    }
    here
}

fn source_type(object: &Value) -> Option<&str> {
    let source = &object["datasource"];
    // An older dashboard has only the data source's name.
    let is_loki = source.as_str().is_some_and(|name| name.to_lowercase().contains("loki"));
    source["type"].as_str().or(is_loki.then_some("loki"))
}

fn speaks_promql(source_type: &str) -> bool {
    ["prometheus", "victoriametrics-metrics", "datasource", "$"]
        .iter()
        .any(|known| source_type.contains(known))
}

/// The PromQL inside `label_values(.., label)` or `query_result(..)`, between what surrounds it.
fn variable_query(object: &Value) -> Option<[&str; 3]> {
    let query = object["query"]
        .as_str()
        .or(object["query"]["query"].as_str())
        .filter(|_| object["type"] == "query")?;
    let (function, arguments) = query.split_at(query.find('(')? + 1);
    let end = match function.trim() {
        "query_result(" => arguments.rfind(')'),
        "label_values(" => arguments.rfind(','),
        _ => None,
    };
    let (inside, after) = arguments.split_at(end?);
    Some([function, inside, after])
}

/// As in a ConfigMap's `data`, or a GrafanaDashboard's `json`.
fn is_embedded_file(key: &str, text: &str) -> bool {
    ["json", ".yaml", ".yml", ".rules"].iter().any(|ending| key.ends_with(ending)) && text.contains("expr")
}
