//! Which model a request gets: the one behind its alias, if its key may use that.

use bytes::Bytes;
use weir_accounts::Key;
use weir_config::Config;
use weir_types::{Name, Reason};
use weir_wire::RequestFields;

use super::catalog::{Catalog, may_use};
use crate::failure::Failure;

const MAX_NAMES_TOLD: usize = 50;

/// Afterwards the body and its fields name the model behind any alias.
pub fn resolve_alias(catalog: &Catalog, fields: &mut RequestFields, body: Bytes, config: &Config) -> Bytes {
    let asked = fields.model.clone();
    let model = asked.as_ref().and_then(|asked| config.aliases.model_for(asked, || catalog.serves(asked)));
    let Some(edited) = model.and_then(|model| fields.edit(&body, &[("model", Some(model))])) else {
        return body;
    };
    fields.alias = asked;
    edited
}

/// With no model named, an engine would choose one.
pub fn check_allowed(
    catalog: &Catalog,
    model: Option<&Name>,
    key: Option<&Key>,
    config: &Config,
) -> Result<(), Failure> {
    if may_use(key, model.map_or("", Name::as_str), config) {
        return Ok(());
    }
    let cause = model
        .map_or("this key must name a model".into(), |it| format!("this key may not use the model {it:?}"));
    Err(Failure::saying(Reason::ModelNotAllowed, with_names(cause, catalog, key, config)))
}

pub fn unknown_model(
    catalog: &Catalog,
    model: &str,
    alias: Option<&Name>,
    key: Option<&Key>,
    config: &Config,
) -> Failure {
    let cause = match alias {
        Some(alias) => format!("{alias:?} is an alias of the model {model:?}, which no backend serves"),
        None => format!("the model {model:?} does not exist"),
    };
    Failure::saying(Reason::UnknownModel, with_names(cause, catalog, key, config))
}

fn with_names(cause: String, catalog: &Catalog, key: Option<&Key>, config: &Config) -> String {
    let names = catalog.names(key, config);
    match names.split_at(names.len().min(MAX_NAMES_TOLD)) {
        ([], _) => format!("{cause}; /v1/models lists the ones that are served"),
        (told, []) => format!("{cause}; these names work: {}", told.join(", ")),
        (told, _) => format!("{cause}; these names work: {}, and more in /v1/models", told.join(", ")),
    }
}
