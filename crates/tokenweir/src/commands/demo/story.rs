//! The three acts, and what is said about them. Every figure is measured as the story runs.

use std::collections::HashSet;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::Context;
use jiff::Timestamp;
use weir_bench::{LoadReport, Sample};
use weir_insight::text::{Table, count, duration, or_missing, percent};
use weir_insight::why::why;
use weir_ledger::{ListQuery, Reader, Selection};
use weir_sim::Workload;
use weir_types::Record;

use super::stage::{Client, ENGINES, Stage};

const CHAT: Client = Client {
    tenant: "support",
    class: "interactive",
    tags: "app=helpdesk",
    workload: Workload::Chat,
    streamed: true,
    per_second: 3.0,
    requests: usize::MAX,
};
const FLOOD: Client = Client {
    tenant: "etl",
    class: "batch",
    tags: "app=indexer",
    workload: Workload::Batch,
    streamed: false,
    per_second: 60.0,
    requests: 150,
};

const TICK: Duration = Duration::from_secs(3);
const CALM_TICKS: u32 = 4;
/// The story moves on even if the flood has not drained, as on a machine that is far too busy.
const MAX_FLOOD_TICKS: u32 = 40;
const ACTS: [&str; 3] = ["healthy", "flood", "recovery"];

struct Narrator {
    start: Instant,
    /// The requests of this run that have ended.
    records: Vec<Record>,
}

/// Plays the story, and returns the id of a request that waited.
pub fn tell(stage: &mut Stage) -> anyhow::Result<String> {
    let out = &mut io::stdout();
    stage.wait_until_ready()?;
    writeln!(
        out,
        "The real gateway, untuned, is at {}, in front of {ENGINES} simulated A100 engines.",
        stage.gateway_url
    )?;
    writeln!(
        out,
        "This takes about a minute. The engines are simulated, and every figure is measured as it runs."
    )?;
    writeln!(out, "\nWatch it on the dashboard: {}/", stage.admin_url)?;

    let mut narrator = Narrator { start: Instant::now(), records: Vec::new() };
    let mut starts = vec![Timestamp::now()];
    let ungated_chats = stage.send(CHAT)?;
    narrator.act(&format!(
        "1. Healthy. The tenant {} sends {} chats a second, in the class {}:\n   \
         a first token within 2 s, and then 10 tokens a second.",
        CHAT.tenant, CHAT.per_second, CHAT.class
    ))?;
    (0..CALM_TICKS).try_for_each(|_| narrator.tick(stage))?;

    starts.push(Timestamp::now());
    stage.send(FLOOD)?;
    narrator.act(&format!(
        "2. A flood. The tenant {} sends {} long documents at once, in the class {}.\n   \
         They wait in the gateway, where a chat can pass them, and not in the engines, where it cannot.",
        FLOOD.tenant, FLOOD.requests, FLOOD.class
    ))?;
    for _ in 0..MAX_FLOOD_TICKS {
        narrator.tick(stage)?;
        if narrator.of(FLOOD).count() >= FLOOD.requests {
            break;
        }
    }

    starts.push(Timestamp::now());
    narrator.act("3. Recovery. Only the chats go on.")?;
    (0..CALM_TICKS).try_for_each(|_| narrator.tick(stage))?;

    narrator.compare(&starts, &ungated_chats.try_iter().collect::<Vec<_>>())?;
    narrator.explain(stage)
}

impl Narrator {
    fn of(&self, client: Client) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(move |record| record.tenant == client.tenant)
    }

    fn act(&self, text: &str) -> io::Result<()> {
        writeln!(io::stdout(), "\n{text}\n")?;
        row([
            "time",
            "queued",
            "in engines",
            "chats ended",
            "in objective",
            "slowest start",
            "documents done",
        ])
    }

    /// Waits, and then says what has changed.
    fn tick(&mut self, stage: &Stage) -> anyhow::Result<()> {
        stage.pause(TICK)?;
        let status = stage.status()?;
        let selection = Selection { from: Some(stage.opened_at), ..Selection::default() };
        let query = ListQuery { limit: Some(u32::MAX), selection, ..ListQuery::default() };
        let listed = Reader::open(&stage.data_dir)?.list(&query, Timestamp::now())?;
        let known: HashSet<_> = self.records.iter().map(|record| record.uid.clone()).collect();
        let earlier_chats = self.of(CHAT).count();
        self.records.extend(listed.into_iter().filter(|record| !known.contains(&record.uid)));
        let chats: Vec<&Record> = self.of(CHAT).skip(earlier_chats).collect();
        let (share, slowest_ms) = judge(&chats);
        Ok(row([
            &format!("{} s", self.start.elapsed().as_secs()),
            &count(status.queued),
            &count(status.in_flight),
            &chats.len().to_string(),
            &or_missing(share, percent),
            &or_missing(slowest_ms, duration),
            &self.of(FLOOD).filter(|record| record.is_whole()).count().to_string(),
        ])?)
    }

    fn compare(&self, starts: &[Timestamp], ungated: &[Sample]) -> io::Result<()> {
        let mut table = Table::new("<>>>>");
        table.row(["chats sent during", "in objective", "slowest start", "in objective", "slowest start"]);
        table.row(["", "(tokenweir)", "(tokenweir)", "(no gateway)", "(no gateway)"]);
        for (act, name) in ACTS.into_iter().enumerate() {
            let is_in_act = |at: Timestamp| starts.partition_point(|start| *start <= at) == act + 1;
            let chats: Vec<&Record> = self.of(CHAT).filter(|record| is_in_act(record.arrived_at)).collect();
            let (share, slowest_ms) = judge(&chats);
            let sent_at = |sample: &Sample| starts[0] + Duration::from_micros(sample.planned.micros());
            let samples: Vec<Sample> =
                ungated.iter().filter(|sample| is_in_act(sent_at(sample))).cloned().collect();
            let control = LoadReport::new(&samples, Duration::ZERO);
            table.row([
                name,
                &or_missing(share, percent),
                &or_missing(slowest_ms, duration),
                &or_missing(control.requests_within_objective, percent),
                &or_missing(control.ttft_ms, |ttft_ms| duration(ttft_ms.max)),
            ]);
        }
        writeln!(
            io::stdout(),
            "\nThe same requests also went, in turn, straight to {ENGINES} more such engines:\n\n{table}"
        )
    }

    fn explain(&self, stage: &Stage) -> anyhow::Result<String> {
        let wait_ms = |record: &Record| record.phases.queue_ms + record.phases.engine_wait_ms;
        let waited =
            self.of(CHAT).max_by(|a, b| wait_ms(a).total_cmp(&wait_ms(b))).context("no chat was recorded")?;
        let why = why(&Reader::open(&stage.data_dir)?, &waited.id, Timestamp::now())?
            .context("its record is gone")?;
        writeln!(
            io::stdout(),
            "Every request has a record. This is `why` for the chat that waited longest:\n\n{why}"
        )?;
        Ok(waited.id.to_string())
    }
}

/// The share within objective, and the longest time to a first token.
fn judge(chats: &[&Record]) -> (Option<f64>, Option<f64>) {
    let good = chats.iter().filter(|record| record.within_objective == Some(true)).count();
    let share = (!chats.is_empty()).then(|| good as f64 / chats.len() as f64);
    (share, chats.iter().filter_map(|record| record.ttft_ms).reduce(f64::max))
}

/// Rows come one at a time, so their widths are fixed.
fn row([time, queued, in_flight, chats, share, slowest, documents]: [&str; 7]) -> io::Result<()> {
    writeln!(
        io::stdout(),
        "{time:>7}{queued:>8}{in_flight:>12}{chats:>13}{share:>14}{slowest:>15}{documents:>16}"
    )
}
