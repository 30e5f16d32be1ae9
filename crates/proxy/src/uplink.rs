//! The link to whoever runs the experiment. Traffic never waits on it, and never fails for lack of it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mcpfault_protocol::link::Notice;
use parking_lot::Mutex;
use tokio::sync::mpsc;

const MAX_QUEUED: usize = 4096;
/// With more notices than this waiting, the listener is behind.
const BEHIND_AT: usize = 16;

#[derive(Default)]
pub struct Uplink {
    notices: Mutex<Option<mpsc::Sender<Notice>>>,
    /// Whether this listener has said where in the records it wants to begin.
    collecting: AtomicBool,
}

impl Uplink {
    pub fn connect(&self) -> mpsc::Receiver<Notice> {
        let (sender, receiver) = mpsc::channel(MAX_QUEUED);
        self.collecting.store(false, Relaxed);
        *self.notices.lock() = Some(sender);
        receiver
    }

    pub fn is_connected(&self) -> bool {
        self.notices.lock().as_ref().is_some_and(|notices| !notices.is_closed())
    }

    pub fn collect(&self) {
        self.collecting.store(true, Relaxed);
    }

    pub fn is_collecting(&self) -> bool {
        self.collecting.load(Relaxed) && self.is_connected()
    }

    /// Gives the notice back if nobody is listening, or they are too far behind.
    pub fn send(&self, notice: Notice) -> Option<Notice> {
        match &*self.notices.lock() {
            Some(notices) => notices.try_send(notice).err().map(mpsc::error::TrySendError::into_inner),
            None => Some(notice),
        }
    }

    /// Whether the listener is keeping up, so that a large notice would not just pile up.
    pub fn is_clear(&self) -> bool {
        let notices = self.notices.lock();
        let Some(notices) = notices.as_ref() else { return false };
        !notices.is_closed() && notices.capacity() > MAX_QUEUED - BEHIND_AT
    }
}
