//! A file of JSON lines that grows with each change, and is written afresh when most of it is out of date.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::data_dir;
use crate::error::StartError;

const SPARE_BYTES: u64 = 1 << 20;

pub struct Journal {
    directory: PathBuf,
    name: &'static str,
    /// As we left it, and as it was when it was last written afresh. `None` if the file may lack something.
    bytes: Option<(u64, u64)>,
}

impl Journal {
    /// A last line that was cut short was never acknowledged. Any other that cannot be read could be a revocation.
    pub fn open<T: DeserializeOwned>(
        directory: &Path,
        name: &'static str,
    ) -> Result<(Self, Vec<T>), StartError> {
        let path = directory.join(name);
        let fault = |cause: String| StartError::BadState { path: path.clone(), cause };
        let bytes = match fs::read(&path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Vec::new()
            }
            read => read.map_err(|error| fault(error.to_string()))?,
        };
        let mut entries = Vec::new();
        for entry in serde_json::Deserializer::from_slice(&bytes).into_iter() {
            match entry {
                Err(error) if error.is_eof() => {}
                entry => entries.push(entry.map_err(|error| fault(error.to_string()))?),
            }
        }
        let is_whole = bytes.last().is_none_or(|last| *last == b'\n');
        let bytes = is_whole.then_some((bytes.len() as u64, 0));
        Ok((Self { directory: directory.into(), name, bytes }, entries))
    }

    pub fn path(&self) -> PathBuf {
        self.directory.join(self.name)
    }

    /// The next write is of everything.
    pub fn distrust(&mut self) {
        self.bytes = None;
    }

    /// `all` gives every entry that still counts, the new ones among them.
    pub fn append<T: Serialize>(&mut self, new: &[T], all: impl FnOnce() -> Vec<T>) -> io::Result<()> {
        let found = fs::metadata(self.path()).map_or(0, |file| file.len());
        let known =
            self.bytes.take().filter(|&(left, afresh)| left == found && left < 2 * afresh + SPARE_BYTES);
        self.bytes = Some(match known {
            Some(known) if new.is_empty() => known,
            Some((left @ 1.., afresh)) => {
                let (mut file, lines) = (File::options().append(true).open(self.path())?, to_lines(new)?);
                file.write_all(&lines)?;
                file.sync_data()?;
                (left + lines.len() as u64, afresh)
            }
            _ => {
                let lines = to_lines(&all())?;
                data_dir::replace(&self.directory, self.name, &lines)?;
                (lines.len() as u64, lines.len() as u64)
            }
        });
        Ok(())
    }
}

fn to_lines<T: Serialize>(entries: &[T]) -> io::Result<Vec<u8>> {
    let mut lines = Vec::new();
    for entry in entries {
        serde_json::to_writer(&mut lines, entry)?;
        lines.push(b'\n');
    }
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_cut_at_any_byte_keeps_its_whole_lines_and_takes_more() {
        let (folder, whole) = (tempfile::tempdir().unwrap(), "[\"a\"]\n[\"é\"]\n");
        for length in 0..=whole.len() {
            fs::write(folder.path().join("j"), &whole.as_bytes()[..length]).unwrap();
            let (mut journal, mut entries) = Journal::open::<[String; 1]>(folder.path(), "j").unwrap();
            assert_eq!(entries.len(), whole.as_bytes()[..length].iter().filter(|&&it| it == b']').count());
            entries.push(["c".into()]);
            journal.append(&entries[entries.len() - 1..], || entries.clone()).unwrap();
            assert_eq!(Journal::open::<[String; 1]>(folder.path(), "j").unwrap().1, entries);
        }
        fs::write(folder.path().join("j"), "[\"a\"]\nnonsense\n[\"b\"]\n").unwrap();
        assert!(
            Journal::open::<[String; 1]>(folder.path(), "j").err().unwrap().to_string().contains("line 2")
        );
    }
}
