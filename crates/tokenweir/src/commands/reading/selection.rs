//! The flags that choose a range of time and filter requests.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use weir_ledger::{Dimension, Selection};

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
    #[arg(long, value_name = "TIME", value_parser = time)]
    to: Option<Timestamp>,
    /// Only those with this value of any dimension, such as outcome=timeout,refused; repeatable
    #[arg(long = "where", visible_alias = "filter", value_name = "DIMENSION=VALUE", value_parser = filter)]
    filters: Vec<(Dimension, String)>,
    /// Short for --where tag:NAME=VALUE; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = |text: &str| filter(&format!("tag:{text}")))]
    tag: Vec<(Dimension, String)>,
    /// Short for --where tenant=NAME
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Short for --where user=NAME
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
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
            (Dimension::User, self.user),
            (Dimension::Class, self.class),
            (Dimension::Model, self.model),
            (Dimension::Backend, self.backend),
            (Dimension::Outcome, self.outcome),
        ];
        let short = short.into_iter().filter_map(|(dimension, value)| Some((dimension, value?)));
        let mut selection =
            Selection { since: self.since, from: self.from, to: self.to, ..Selection::default() };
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

pub fn time(text: &str) -> Result<Timestamp, &'static str> {
    time_as_of(text, Timestamp::now()).ok_or(
        "give a time such as 2026-03-01T14:00:00Z, \"2026-03-01 14:00\" or 14:00, or a span ago such as 2h",
    )
}

fn time_as_of(text: &str, now: Timestamp) -> Option<Timestamp> {
    let text = text.trim().trim_end_matches(" UTC");
    let in_utc = |civil: DateTime| TimeZone::UTC.to_timestamp(civil).ok();
    if let Ok(span) = humantime::parse_duration(text) {
        return now.checked_sub(span).ok();
    }
    // A bare number could be a year, an hour or seconds since 1970.
    if !text.contains([':', '-']) {
        return None;
    }
    text.parse().ok().or_else(|| in_utc(text.parse().ok()?)).or_else(|| {
        let clock = text.parse().ok().filter(|_| !text.contains(['+', '-']))?;
        let today = in_utc(TimeZone::UTC.to_datetime(now).date().to_datetime(clock))?;
        if today > now { today.checked_sub(jiff::SignedDuration::from_hours(24)).ok() } else { Some(today) }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_as_people_write_it() {
        let now = "2026-03-01T08:00:00Z".parse().unwrap();
        let read = |text| time_as_of(text, now).map(|time| time.to_string());
        for text in
            ["2026-03-01T14:00:00+08:00", "2026-03-01 06:00", "2026-03-01 06:00:00 UTC", "06:00", "2h"]
        {
            assert_eq!(read(text).as_deref(), Some("2026-03-01T06:00:00Z"), "{text}");
        }
        assert_eq!(read("23:30").as_deref(), Some("2026-02-28T23:30:00Z"));
        assert_eq!(read("2026-02-01").as_deref(), Some("2026-02-01T00:00:00Z"));
        assert_eq!(["2026", "14:00+08:00", "soon", "999999y"].map(read), [const { None }; 4]);
    }
}
