//! Reads and writes lines on a file descriptor of any kind.

use std::{io, mem, os::fd::OwnedFd, sync::Arc, time::Duration};

use bytes::{Buf, Bytes};
use mcpfault_protocol::link::UnreadReason;
use mcpfault_wire::{
    buffer::{Buffer, MemoryBudget},
    json,
};
use rustix::fs::FileType;
use tokio::{
    fs::File,
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    net::unix::pipe,
    time::{Instant, timeout_at},
};

const READ_BYTES: usize = 64 << 10;
/// Many programs write a message and its line feed apart. But a prompt, or a message in other framing, never gets one.
const WAIT_FOR_LINE_FEED: Duration = Duration::from_millis(50);

pub enum LineRead {
    /// A line with its line feed, unless none came in time.
    Whole(Bytes),
    /// The line feed of the line before, which came after all.
    LateLineFeed(Bytes),
    /// The start of a line that is too long to hold. `LineReader::pass_rest` must be called next.
    TooLong(Bytes),
}

pub struct LineReader {
    reader: BufReader<Box<dyn AsyncRead + Send + Sync + Unpin>>,
    line: Buffer,
    /// When to give up on the line feed of `line`.
    deadline: Option<Instant>,
    /// The last line was given with no line feed.
    is_mid_line: bool,
}

impl LineReader {
    pub fn new(fd: OwnedFd, budget: &Arc<MemoryBudget>) -> io::Result<LineReader> {
        let source: Box<dyn AsyncRead + Send + Sync + Unpin> = if try_set_nonblocking(&fd)? {
            Box::new(pipe::Receiver::from_owned_fd_unchecked(fd)?)
        } else {
            Box::new(File::from_std(fd.into()))
        };
        let reader = BufReader::with_capacity(READ_BYTES, source);
        Ok(LineReader { reader, line: budget.buffer(), deadline: None, is_mid_line: false })
    }

    /// None at the end of the input. It is safe to cancel: its future may be dropped, and it may be called again.
    pub async fn next(&mut self) -> Option<LineRead> {
        loop {
            if self.has_paused().await && !json::is_truncated(self.line.as_ref()) {
                self.is_mid_line = true;
                return Some(LineRead::Whole(self.line.take()));
            }
            let (part, ends_line) = up_to_line_feed(self.reader.fill_buf().await.unwrap_or_default());
            let length = part.len();
            if length == 0 {
                let rest = self.take();
                return if rest.is_empty() { None } else { Some(LineRead::Whole(rest)) };
            }
            let is_late_line_feed = mem::take(&mut self.is_mid_line) && matches!(part, b"\n" | b"\r\n");
            if !self.line.push(part) {
                return Some(LineRead::TooLong(self.take()));
            }
            self.reader.consume(length);
            if is_late_line_feed {
                return Some(LineRead::LateLineFeed(self.take()));
            }
            if ends_line {
                return Some(LineRead::Whole(self.take()));
            }
            self.deadline.get_or_insert_with(|| Instant::now() + WAIT_FOR_LINE_FEED);
        }
    }

    /// Whether a line has begun, and there is nothing more to read by its deadline.
    async fn has_paused(&mut self) -> bool {
        let Some(deadline) = self.deadline else { return false };
        let has_paused = timeout_at(deadline, self.reader.fill_buf()).await.is_err();
        if has_paused {
            self.deadline = None;
        }
        has_paused
    }

    fn take(&mut self) -> Bytes {
        self.deadline = None;
        self.line.take()
    }

    /// Passes on a line that is too long to hold, as it comes.
    pub async fn pass_rest(&mut self, start: &[u8], output: &mut LineWriter) -> io::Result<()> {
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

pub struct LineWriter {
    writer: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    /// What was written last has no line feed.
    is_mid_line: bool,
}

impl LineWriter {
    pub fn new(fd: OwnedFd) -> io::Result<LineWriter> {
        let writer: Box<dyn AsyncWrite + Send + Sync + Unpin> = if try_set_nonblocking(&fd)? {
            Box::new(pipe::Sender::from_owned_fd_unchecked(fd)?)
        } else {
            Box::new(File::from_std(fd.into()))
        };
        Ok(LineWriter { writer, is_mid_line: false })
    }

    /// Closes it. What is written afterwards is thrown away.
    pub fn close(&mut self) {
        self.writer = Box::new(tokio::io::sink());
    }

    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.is_mid_line = !bytes.ends_with(b"\n");
        self.send(bytes).await
    }

    /// Writes a message on a line of its own.
    pub async fn write_line(&mut self, message: &str) -> io::Result<()> {
        self.end_line(b"\n").await?;
        self.send(message.as_bytes().chain(&b"\n"[..])).await
    }

    /// Writes nothing where it would make an empty line, which some clients take for a broken message.
    pub async fn end_line(&mut self, line_feed: &[u8]) -> io::Result<()> {
        if self.is_mid_line { self.write(line_feed).await } else { Ok(()) }
    }

    async fn send(&mut self, mut bytes: impl Buf) -> io::Result<()> {
        self.writer.write_all_buf(&mut bytes).await?;
        self.writer.flush().await
    }
}

/// Whether a line that could not be read is counted. One that is plainly no message, such as a line of a log, is not.
pub fn is_worth_counting(line: &[u8], why: UnreadReason) -> bool {
    why != UnreadReason::NotJson || memchr::memmem::find(line, b"\"jsonrpc\"").is_some()
}

/// The bytes up to and including the first line feed, and whether there was one.
fn up_to_line_feed(bytes: &[u8]) -> (&[u8], bool) {
    match memchr::memchr(b'\n', bytes) {
        Some(at) => (&bytes[..=at], true),
        None => (bytes, false),
    }
}

/// False for a terminal or a file, which a thread must wait for.
fn try_set_nonblocking(fd: &OwnedFd) -> io::Result<bool> {
    let can_be_polled =
        matches!(FileType::from_raw_mode(rustix::fs::fstat(fd)?.st_mode), FileType::Fifo | FileType::Socket);
    if can_be_polled {
        rustix::io::ioctl_fionbio(fd, true)?;
    }
    Ok(can_be_polled)
}
