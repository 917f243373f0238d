//! The list at `/v1/models`, and Ollama's own.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use serde_json::{Value, json};
use weir_types::Name;

const MAX_MODELS: usize = 10_000;

#[derive(Debug, Clone, PartialEq)]
pub struct Model {
    pub id: Name,
    /// Other names that it answers to.
    pub aliases: Vec<Name>,
    /// The most prompt and output tokens that one request may hold.
    pub context_tokens: Option<u32>,
    /// Often names the engine: `vllm`, `sglang`, `llamacpp`.
    pub owned_by: Option<Name>,
    /// As the engine listed it.
    entry: Value,
}

#[derive(Debug, thiserror::Error)]
pub enum ModelListError {
    #[error("the model list is not JSON: {0}")]
    NotJson(#[from] serde_json::Error),
    #[error("the model list has no \"data\" array")]
    NoData,
}

impl Model {
    /// As `/v1/models/{id}` gives it.
    pub fn to_json(&self) -> Bytes {
        self.entry.to_string().into()
    }

    /// Its entry under another name.
    pub fn aliased(&self, alias: &str) -> Self {
        let mut entry = self.entry.clone();
        (entry["id"], entry["alias_of"]) = (json!(alias), json!(self.id.as_str()));
        Self { id: alias.into(), aliases: Vec::new(), entry, ..self.clone() }
    }
}

pub fn read_models(body: &[u8]) -> Result<Vec<Model>, ModelListError> {
    let list: Value = serde_json::from_slice(body)?;
    let entries = match list.get("data") {
        Some(Value::Array(entries)) => entries.as_slice(),
        // Ollama, before any model is pulled.
        Some(Value::Null) => &[],
        _ => return Err(ModelListError::NoData),
    };
    let context_of = |entry: &Value| {
        let limit = entry["max_model_len"].as_u64().or(entry["meta"]["n_ctx"].as_u64())?;
        u32::try_from(limit).ok().filter(|limit| *limit > 0)
    };
    // A LoRA adapter has no limit of its own, and takes its parent's.
    let limits: HashMap<_, _> =
        entries.iter().filter_map(|entry| entry["id"].as_str().zip(context_of(entry))).collect();
    let read = |entry: &Value| {
        let id = entry["id"].as_str()?;
        let aliases = entry["aliases"].as_array().into_iter().flatten().filter_map(Value::as_str);
        // SGLang lists an adapter by its name, and applies it when asked for `base:name`.
        let parent = entry["parent"].as_str().filter(|_| entry["owned_by"] == "sglang");
        let qualified = parent.map(|parent| format!("{parent}:{id}").into());
        Some(Model {
            id: id.into(),
            aliases: aliases.filter(|alias| *alias != id).map(Name::new).chain(qualified).collect(),
            context_tokens: context_of(entry).or_else(|| limits.get(entry["parent"].as_str()?).copied()),
            owned_by: entry["owned_by"].as_str().map(Name::new),
            entry: entry.clone(),
        })
    };
    Ok(entries.iter().filter_map(read).take(MAX_MODELS).collect())
}

/// One list for several backends. Where they share a model, the entry with the longest context stands.
pub fn merge_models<'a>(models: impl IntoIterator<Item = &'a Model>) -> Bytes {
    let mut merged: Vec<&Model> = Vec::new();
    let mut places = HashMap::new();
    for model in models {
        let place = *places.entry(&model.id).or_insert(merged.len());
        match merged.get_mut(place) {
            Some(kept) if kept.context_tokens < model.context_tokens => *kept = model,
            Some(_) => {}
            None => merged.push(model),
        }
    }
    let entries: Vec<_> = merged.iter().map(|model| &model.entry).collect();
    Bytes::from(json!({"object": "list", "data": entries}).to_string())
}

/// One list for several backends' `/api/tags` or `/api/ps`. `None` if none of them is such a list.
pub fn merge_ollama_models(bodies: &[Bytes]) -> Option<Bytes> {
    let read = |body: &Bytes| match serde_json::from_slice::<Value>(body).ok()?.get_mut("models")?.take() {
        Value::Array(models) => Some(models),
        _ => Some(Vec::new()),
    };
    let mut models = bodies.iter().filter_map(read).reduce(|all, more| [all, more].concat())?;
    let mut seen = HashSet::new();
    models.retain(|model| seen.insert((model["name"].to_string(), model["model"].to_string())));
    Some(json!({"models": models}).to_string().into())
}
