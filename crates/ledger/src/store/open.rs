//! Opening the file: its format, its migrations, and leaving alone what we must not write to.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs::{self, File, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::damage::{self, Inspection};
use super::files::{self, Files};
use super::spool;
use crate::error::Result;
use crate::{Error, Options};

/// "WEIR", in SQLite's header.
const APPLICATION_ID: i32 = 0x5745_4952;
/// Step N takes a ledger from format N to N + 1. The format is SQLite's `user_version`.
const MIGRATIONS: &[&str] = &[
    include_str!("format_1.sql"),
    include_str!("format_2.sql"),
    include_str!("format_3.sql"),
    include_str!("format_4.sql"),
];

/// The only connection that writes.
pub struct Writable {
    /// The rest of the check for damage. Declared first, so that the connection is the last to close.
    pub inspection: Option<Inspection>,
    pub connection: Connection,
    /// Those that the connection has open.
    pub files: Files,
    /// On the directory. Declared last, so that the connection closes first.
    pub(super) lock: File,
}

/// Checks for damage for up to `check_time` before it changes anything.
pub fn for_writing(options: &Options, check_time: Duration) -> Result<Writable> {
    let data_dir = &options.data_dir;
    let unusable = |path: &Path, error| Error::Io(path.to_owned(), error);
    let lock = lock(data_dir)?;
    let path = files::path(data_dir, "");
    let mut is_checked = true;
    if has_bytes(&path) {
        let mut frozen = frozen(data_dir)?;
        check_tables(&frozen, format_of(&frozen, &path)?)?;
        interrupt_after(&mut frozen, check_time)?;
        is_checked = damage::check(&frozen)?;
    } else if has_bytes(&files::path(data_dir, "-wal")) {
        // SQLite would delete the log, and with it what is left of the data.
        return Err(Error::Damaged(format!("{} is empty or gone, but its -wal file is not", path.display())));
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
    let mut connection = connect(&path, "mode=rwc", flags)?;
    if connection.is_readonly("main")? {
        return Err(unusable(&path, std::io::ErrorKind::PermissionDenied.into()));
    }
    connection.busy_timeout(Duration::from_millis(250))?;
    let format = format_of(&connection, &path)?;
    if format == 0 {
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608;
         PRAGMA cache_size = -4096; PRAGMA temp_store = MEMORY",
    )?;
    migrate(&mut connection, format, MIGRATIONS)?;
    if options.shipping.is_some() {
        spool::create(&connection)?;
    }
    // This read opens the log, which tells other connections that there is a writer.
    format_of(&connection, &path)?;
    let inspection = (!is_checked).then(|| Inspection::begin(data_dir)).transpose()?;
    let files = files::found_in(data_dir).map_err(|error| unusable(data_dir, error))?;
    Ok(Writable { inspection, connection, files, lock })
}

/// Makes the directory if need be.
pub(super) fn lock(data_dir: &Path) -> Result<File> {
    let lock = fs::create_dir_all(data_dir).and_then(|()| File::open(data_dir));
    let lock = lock.map_err(|error| Error::Io(data_dir.to_owned(), error))?;
    // Where the file system has no such locks, SQLite's own still keep two writers from doing harm.
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => Err(Error::Locked(data_dir.to_owned())),
        _ => Ok(lock),
    }
}

/// Whether there is nothing that opening could harm.
pub fn is_vacant(data_dir: &Path) -> bool {
    ["", "-wal"].iter().all(|suffix| !has_bytes(&files::path(data_dir, suffix)))
}

/// Creates no file, so it works in a read-only directory.
pub fn for_reading(data_dir: &Path) -> Result<Connection> {
    let path = files::path(data_dir, "");
    match fs::metadata(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            return Err(Error::Io(path, error));
        }
        Err(_) => return Err(Error::Missing(data_dir.to_owned())),
        Ok(_) => {}
    }
    let may_have_writer = ["-shm", "-wal"].iter().all(|suffix| files::path(data_dir, suffix).exists());
    let connection = if may_have_writer {
        connect(&path, "mode=ro", OpenFlags::SQLITE_OPEN_READ_ONLY)?
    } else {
        frozen(data_dir)?
    };
    // Reads visit pages in order, so a larger cache saves little, and each thread's allocator would keep its memory.
    connection.execute_batch("PRAGMA cache_size = -256")?;
    match format_of(&connection, &path)? {
        0 => return Err(Error::Missing(data_dir.to_owned())),
        format => connection.execute_batch(&as_if_migrated(format))?,
    }
    Ok(connection)
}

/// A reader must not migrate the file, so it sees later columns as NULL and later tables as empty.
fn as_if_migrated(format: u32) -> String {
    let later = MIGRATIONS[format as usize..].concat();
    let added =
        later.split("ALTER TABLE requests ADD COLUMN ").skip(1).filter_map(|rest| rest.split(' ').next());
    let columns: String = added.map(|name| format!(", NULL AS {name}")).collect();
    let tables = later.split("CREATE TABLE ").skip(1).filter_map(|rest| rest.split(';').next());
    let tables: String = tables.map(|table| format!("CREATE TEMP TABLE {table};")).collect();
    match columns.is_empty() {
        true => tables,
        false => format!(
            "PRAGMA temp_store = MEMORY; {tables} CREATE TEMP VIEW requests AS SELECT *{columns} FROM main.requests"
        ),
    }
}

/// With the write-ahead log.
pub fn size_bytes(data_dir: &Path) -> u64 {
    let files = ["", "-wal"].iter().filter_map(|suffix| files::path(data_dir, suffix).metadata().ok());
    files.map(|file| file.len()).sum()
}

/// Makes the connection close without copying its log into the file.
pub fn leave_untouched(connection: &Connection) -> Result<()> {
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    Ok(())
}

pub fn interrupt_after(connection: &mut Connection, limit: Duration) -> Result<()> {
    let started = Instant::now();
    Ok(connection.progress_handler(1000, Some(move || started.elapsed() > limit))?)
}

/// Reads a ledger that has no writer without changing a byte. An ordinary read-only connection rewrites `-shm`.
fn frozen(data_dir: &Path) -> Result<Connection> {
    let path = &files::path(data_dir, "");
    if !has_bytes(&files::path(data_dir, "-wal")) {
        return connect(path, "immutable=1", OpenFlags::SQLITE_OPEN_READ_ONLY);
    }
    let connection = connect(path, "mode=ro&vfs=unix-none", OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    leave_untouched(&connection)?;
    // In this mode SQLite keeps the log's index in memory.
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    Ok(connection)
}

pub(super) fn connect(path: &Path, parameters: &str, flags: OpenFlags) -> Result<Connection> {
    let mut uri = String::from("file:");
    for byte in path.as_os_str().as_bytes() {
        let _ = write!(uri, "%{byte:02X}");
    }
    let flags = flags | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    Connection::open_with_flags(format!("{uri}?{parameters}"), flags).map_err(|error| {
        // SQLite's own message quotes the encoded URI.
        let cause = error.sqlite_error().map_or_else(|| error.to_string(), ToString::to_string);
        Error::Io(path.to_owned(), std::io::Error::other(cause))
    })
}

/// 0 for a database with nothing in it yet.
fn format_of(connection: &Connection, path: &Path) -> Result<u32> {
    let read = |sql| connection.query_row(sql, [], |row| row.get::<_, i32>(0));
    let (application, found) = (read("PRAGMA application_id")?, read("PRAGMA user_version")? as u32);
    let known = MIGRATIONS.len() as u32;
    match (application, found) {
        (APPLICATION_ID, _) if found > known => Err(Error::Newer { found, known }),
        (APPLICATION_ID, 1..) => Ok(found),
        (0, 0) if read("SELECT count(*) FROM sqlite_schema")? == 0 => Ok(0),
        _ => Err(Error::Foreign(path.to_owned())),
    }
}

/// Compares with an empty ledger of the same format. An operator's own tables and indexes do no harm.
fn check_tables(connection: &Connection, format: u32) -> Result<()> {
    let columns = |connection: &Connection| -> rusqlite::Result<BTreeSet<String>> {
        let sql = "SELECT t.name || '.' || c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'";
        connection.prepare(sql)?.query_map([], |row| row.get(0))?.collect()
    };
    let mut model = Connection::open_in_memory()?;
    migrate(&mut model, 0, &MIGRATIONS[..format as usize])?;
    match columns(&model)?.difference(&columns(connection)?).next() {
        Some(column) => Err(Error::Damaged(format!("it lacks {column}"))),
        None => Ok(()),
    }
}

/// All steps or none.
fn migrate(connection: &mut Connection, from: u32, steps: &[&str]) -> Result<()> {
    let Some(due @ [_, ..]) = steps.get(from as usize..) else { return Ok(()) };
    let transaction = connection.transaction()?;
    due.iter().try_for_each(|step| transaction.execute_batch(step))?;
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", steps.len() as u32)?;
    Ok(transaction.commit()?)
}

fn has_bytes(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.len() > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_migration_runs_only_the_missing_steps_and_a_failed_one_changes_nothing() {
        let mut connection = Connection::open_in_memory().unwrap();
        let version = |connection: &Connection| -> u32 {
            connection.query_row("PRAGMA user_version", [], |row| row.get(0)).unwrap()
        };
        let add_column = "ALTER TABLE requests ADD COLUMN extra TEXT";
        migrate(&mut connection, 0, &MIGRATIONS[..1]).unwrap();
        assert!(migrate(&mut connection, 1, &[MIGRATIONS[0], add_column, "nonsense"]).is_err());
        assert_eq!(version(&connection), 1);
        migrate(&mut connection, 1, &[MIGRATIONS[0], add_column]).unwrap();
        assert_eq!(version(&connection), 2);
        assert!(connection.prepare("SELECT extra FROM requests").is_ok());
    }
}
