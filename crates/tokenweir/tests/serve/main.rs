//! `serve` and `check` as real processes: settings, signals, and what they leave on disk.
#![allow(clippy::unwrap_used)]

mod planning;
mod reading;

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use weir_ledger::Reader;

const TOKEN: &str = "data: {\"choices\":[{\"index\":0,\"delta\":{\"content\":\"SECRET answer\"}}]}\n\n";
const END: &str =
    "data: {\"choices\":[{\"index\":0,\"delta\":{},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n";

/// Streams one token to each POST. It ends the stream at once, after a second, or never, as the request's id says.
fn engine() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let answer = |socket: TcpStream| {
        let (mut socket, mut head) = (BufReader::new(socket), String::new());
        while !head.ends_with("\r\n\r\n") && socket.read_line(&mut head)? > 0 {}
        let out = socket.get_mut();
        if head.starts_with("GET") {
            return out.write_all(b"HTTP/1.0 404 Not Found\r\n\r\n");
        }
        write!(out, "HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n{TOKEN}")?;
        thread::sleep(Duration::from_secs(head.contains("id: slow").into()));
        if !head.contains("id: endless") {
            out.write_all(END.as_bytes())?;
            out.shutdown(std::net::Shutdown::Write)?;
        }
        socket.read_to_end(&mut Vec::new()).map(drop)
    };
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|socket| _ = thread::spawn(move || answer(socket)))
    });
    address
}

fn tokenweir(directory: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tokenweir"));
    command.current_dir(directory).env_clear();
    command
}

struct Served {
    child: Child,
    listen: String,
    admin: String,
}

impl Served {
    fn start(directory: &Path, config: &str, prepare: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        fs::write(directory.join("c.toml"), format!("data_dir = '.'\n{config}")).unwrap();
        let mut command = tokenweir(directory);
        command.args([
            "serve",
            "--config=c.toml",
            "--listen=127.0.0.1:0",
            "--admin=127.0.0.1:0",
            "--upstream",
            &engine(),
        ]);
        let log = fs::File::create(directory.join("log")).unwrap();
        let mut child = prepare(&mut command).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut address = || lines.next().unwrap().unwrap().split('/').nth(2).unwrap().to_owned();
        Self { listen: address(), admin: address(), child }
    }

    /// Returns once the first token has come.
    fn stream(&self, id: &str) -> BufReader<TcpStream> {
        let body = r#"{"model":"m","stream":true,"messages":[{"role":"user","content":"SECRET prompt"}]}"#;
        let mut socket = TcpStream::connect(&self.listen).unwrap();
        let head =
            format!("x-request-id: {id}\r\nauthorization: Bearer SECRET\r\ncontent-length: {}", body.len());
        write!(socket, "POST /v1/chat/completions HTTP/1.0\r\n{head}\r\n\r\n{body}").unwrap();
        let mut socket = BufReader::new(socket);
        assert!(socket.by_ref().lines().any(|line| line.unwrap().contains("answer")));
        socket
    }

    fn admin(&self, path: &str) -> Value {
        let mut socket = TcpStream::connect(&self.admin).unwrap();
        write!(socket, "GET /api/v1/{path} HTTP/1.0\r\n\r\n").unwrap();
        serde_json::from_str(rest(socket).split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    fn terminate(&mut self) {
        let kill = format!("kill -TERM {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        assert!(self.child.wait().unwrap().success());
    }
}

/// As `kill -9`.
impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn rest(socket: impl Read) -> String {
    std::io::read_to_string(socket).unwrap()
}

#[test]
fn sigterm_drains_loses_no_record_and_leaves_no_prompt_or_key_in_any_file() {
    let directory = tempfile::tempdir().unwrap();
    let config = "ledger.access_log = 'access.jsonl'\ntenants.a.keys = ['env:KEY']\ntimeouts.drain = '4s'";
    let mut served = Served::start(directory.path(), config, |command| command.env("KEY", "SECRET"));
    let (slow, endless) = (served.stream("slow"), served.stream("endless"));
    served.terminate();
    assert!(rest(slow).ends_with(END) && rest(endless).contains("shutting_down"));

    let ledger = Reader::open(directory.path()).unwrap();
    let outcomes =
        ["slow", "endless"].map(|id| ledger.record(id).unwrap().unwrap().outcome.unwrap().as_str());
    assert_eq!(outcomes, ["complete", "stream_broken"]);
    assert_eq!(fs::read_to_string(directory.path().join("access.jsonl")).unwrap().lines().count(), 2);
    for file in fs::read_dir(directory.path()).unwrap() {
        let path = file.unwrap().path();
        assert!(!String::from_utf8_lossy(&fs::read(&path).unwrap()).contains("SECRET"), "{path:?}");
    }
}

#[test]
fn what_was_readable_before_kill_9_is_there_after_it() {
    let directory = tempfile::tempdir().unwrap();
    let served = Served::start(directory.path(), "", |command| command);
    (0..20).for_each(|n| assert!(rest(served.stream(&n.to_string())).ends_with(END)));
    let start = Instant::now();
    while served.admin("status")["ledger"]["written"] != 20 {
        assert!(start.elapsed() < Duration::from_secs(30));
        thread::sleep(Duration::from_millis(20));
    }
    drop(served);
    let status = Served::start(directory.path(), "", |command| command).admin("status");
    assert!(status["totals"]["requests"] == 20 && status["ledger"]["state"] == "ok", "{status}");
}

#[test]
fn a_damaged_or_newer_ledger_is_left_untouched_and_relaying_goes_on() {
    let directory = tempfile::tempdir().unwrap();
    Served::start(directory.path(), "", |command| command).terminate();
    let file = directory.path().join("ledger.db");
    let mut newer = fs::read(&file).unwrap();
    // The low byte of SQLite's user_version.
    newer[63] = 99;
    for (state, bytes) in [("newer", newer), ("damaged", b"not a database ".repeat(500))] {
        fs::write(&file, &bytes).unwrap();
        let mut served = Served::start(directory.path(), "", |command| command);
        assert!(rest(served.stream("a")).ends_with(END));
        assert_eq!(served.admin("status")["ledger"]["state"], state);
        served.terminate();
        assert!(fs::read(&file).unwrap() == bytes);
        let log = fs::read_to_string(directory.path().join("log")).unwrap();
        assert!(log.contains("ERROR") && log.contains(state), "{log}");
    }
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let directory = tempfile::tempdir().unwrap();
    let variables = [("TOKENWEIR_OBSERVE", "0"), ("TOKENWEIR_DEFAULT_CLASS", "standard")];
    let served = Served::start(directory.path(), "observe = true\ndefault_class = 'batch'", |command| {
        command.envs(variables).args(["--default-class", "interactive"])
    });
    let _open = served.stream("endless");
    assert_eq!(served.admin("status")["observe"], false);
    assert_eq!(served.admin("requests/endless")["class"], "interactive");
}

#[test]
fn check_and_serve_say_what_to_change_in_a_config_that_cannot_work() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("bad.toml"), "[timeouts]\nclient = '5s'\ntotal = '6s'").unwrap();
    fs::write(directory.path().join("good.toml"), "tenants.a.keys = ['env:UNSET']").unwrap();
    fs::write(directory.path().join("ports.toml"), "listen = ':9'\nadmin = ':9'").unwrap();
    for (arguments, status, said) in [
        ("check ports.toml", 0, "serve would not start: listen and admin are both"),
        ("serve --upstream localhost:9 --listen 127.0.0.1:9", 1, "this gateway's own address"),
        ("check bad.toml", 1, "bad.toml, line 2: the timeout budget"),
        ("check bad.toml --json", 1, "\"line\": 2"),
        ("serve --config bad.toml", 1, "raise timeouts.client"),
        ("check good.toml", 0, "env:UNSET"),
        ("check absent.toml", 1, "cannot read absent.toml"),
        ("serve", 2, "--upstream"),
    ] {
        let output = tokenweir(directory.path()).args(arguments.split(' ')).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.code() == Some(status) && text.contains(said), "{arguments}: {text}");
    }
}
