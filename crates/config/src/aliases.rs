//! `[aliases]`: the names that clients ask for, and the models that serve them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use toml::Spanned;
use weir_types::Name;

use crate::Pattern;
use crate::error::Problems;
use crate::values::Valid;

/// The most specific comes first.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Aliases(Vec<(Pattern, Name)>);

pub type WrittenAliases = BTreeMap<Valid<Name>, Spanned<Valid<Name>>>;

impl Aliases {
    /// A wildcard never takes the name of a model that is served.
    pub fn model_for(&self, name: &str, is_served: impl FnOnce() -> bool) -> Option<&Name> {
        let (alias, model) = self.0.iter().find(|(alias, _)| alias.matches(name))?;
        (model != name && !(alias.has_wildcard() && is_served())).then_some(model)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Name)> {
        self.0.iter().map(|(alias, model)| (alias.as_str(), model))
    }
}

pub fn merge(written: WrittenAliases, problems: &mut Problems) -> Aliases {
    for (Valid(alias), model) in &written {
        let (at, model) = (Some(model.span().start), model.get_ref());
        if model.0.contains('*') {
            problems.add(at, format!("aliases.{alias:?}: give the name of one model, with no *"));
        } else if written.get(model).is_some_and(|next| next.get_ref() != model) {
            problems.add(
                at,
                format!("aliases.{alias:?}: {:?} is an alias too; give a model that is served", model.0),
            );
        }
    }
    let mut aliases: Vec<_> =
        written.into_iter().map(|(alias, model)| (Pattern::new(&alias.0), model.into_inner().0)).collect();
    aliases.sort_by_key(|(alias, _)| (alias.has_wildcard(), Reverse(alias.as_str().replace('*', "").len())));
    Aliases(aliases)
}

#[cfg(test)]
mod tests {
    use crate::{Config, Overrides};

    #[test]
    fn the_most_specific_alias_wins_and_only_an_exact_one_hides_a_served_model() {
        let text = "[aliases]\n'*' = 'any'\n'claude-*' = 'big'\n'claude-*haiku*' = 'small'\nold = 'big'";
        let aliases = Config::parse(text, &Overrides::default()).unwrap().aliases;
        for (name, is_served, expected) in [
            ("claude-sonnet-4-5", false, Some("big")),
            ("claude-3-5-haiku-latest", false, Some("small")),
            ("gpt-5-codex", false, Some("any")),
            ("any", false, None),
            ("embedder", true, None),
            ("old", true, Some("big")),
        ] {
            assert_eq!(aliases.model_for(name, || is_served).map(|it| it.as_str()), expected, "{name}");
        }
    }
}
