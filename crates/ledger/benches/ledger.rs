//! What the ledger costs: `cargo bench -p weir-ledger [-- ROWS [DIR]]`. A DIR is kept, to try commands on.

use std::error::Error;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use smol_str::format_smolstr;
use weir_ledger::{Dimension, Grouping, Ledger, ListQuery, Options, Order, Reader, Selection};
use weir_types::{Blame, HeldBy, Outcome, Phases, Reason, Record, Route, Source};

type Fallible<T> = Result<T, Box<dyn Error>>;

const FLOOD_PER_SECOND: u32 = 30_000;
const FLOOD_SECONDS: u32 = 10;
const FILL_PER_SECOND: u32 = 100;
const THIS_THREAD: &str = "/proc/thread-self";

fn main() -> Fallible<()> {
    let mut args = std::env::args().skip(1).filter(|arg| arg != "--bench");
    let rows = args.next().map_or(Ok(1_000_000), |rows| rows.parse())?;
    let scratch = tempfile::tempdir()?;
    let dir = args.next().map_or(scratch.path().join("filled"), PathBuf::from);
    flood(&scratch.path().join("uniform"), 1)?;
    flood(&scratch.path().join("varied"), 20)?;
    if Reader::open(&dir).is_err() {
        fill(&dir, rows)?;
    }
    read(&dir)
}

/// Skewed over `tenants` tenants and 4 backends, with lengths and times that span two orders of magnitude.
fn request(random: &mut fastrand::Rng, arrived_at: Timestamp, tenants: u32) -> Record {
    let mut spread = |least: f64| (least * (random.f64() * 4.6).exp() * 8.0).round() / 8.0;
    let (prompt, output, queue_ms) = (spread(50.0), spread(15.0), spread(5.0));
    let phases = Phases {
        receive_ms: 0.25,
        queue_ms,
        engine_wait_ms: spread(1.0),
        prefill_ms: spread(5.0),
        decode_ms: output * 20.0,
        ..Phases::default()
    };
    let tenant = (random.f64().powi(3) * f64::from(tenants)) as u32;
    let left = random.u8(..50) == 0;
    Record {
        tenant: format_smolstr!("tenant-{tenant}"),
        user: Some(format_smolstr!("user-{}", random.u16(..1000))),
        streamed: true,
        gateway: "gateway-1".into(),
        model: Some("llama-3.1-8b".into()),
        backend: Some(format_smolstr!("10.0.0.{}:8000", random.u32(..tenants.min(4)))),
        outcome: Some(if left { Outcome::ClientGone } else { Outcome::Complete }),
        reason: left.then_some(Reason::LeftMidAnswer),
        finish_reason: Some("stop".into()),
        status: Some(200),
        within_objective: Some(!left),
        prompt_tokens: Some(prompt as u32),
        output_tokens: output as u32,
        tokens_source: Source::Reported,
        total_ms: phases.total_ms(),
        ttft_ms: Some(phases.total_ms() - phases.decode_ms),
        tpot_ms: Some(15.0 + random.f64() * 10.0),
        max_gap_ms: Some(40.0),
        held_by: (queue_ms > 200.0).then_some(HeldBy::KvCache),
        blame: Vec::from_iter((queue_ms > 200.0).then(|| Blame {
            tenant: "tenant-0".into(),
            share: 0.8,
            requests: 14,
            mean_prompt_tokens: 9000,
        })),
        phases,
        ..Record::new(format_smolstr!("{:020x}", random.u64(..)), arrived_at, Route::Chat)
    }
}

/// From Linux's scheduler, so that a busy machine does not count as our cost.
fn cpu_time(task: impl AsRef<Path>) -> Fallible<Duration> {
    let counters = std::fs::read_to_string(task.as_ref().join("schedstat"))?;
    Ok(Duration::from_nanos(counters.split(' ').next().unwrap_or_default().parse()?))
}

fn thread_cpu(name: &str) -> Fallible<Duration> {
    for task in std::fs::read_dir("/proc/self/task")? {
        let task = task?.path();
        if std::fs::read_to_string(task.join("comm"))?.trim() == name {
            return cpu_time(task);
        }
    }
    Err(format!("there is no thread called {name}").into())
}

fn flood(dir: &Path, tenants: u32) -> Fallible<()> {
    let (ledger, mut random) = (Ledger::open(Options::new(dir)), fastrand::Rng::with_seed(1));
    let (started, mut batches) = (Instant::now(), Vec::new());
    for tick in 1..=FLOOD_SECONDS * 300 {
        let records: Vec<_> =
            (0..FLOOD_PER_SECOND / 300).map(|_| request(&mut random, Timestamp::now(), tenants)).collect();
        let submitting = Instant::now();
        records.into_iter().for_each(|record| ledger.submit(record));
        batches.push(submitting.elapsed() / (FLOOD_PER_SECOND / 300));
        std::thread::sleep((Duration::from_secs(tick.into()) / 300).saturating_sub(started.elapsed()));
    }
    batches.sort();
    let (submit, writer) =
        (batches[batches.len() / 2], thread_cpu("ledger")? / (FLOOD_PER_SECOND * FLOOD_SECONDS));
    let health = ledger.health();
    writeln!(
        stdout(),
        "{FLOOD_PER_SECOND}/s, {tenants} tenants: submit {submit:.2?} (median), writer thread {writer:.2?} a record; {} rows, {} dropped",
        health.written,
        health.dropped
    )?;
    Ok(())
}

fn fill(dir: &Path, rows: u32) -> Fallible<()> {
    let ledger = Ledger::open(Options {
        rows_per_second: u32::MAX,
        notable_rows_per_second: u32::MAX,
        ..Options::new(dir)
    });
    let (now, mut random) = (Timestamp::now(), fastrand::Rng::with_seed(2));
    for n in 0..rows {
        ledger.submit(request(
            &mut random,
            now - Duration::from_secs((rows - n).into()) / FILL_PER_SECOND,
            20,
        ));
        while n % 1000 == 0 && ledger.health().backlog > 8000 {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
    ledger.close();
    // Filling outruns the folding of rollups, which a restart finishes.
    let connection = rusqlite::Connection::open(dir.join("ledger.db"))?;
    while connection.prepare("SELECT 1 FROM fresh_rollups")?.exists([])? {
        Ledger::open(Options::new(dir)).close();
    }
    let sql = "SELECT sum(pgsize) FILTER (WHERE name LIKE 'requests%'), sum(pgsize) FROM dbstat";
    let (of_rows, all): (f64, f64) = connection.query_row(sql, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
    let (row, rollups) = (of_rows / f64::from(rows), (all - of_rows) / f64::from(rows));
    Ok(writeln!(stdout(), "{rows} rows: {row:.0} bytes each with indexes, and {rollups:.0} more in rollups")?)
}

fn read(dir: &Path) -> Fallible<()> {
    let now = Timestamp::now();
    let since = |span: &str| Selection { since: Some(span.into()), ..Selection::default() };
    for (name, selection, by) in [
        ("everything", Selection::default(), vec![]),
        ("by time", Selection::default(), vec![Dimension::Time]),
        ("by tenant", Selection::default(), vec![Dimension::Tenant]),
        (
            "one tenant by time",
            Selection::default().with(Dimension::Tenant, "tenant-0"),
            vec![Dimension::Time],
        ),
        ("the last hour by time and tenant", since("1h"), vec![Dimension::Time, Dimension::Tenant]),
        ("the last 16 minutes", since("16m"), vec![]),
        ("one user", Selection::default().with(Dimension::User, "user-7"), vec![]),
        ("by user", Selection::default(), vec![Dimension::User]),
    ] {
        let groupings = [vec![Dimension::OutputLength], vec![Dimension::PromptLength], by]
            .map(|by| Grouping { by, limit: 100 });
        let started = cpu_time(THIS_THREAD)?;
        let summary = Reader::open(dir)?.summarize(&selection, &groupings, None, now)?;
        writeln!(
            stdout(),
            "report, {name}: {:.0?} of CPU ({:?}, {} requests)",
            cpu_time(THIS_THREAD)? - started,
            summary.basis.kind,
            summary.total.requests
        )?;
    }
    let started = cpu_time(THIS_THREAD)?;
    Reader::open(dir)?.list(&ListQuery { order: Order::Slowest, ..ListQuery::default() }, now)?;
    Ok(writeln!(stdout(), "the slowest 100: {:.0?} of CPU", cpu_time(THIS_THREAD)? - started)?)
}
