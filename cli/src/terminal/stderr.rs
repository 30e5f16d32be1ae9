//! Standard error, written on a thread of its own. A pipe that nobody reads would otherwise stop the stage clock.

use std::{
    io::{self, Write},
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc::{self, Sender},
    },
    time::Duration,
};

use mcpfault_local::secrets;

/// While this many messages are unwritten, further ones are dropped.
const MAX_UNWRITTEN: usize = 10_000;
/// A message is waited for, so that it keeps its place among what others print. But not for longer than this.
const WAIT: Duration = Duration::from_millis(50);
const WAIT_AT_EXIT: Duration = Duration::from_secs(1);

struct QueuedText {
    bytes: Vec<u8>,
    /// Tells the sender that the bytes have been written.
    written: Sender<()>,
}

static UNWRITTEN: AtomicUsize = AtomicUsize::new(0);
static QUEUE: LazyLock<Sender<QueuedText>> = LazyLock::new(|| {
    let (queue, messages) = mpsc::channel();
    std::thread::spawn(move || {
        for QueuedText { bytes, written } in messages {
            _ = io::stderr().write_all(&bytes);
            UNWRITTEN.fetch_sub(1, SeqCst);
            _ = written.send(());
        }
    });
    queue
});

pub fn send(message: Vec<u8>) {
    match UNWRITTEN.load(SeqCst) {
        0 => queue(message, WAIT),
        // The writer is behind already, so waiting would only slow the run.
        1..MAX_UNWRITTEN => queue(message, Duration::ZERO),
        _ => {}
    }
}

pub fn flush() {
    if UNWRITTEN.load(SeqCst) > 0 {
        queue(Vec::new(), WAIT_AT_EXIT);
    }
}

fn queue(message: Vec<u8>, wait: Duration) {
    let (written, confirmation) = mpsc::channel();
    UNWRITTEN.fetch_add(1, SeqCst);
    _ = QUEUE.send(QueuedText { bytes: message, written });
    _ = confirmation.recv_timeout(wait);
}

/// Sends the log through the same queue, with keys hidden.
pub struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        send(secrets::hide_in_output(bytes).into());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
