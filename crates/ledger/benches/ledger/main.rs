//! What the ledger costs.
//!
//! `cargo bench -p weir-ledger` measures reading a million requests, and writing. docs/ledger.md lists its parts.

mod traffic;

use std::error::Error;
use std::io::{Write, stdout};
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use weir_ledger::{
    ClickHouse, Dimension, Effort, Grouping, Ledger, ListQuery, Login, Options, Reader, Selection, Shipping,
    import, import_samples,
};
use weir_types::Record;

use self::traffic::{BACKENDS, request, sample, small_request};

type Fallible<T> = Result<T, Box<dyn Error>>;

type Open<'a> = &'a dyn Fn() -> Result<Reader, weir_ledger::Error>;

const FLOOD_PER_SECOND: u32 = 30_000;
const FLOOD_SECONDS: u32 = 10;
const FILL_PER_SECOND: u32 = 100;
const THIS_THREAD: &str = "/proc/thread-self";

fn main() -> Fallible<()> {
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let scratch = tempfile::tempdir()?;
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => {
            fill(scratch.path(), 1_000_000, None)?;
            read(&|| Reader::open(scratch.path()))?;
            write(scratch.path())
        }
        ["write"] => write(scratch.path()),
        ["write", dir] => write(Path::new(dir)),
        ["fill", rows, dir] => fill(Path::new(dir), rows.parse()?, None),
        ["fill", rows, dir, url] => fill(Path::new(dir), rows.parse()?, Some(clickhouse(url)?)),
        ["read", url] if url.contains("://") => read(&|| Reader::connect(&clickhouse(url)?)),
        ["read", dir] => read(&|| Reader::open(Path::new(dir))),
        _ => Err("give write, write DIR, fill ROWS DIR [URL], read DIR, read URL, or nothing".into()),
    }
}

fn clickhouse(url: &str) -> Result<ClickHouse, weir_ledger::Error> {
    let (database, user) = ("tokenweir_bench".into(), "default".into());
    ClickHouse::new(&Login { url: url.into(), database, user, password: None, authorities: None })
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

fn write(dir: &Path) -> Fallible<()> {
    flood(dir, "one kind of request", small_request)?;
    flood(dir, "varied requests", |random, at| request(random, at, 20))
}

fn flood(dir: &Path, name: &str, make: impl Fn(&mut fastrand::Rng, Timestamp) -> Record) -> Fallible<()> {
    let ledger = Ledger::open(Options { max_size_bytes: u64::MAX, ..Options::new(dir) });
    let (started, mut random, mut submitting) = (Instant::now(), fastrand::Rng::with_seed(1), Duration::ZERO);
    for tick in 1..=FLOOD_SECONDS * 300 {
        let records: Vec<_> =
            (0..FLOOD_PER_SECOND / 300).map(|_| make(&mut random, Timestamp::now())).collect();
        let since = Instant::now();
        records.iter().for_each(|record| ledger.submit(record));
        submitting += since.elapsed();
        std::thread::sleep((Duration::from_secs(tick.into()) / 300).saturating_sub(started.elapsed()));
    }
    let [submit, writer] =
        [submitting, thread_cpu("ledger")?].map(|all| all / (FLOOD_PER_SECOND * FLOOD_SECONDS));
    let health = ledger.health();
    writeln!(
        stdout(),
        "{FLOOD_PER_SECOND}/s, {name}: submit {submit:.2?} and writer thread {writer:.2?} a record; {} rows, {} dropped",
        health.written,
        health.dropped
    )?;
    Ok(())
}

fn fill(dir: &Path, rows: u32, to: Option<ClickHouse>) -> Fallible<()> {
    if Reader::open(dir).is_ok() {
        return Err(format!("{} has a ledger already", dir.display()).into());
    }
    let (now, mut random) = (Timestamp::now(), fastrand::Rng::with_seed(2));
    let arrivals = (1..=rows).rev().map(|left| now - Duration::from_secs(left.into()) / FILL_PER_SECOND);
    let started = cpu_time(THIS_THREAD)?;
    let (gateway, interval) = ("gateway-1".into(), Duration::from_millis(100));
    let shipping = to.map(|to| Shipping { to, gateway, interval, max_spool_bytes: u64::MAX });
    let options = Options { max_size_bytes: u64::MAX, shipping, ..Options::new(dir) };
    let ticks = (1..=rows / FILL_PER_SECOND).rev().map(|left| now - Duration::from_secs(left.into()));
    let ticks = ticks.flat_map(|at| (0..BACKENDS).map(move |backend| (at, backend)));
    import_samples(&options, ticks.map(|(at, backend)| sample(&mut random, at, backend)))?;
    import(&options, arrivals.map(|at| request(&mut random, at, 20)))?;
    let took = cpu_time(THIS_THREAD)? - started;
    if options.shipping.is_some() {
        empty_the_spool(options)?;
    }

    let connection = rusqlite::Connection::open(dir.join("ledger.db"))?;
    let sql = "SELECT sum(size_bytes), page_count * page_size FROM rollup_tiers, pragma_page_count, pragma_page_size";
    let (rollups, all): (f64, f64) = connection.query_row(sql, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
    let (all, rollups) = (all / f64::from(rows), rollups / f64::from(rows));
    Ok(writeln!(
        stdout(),
        "{rows} requests in {took:.0?} of CPU: {all:.0} bytes each, {rollups:.0} of them in rollups"
    )?)
}

fn empty_the_spool(options: Options) -> Fallible<()> {
    let ledger = Ledger::open(options);
    while let Some(spool) = ledger.health().clickhouse.filter(|spool| spool.spool_bytes > 0) {
        spool.error.map_or(Ok(()), Err)?;
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

/// `work` gets a new reader, as each request to the admin API does.
fn timed(open: Open<'_>, name: &str, work: impl FnOnce(Reader) -> Fallible<String>) -> Fallible<()> {
    let (started, cpu_before) = (Instant::now(), cpu_time(THIS_THREAD)?);
    let result = work(open()?)?;
    let [took, cpu] = [started.elapsed(), cpu_time(THIS_THREAD)? - cpu_before].map(|time| time.as_millis());
    Ok(writeln!(stdout(), "{took:>4} ms, {cpu:>4} of our CPU  {name}: {result}")?)
}

fn read(open: Open<'_>) -> Fallible<()> {
    let newest = open()?.list(&ListQuery::default(), Timestamp::now())?;
    let now = newest.first().ok_or("the ledger is empty")?.arrived_at;
    for (filters, by) in [
        ("", ""),
        ("", "time"),
        ("", "tenant"),
        ("", "time,backend"),
        ("", "user"),
        ("tenant=tenant-0", "time"),
        ("tenant=tenant-19", "time"),
        ("since=3m", "time"),
        ("since=30m", "time,tenant"),
        ("since=5h", "time"),
        ("user=user-9000", "time"),
        ("user=user-0", "time"),
        ("tag:app=app-0", "time"),
        ("tag:app=app-0&backend=10.0.0.1:8000&tenant=tenant-1", "time"),
        ("attempt=1", "time"),
    ] {
        let selection: Selection = serde_urlencoded::from_str(filters)?;
        let dimensions = by.split_terminator(',').map(str::parse).collect::<Result<_, _>>()?;
        let groupings = [vec![Dimension::OutputLength], vec![Dimension::PromptLength], dimensions]
            .map(|by| Grouping { by, limit: 100 });
        timed(open, &format!("report {filters} by={by}"), |reader| {
            let summary = reader.summarize(&selection, &groupings, None, Effort::Quick, now)?;
            let (basis, requests) = (summary.basis, summary.total.requests);
            Ok(format!("{requests} requests, {:?}, one row in {}", basis.kind, basis.one_row_in))
        })?;
    }
    for query in [
        "order=newest",
        "order=slowest",
        "order=slowest_first_token&since=10m",
        "order=longest_wait&tenant=tenant-19",
        "order=slowest&user=user-9000",
        "order=slowest&outcome=client_gone",
        "order=slowest&class=nobody",
        "order=newest&class=nobody",
    ] {
        timed(open, &format!("list {query}"), |reader| {
            let listing = reader.search(&serde_urlencoded::from_str(query)?, now)?;
            Ok(format!("{} requests, partial {}", listing.requests.len(), listing.partial))
        })?;
    }
    let trace = newest.iter().find_map(|record| record.trace_id.as_ref()).ok_or("no request has a trace")?;
    timed(open, "look-up by trace id", |reader| Ok(format!("found {}", reader.record(trace)?.is_some())))
}
