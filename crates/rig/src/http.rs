//! Reads HTTP/1.1 messages from a socket.

use std::io;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

const READ_BYTES: usize = 2048;

pub struct Connection {
    pub socket: TcpStream,
    buffer: Vec<u8>,
    taken: usize,
}

#[derive(Default)]
pub struct Head {
    /// A request's path, or a reply's status.
    pub subject: String,
    pub closes: bool,
    is_chunked: bool,
    length: usize,
}

impl Connection {
    pub fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        // Or TIME_WAIT would use up the machine's ports within a few trials of 10,000 streams.
        socket.set_zero_linger()?;
        Ok(Self { socket, buffer: Vec::new(), taken: 0 })
    }

    pub async fn head(&mut self) -> io::Result<Head> {
        let mut head = Head::default();
        let line = self.line().await?;
        head.subject.push_str(line.split(' ').nth(1).ok_or(io::ErrorKind::InvalidData)?);
        while let Some((name, value)) = self.line().await?.split_once(':') {
            if name.eq_ignore_ascii_case("content-length") {
                head.length = value.trim().parse().map_err(io::Error::other)?;
            }
            head.is_chunked |= name.eq_ignore_ascii_case("transfer-encoding");
            head.closes |= name.eq_ignore_ascii_case("connection") && value.trim() == "close";
        }
        Ok(head)
    }

    /// Gives `take` each chunk as it comes, or else the whole body. One that is cut short is an error.
    pub async fn body(&mut self, head: &Head, mut take: impl FnMut(&[u8])) -> io::Result<()> {
        if !head.is_chunked {
            return self.exactly(head.length).await.map(take);
        }
        loop {
            let size = usize::from_str_radix(self.line().await?, 16).map_err(io::Error::other)?;
            take(self.exactly(size).await?);
            if !self.line().await?.is_empty() {
                return Err(io::ErrorKind::InvalidData.into());
            } else if size == 0 {
                return Ok(());
            }
        }
    }

    async fn line(&mut self) -> io::Result<&str> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.buffer[self.taken..]) {
                return str::from_utf8(self.take(end + 1).trim_ascii_end()).map_err(io::Error::other);
            }
            self.fill(READ_BYTES).await?;
        }
    }

    async fn exactly(&mut self, length: usize) -> io::Result<&[u8]> {
        while self.buffer.len() - self.taken < length {
            self.fill(length + READ_BYTES - (self.buffer.len() - self.taken)).await?;
        }
        Ok(self.take(length))
    }

    fn take(&mut self, length: usize) -> &[u8] {
        self.taken += length;
        &self.buffer[self.taken - length..self.taken]
    }

    async fn fill(&mut self, room: usize) -> io::Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.taken));
        self.buffer.reserve(room);
        match self.socket.read_buf(&mut self.buffer).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }
}
