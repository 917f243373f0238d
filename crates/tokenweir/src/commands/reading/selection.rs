//! The flags that choose a range of time and filter requests.

use jiff::Timestamp;
use weir_ledger::{Dimension, Selection};

use super::times::{End, end, time};
use crate::usage::WrongUsage;

#[derive(clap::Args)]
#[command(next_help_heading = "Which requests (by default, all)")]
pub struct SelectionArgs {
    /// Those that arrived in the last SPAN, such as 15m, 2h or 7d
    #[arg(long, value_name = "SPAN", value_parser = span, conflicts_with = "from")]
    since: Option<String>,
    /// From a time: 2026-03-01T14:00:00+08:00; in UTC, "2026-03-01 06:00" or 06:00; or a span ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = time)]
    from: Option<Timestamp>,
    /// Up to a time, which is not included
    #[arg(long, value_name = "TIME", value_parser = end)]
    to: Option<End>,
    /// Only those with this value of any dimension, such as outcome=timeout,refused; repeatable
    #[arg(long = "where", visible_alias = "filter", value_name = "DIMENSION=VALUE", value_parser = filter)]
    filters: Vec<(Dimension, String)>,
    /// Short for --where tag:NAME=VALUE; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = |text: &str| filter(&format!("tag:{text}")))]
    tag: Vec<(Dimension, String)>,
    /// Short for --where tenant=NAME
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Short for --where key=NAME
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
    /// Short for --where user=NAME
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Short for --where session=ID
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Short for --where class=NAME
    #[arg(long, value_name = "NAME")]
    class: Option<String>,
    /// Short for --where model=NAME
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Short for --where backend=NAME
    #[arg(long, value_name = "NAME")]
    backend: Option<String>,
    /// Short for --where outcome=WORDS
    #[arg(long, value_name = "WORDS")]
    outcome: Option<String>,
}

impl SelectionArgs {
    pub fn selection(self) -> Result<Selection, WrongUsage> {
        let short = [
            (Dimension::Tenant, self.tenant),
            (Dimension::Key, self.key),
            (Dimension::User, self.user),
            (Dimension::Session, self.session),
            (Dimension::Class, self.class),
            (Dimension::Model, self.model),
            (Dimension::Backend, self.backend),
            (Dimension::Outcome, self.outcome),
        ];
        let short = short.into_iter().filter_map(|(dimension, value)| Some((dimension, value?)));
        let to = self.to.map(|end| end.after(self.from));
        let mut selection = Selection { since: self.since, from: self.from, to, ..Selection::default() };
        for (dimension, value) in self.filters.into_iter().chain(self.tag).chain(short) {
            if selection.filters.insert(dimension.clone(), value).is_some() {
                return Err(WrongUsage::new(format!("{dimension} is filtered twice")));
            }
        }
        selection.check(Timestamp::now()).map_err(WrongUsage::new)?;
        Ok(selection)
    }
}

pub fn span(text: &str) -> Result<String, &'static str> {
    humantime::parse_duration(text)
        .map(|_| text.to_owned())
        .map_err(|_| "give a span such as 30s, 15m, 2h or 7d")
}

fn filter(text: &str) -> Result<(Dimension, String), String> {
    let (dimension, value) = text.split_once('=').ok_or("give a name, an equals sign and a value")?;
    Ok((dimension.parse()?, value.to_owned()))
}
