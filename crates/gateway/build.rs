//! Bundles `dashboard/` into `OUT_DIR`, from where the gateway embeds it. Nothing is written anywhere else.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const SOURCE: &str = "../../dashboard";
const PAGES: [&str; 2] = ["index.html", "own.html"];
const MANIFESTS: [&str; 2] = ["package.json", "package-lock.json"];

fn main() -> io::Result<()> {
    for input in MANIFESTS.into_iter().chain(["src"]) {
        println!("cargo::rerun-if-changed={SOURCE}/{input}");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    let (source, work) = (Path::new(SOURCE), out.join("npm"));
    fs::copy(source.join("src/icon.svg"), out.join("icon.svg"))?;
    if let Err(error) = install(source, &work) {
        println!("cargo::rerun-if-env-changed=PATH");
        println!("cargo::warning=building without the dashboard, which needs npm and its registry: {error}");
        println!("cargo::warning=to try again, run `touch dashboard/package.json` and build once more");
        ["dashboard.js", "dashboard.css", "own.js", "own.css"]
            .iter()
            .try_for_each(|it| fs::write(out.join(it), ""))?;
        return PAGES
            .iter()
            .try_for_each(|it| fs::copy(source.join("src/unbuilt.html"), out.join(it)).map(drop));
    }
    // A copy, so that imports resolve to the locked packages and not to a developer's own node_modules.
    copy_tree(&source.join("src"), &work.join("src"))?;
    PAGES.iter().try_for_each(|page| fs::copy(source.join("src").join(page), out.join(page)).map(drop))?;
    run(Command::new(work.join("node_modules/.bin/esbuild"))
        .args([
            "dashboard=src/main.tsx",
            "own=src/own/main.tsx",
            "--outdir=..",
            "--bundle",
            "--minify",
            "--target=es2022",
        ])
        .args(["--jsx=automatic", "--jsx-import-source=preact", "--tsconfig-raw={}", "--log-level=warning"])
        .current_dir(&work))
}

/// Runs npm only when the lockfile differs from the one last installed.
fn install(source: &Path, work: &Path) -> io::Result<()> {
    let (lock, installed) = (fs::read(source.join("package-lock.json"))?, work.join("installed-lock.json"));
    if fs::read(&installed).is_ok_and(|old| old == lock) {
        return Ok(());
    }
    fs::create_dir_all(work)?;
    for name in MANIFESTS {
        fs::write(work.join(name), fs::read(source.join(name))?)?;
    }
    fs::write(&installed, "")?;
    run(Command::new("npm")
        .args(["ci", "--omit=dev", "--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund"])
        .args(["--fetch-retries=1", "--fetch-timeout=60000"])
        .current_dir(work))?;
    fs::write(installed, lock)
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    if to.exists() {
        fs::remove_dir_all(to)?;
    }
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy_tree(&from, &to)? } else { fs::copy(from, to).map(drop)? }
    }
    Ok(())
}

fn run(command: &mut Command) -> io::Result<()> {
    let program = command.get_program().display().to_string();
    let done =
        command.output().map_err(|error| io::Error::other(format!("cannot run {program}: {error}")))?;
    let complaint = String::from_utf8_lossy(&done.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
    if done.status.success() {
        Ok(())
    } else {
        Err(io::Error::other(format!("{program} failed: {complaint}")))
    }
}
