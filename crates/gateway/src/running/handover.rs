//! The link between the two processes of an upgrade. It is a pair of sockets, and the new one's end is its standard input.
//!
//! The old process sends its listening sockets, and then each side sends lines of JSON. The link stays until the old
//! one has finished its requests, and carries their records, and each side's changes to keys and spending.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::Arc;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use weir_accounts::Entry;
use weir_types::Record;

use crate::accounts::Outbox;
use crate::gateway::Gateway;

/// Set for the new process.
const VARIABLE: &str = "TOKENWEIR_TAKES_OVER";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// The new process has read its config, and asks for the data directory.
    Prepared,
    Released,
    /// The new process takes connections, and is of this version.
    Serving(String),
    Failed(String),
    Record(Box<Record>),
    Entries(Vec<Entry>),
}

pub struct Link {
    lines: Lines<BufReader<OwnedReadHalf>>,
    writer: OwnedWriteHalf,
}

/// The process that this one is to replace.
pub struct Predecessor {
    pub(super) link: Link,
    pub(super) sockets: Vec<OwnedFd>,
}

impl Predecessor {
    /// `None` unless a running gateway has started this process.
    pub fn find() -> io::Result<Option<Self>> {
        if std::env::var_os(VARIABLE).is_none() {
            return Ok(None);
        }
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        recvmsg(&socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
        let mut sockets = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                // Unlike the received ones, the copies are not left open in a later process.
                sockets.extend(received.filter_map(|socket| socket.try_clone().ok()));
            }
        }
        Ok(Some(Self { link: Link::new(socket)?, sockets }))
    }

    /// The old process goes on, and tells its operator this.
    pub async fn give_up(mut self, cause: String) {
        let _ = self.link.send(&Message::Failed(cause)).await;
    }
}

/// Runs this program again as it was started, so the file that is at its path by now.
pub fn start_successor(sockets: [BorrowedFd<'_>; 2]) -> io::Result<(Child, Link)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&sockets));
    sendmsg(&ours, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    let (link, mut arguments) = (Link::new(ours)?, std::env::args_os());
    let program = arguments.next().ok_or(io::ErrorKind::NotFound)?;
    let child =
        Command::new(&program).args(arguments).env(VARIABLE, "1").stdin(OwnedFd::from(theirs)).spawn();
    Ok((child.map_err(|error| io::Error::other(format!("cannot run {}: {error}", program.display())))?, link))
}

impl Link {
    fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let (reader, writer) = tokio::net::UnixStream::from_std(socket)?.into_split();
        Ok(Self { lines: BufReader::new(reader).lines(), writer })
    }

    pub async fn send(&mut self, message: &Message) -> io::Result<()> {
        write(&mut self.writer, message).await
    }

    /// `None` once the other side has gone.
    pub async fn receive(&mut self) -> Option<Message> {
        read(&mut self.lines).await
    }

    /// Until `records` is closed, or the other side has gone. Gives back the records that could not be sent.
    pub async fn run(
        self,
        gateway: Arc<Gateway>,
        outbox: Arc<Outbox>,
        mut records: mpsc::Receiver<Box<Record>>,
    ) -> mpsc::Receiver<Box<Record>> {
        let Self { mut lines, mut writer } = self;
        let receive = async {
            while let Some(message) = read(&mut lines).await {
                match message {
                    Message::Record(record) => gateway.pipeline.recorder.adopt(*record),
                    Message::Entries(entries) => {
                        let (accounts, outbox) = (gateway.accounts.clone(), outbox.clone());
                        let _ = spawn_blocking(move || accounts.absorb(entries, Some(&outbox))).await;
                    }
                    _ => {}
                }
            }
        };
        let send = async {
            loop {
                let message = tokio::select! {
                    biased;
                    entries = outbox.take() => Some(Message::Entries(entries)),
                    record = records.recv() => record.map(Message::Record),
                };
                match message {
                    Some(message) if write(&mut writer, &message).await.is_ok() => {}
                    // What the other side has sent is still to be read.
                    Some(_) => std::future::pending().await,
                    None => break,
                }
            }
        };
        tokio::select! {
            () = receive => {}
            () = send => {}
        }
        records.close();
        records
    }
}

async fn write(writer: &mut OwnedWriteHalf, message: &Message) -> io::Result<()> {
    writer.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await
}

async fn read(lines: &mut Lines<BufReader<OwnedReadHalf>>) -> Option<Message> {
    loop {
        match serde_json::from_str(&lines.next_line().await.ok()??) {
            Ok(message) => return Some(message),
            Err(_) => tracing::warn!(
                "the other process of the upgrade sent something that this version cannot read"
            ),
        }
    }
}
