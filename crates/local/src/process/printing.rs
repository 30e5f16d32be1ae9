//! Passes on what a command prints, with secrets hidden.

use std::{
    fs::File,
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::{fd::BorrowedFd, unix::fs::FileExt},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::sync::oneshot;

use crate::secrets;

const READ_BYTES: usize = 64 << 10;
/// A line is held until it ends, since a key may come in pieces. A prompt has no end, and goes on after this silence.
const WAIT_FOR_LINE_FEED: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
const MAX_HELD_BYTES: usize = 1 << 20;

/// A thread that copies a command's output to one of our own streams.
pub struct OutputForwarder {
    has_command_ended: Arc<AtomicBool>,
    done: oneshot::Receiver<()>,
}

impl OutputForwarder {
    /// Starts the thread. Also returns the pipe that the command is to print to.
    pub fn to(stream: BorrowedFd) -> io::Result<(OutputForwarder, PipeWriter)> {
        let stream = File::from(stream.try_clone_to_owned()?);
        let (printed, pipe) = io::pipe()?;
        let has_command_ended = Arc::new(AtomicBool::new(false));
        let (finished, done) = oneshot::channel();
        let forwarder = OutputForwarder { has_command_ended: has_command_ended.clone(), done };
        std::thread::Builder::new().name("printer".into()).spawn(move || {
            forward(printed, stream, &has_command_ended);
            _ = finished.send(());
        })?;
        Ok((forwarder, pipe))
    }

    /// Call this once the command has ended. It waits until all of the output has been forwarded.
    pub async fn finish(self) {
        self.has_command_ended.store(true, Relaxed);
        _ = self.done.await;
    }
}

/// A stream that cannot be written to is no reason to fail the command, so its output is then dropped.
fn forward(mut printed: PipeReader, mut stream: File, has_command_ended: &AtomicBool) {
    let mut lines = LineBuffer::default();
    loop {
        match poll(&mut [PollFd::new(&printed, PollFlags::IN)], Some(&WAIT_FOR_LINE_FEED)) {
            // Something that is not ours to stop may have been handed the pipe.
            Ok(0) if has_command_ended.load(Relaxed) => break,
            Ok(0) => lines.flush_to(&mut stream),
            Ok(_) => {
                let has_more = lines.copy_some(&mut printed, &mut stream);
                if !has_more {
                    break;
                }
            }
            // An error is a signal's interruption.
            Err(_) => {}
        }
    }
    lines.flush_to(&mut stream);
}

/// Prints output that was kept in a file, with secrets hidden.
pub fn print_again(mut printed: impl Read, mut stream: impl Write) {
    let mut lines = LineBuffer::default();
    while lines.copy_some(&mut printed, &mut stream) {}
    lines.flush_to(&mut stream);
}

/// What has been read and not yet written.
#[derive(Default)]
struct LineBuffer(Vec<u8>);

impl LineBuffer {
    /// Reads once, and writes the lines that are complete. Returns false at the end of the input.
    fn copy_some(&mut self, printed: &mut impl Read, stream: &mut impl Write) -> bool {
        let mut chunk = [0; READ_BYTES];
        let length = printed.read(&mut chunk).unwrap_or(0);
        let line_end = chunk[..length].iter().rposition(|byte| b"\r\n".contains(byte));
        let (whole, rest) = chunk[..length].split_at(line_end.map_or(0, |index| index + 1));
        self.0.extend_from_slice(whole);
        if line_end.is_some() || self.0.len() >= MAX_HELD_BYTES {
            self.flush_to(stream);
        }
        self.0.extend_from_slice(rest);
        length > 0
    }

    fn flush_to(&mut self, stream: &mut impl Write) {
        _ = stream.write_all(&secrets::hide_in_output(&self.0));
        self.0.clear();
    }
}

/// The end of a file that a command has printed to.
pub fn tail(file: &File, max_bytes: u64) -> String {
    let length = file.metadata().map_or(0, |file| file.len());
    let mut bytes = vec![0; length.min(max_bytes) as usize];
    let read = file.read_exact_at(&mut bytes, length.saturating_sub(max_bytes));
    read.map(|()| String::from_utf8_lossy(&bytes).into()).unwrap_or_default()
}
