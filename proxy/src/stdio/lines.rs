//! Reads and writes lines on a file descriptor of any kind.

use std::{io, os::fd::OwnedFd, sync::Arc};

use bytes::{Buf, Bytes};
use mcpfault_protocol::link::Unread;
use mcpfault_wire::buffer::{Budget, Buffer};
use rustix::fs::FileType;
use tokio::{
    fs::File,
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    net::unix::pipe,
};

const READ_BYTES: usize = 64 << 10;

pub enum Line {
    /// With its line feed, unless the input ended without one.
    Whole(Bytes),
    /// The start of one that is too long to hold. `Input::pass_rest` must follow.
    Start(Bytes),
}

pub struct Input {
    reader: BufReader<Box<dyn AsyncRead + Send + Sync + Unpin>>,
    line: Buffer,
}

impl Input {
    pub fn new(fd: OwnedFd, budget: &Arc<Budget>) -> io::Result<Input> {
        let source: Box<dyn AsyncRead + Send + Sync + Unpin> = match unblock(&fd)? {
            true => Box::new(pipe::Receiver::from_owned_fd_unchecked(fd)?),
            false => Box::new(File::from_std(fd.into())),
        };
        Ok(Input { reader: BufReader::with_capacity(READ_BYTES, source), line: budget.buffer() })
    }

    /// None at the end. It may be dropped and called again.
    pub async fn next(&mut self) -> Option<Line> {
        loop {
            let (part, ends_line) = up_to_line_feed(self.reader.fill_buf().await.unwrap_or_default());
            let length = part.len();
            if length == 0 {
                return Some(self.line.take()).filter(|rest| !rest.is_empty()).map(Line::Whole);
            }
            if !self.line.push(part) {
                return Some(Line::Start(self.line.take()));
            }
            self.reader.consume(length);
            if ends_line {
                return Some(Line::Whole(self.line.take()));
            }
        }
    }

    /// Passes on a line that is too long to hold, as it comes.
    pub async fn pass_rest(&mut self, start: &[u8], output: &mut Output) -> io::Result<()> {
        output.write(start).await?;
        loop {
            let (part, ends_line) = up_to_line_feed(self.reader.fill_buf().await.unwrap_or_default());
            let length = part.len();
            output.write(part).await?;
            self.reader.consume(length);
            if ends_line || length == 0 {
                return Ok(());
            }
        }
    }
}

pub struct Output(Box<dyn AsyncWrite + Send + Sync + Unpin>);

impl Output {
    pub fn new(fd: OwnedFd) -> io::Result<Output> {
        Ok(Output(match unblock(&fd)? {
            true => Box::new(pipe::Sender::from_owned_fd_unchecked(fd)?),
            false => Box::new(File::from_std(fd.into())),
        }))
    }

    /// Closes it. What is written afterwards is thrown away.
    pub fn close(&mut self) {
        self.0 = Box::new(tokio::io::sink());
    }

    pub async fn write(&mut self, mut bytes: impl Buf) -> io::Result<()> {
        self.0.write_all_buf(&mut bytes).await?;
        self.0.flush().await
    }

    pub async fn write_line(&mut self, message: &str) -> io::Result<()> {
        self.write(message.as_bytes().chain(&b"\n"[..])).await
    }
}

/// What to count a line as that could not be read. One that is plainly no message, such as a line of a log, is not counted.
pub fn worth_counting(line: &[u8], why: Unread) -> Option<Unread> {
    (why != Unread::NotJson || memchr::memmem::find(line, b"\"jsonrpc\"").is_some()).then_some(why)
}

fn up_to_line_feed(bytes: &[u8]) -> (&[u8], bool) {
    memchr::memchr(b'\n', bytes).map_or((bytes, false), |at| (&bytes[..=at], true))
}

/// False for a terminal or a file, which a thread must wait for.
fn unblock(fd: &OwnedFd) -> io::Result<bool> {
    let can_be_polled =
        matches!(FileType::from_raw_mode(rustix::fs::fstat(fd)?.st_mode), FileType::Fifo | FileType::Socket);
    if can_be_polled {
        rustix::io::ioctl_fionbio(fd, true)?;
    }
    Ok(can_be_polled)
}
