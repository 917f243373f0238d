use std::process::ExitCode;

use jiff::Timestamp;
use weir_config::{Config, Overrides};
use weir_insight::statement::{Column, StatementQuery, statement};

use super::reading::{Format, Source};
use crate::output::{print, show};

#[derive(clap::Args)]
pub struct Args {
    /// Such as 2026-12 [default: this month]
    #[arg(long, value_name = "MONTH")]
    month: Option<String>,
    /// Any of: tenant, key, model
    #[arg(long, value_name = "COLUMN,...", value_delimiter = ',', default_value = "tenant")]
    by: Vec<Column>,
    /// Only this tenant
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Only keys of this name
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
    /// Where the month begins, such as Asia/Shanghai [default: the gateway's time_zone]
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    source: Source,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args
        .source
        .config
        .as_deref()
        .map(|path| Config::load(Some(path), &Overrides::default()))
        .transpose()?;
    let time_zone = args.time_zone.or_else(|| config?.time_zone.iana_name().map(Into::into));
    let by = Some(args.by.iter().map(|column| column.as_str()).collect::<Vec<_>>().join(","));
    let query = StatementQuery { month: args.month, by, tenant: args.tenant, key: args.key, time_zone };
    let statement =
        args.source.ask("usage", &query, |reader| Ok(statement(&reader, &query, Timestamp::now())?))?;
    if args.format.csv {
        if statement.lines.is_empty() {
            eprintln!("No usage is recorded for {}. --month chooses another month.", statement.month);
        }
        print(statement.to_csv()?)?
    } else {
        show(&statement, args.format.json)?
    }
    Ok(ExitCode::SUCCESS)
}
