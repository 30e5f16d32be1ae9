//! The way to whoever runs the experiment. Traffic never waits long on it, and never fails for lack of it.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use mcpfault_protocol::link::{Claim, Fact, Grant, Notice};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

/// The longest that a call waits for the operator.
const PATIENCE: Duration = Duration::from_millis(500);
/// The same for a reply that is to be hidden, which waits for every other pod.
const SHARING_PATIENCE: Duration = Duration::from_secs(2);
const QUEUE: usize = 4096;

/// The operator's answer to a claim, or to something shared.
pub enum Response {
    Grants(Vec<Grant>),
    Spread { no_room: bool },
}

#[derive(Default)]
pub struct Uplink {
    notices: Mutex<Option<mpsc::Sender<Notice>>>,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Response>>>,
    last_id: AtomicU64,
    /// Whether this listener has said where in the records it wants to begin.
    collecting: AtomicBool,
}

impl Uplink {
    pub fn connect(&self) -> mpsc::Receiver<Notice> {
        let (sender, receiver) = mpsc::channel(QUEUE);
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
        self.notices.lock().as_ref().is_some_and(|notices| !notices.is_closed() && notices.capacity() > QUEUE - 16)
    }

    pub async fn claim(&self, claim: Claim) -> Option<Vec<Grant>> {
        match self.ask(|id| Notice::Claim { id, claim }, PATIENCE).await? {
            Response::Grants(grants) => Some(grants),
            Response::Spread { .. } => None,
        }
    }

    /// True once every other sidecar knows the fact. False if one has no room for it, or patience runs out.
    pub async fn share(&self, fact: Fact) -> bool {
        let response = self.ask(|id| Notice::Share { id, fact }, SHARING_PATIENCE).await;
        matches!(response, Some(Response::Spread { no_room: false }))
    }

    /// Shares a fact without waiting.
    pub fn tell(&self, fact: Fact) {
        drop(self.send(Notice::Share { id: 0, fact }));
    }

    pub fn answered(&self, id: u64, response: Response) {
        if let Some(asker) = self.waiting.lock().remove(&id) {
            drop(asker.send(response));
        }
    }

    async fn ask(&self, notice: impl FnOnce(u64) -> Notice, patience: Duration) -> Option<Response> {
        struct Asking<'a>(&'a Uplink, u64);
        impl Drop for Asking<'_> {
            fn drop(&mut self) {
                self.0.waiting.lock().remove(&self.1);
            }
        }
        let (asking, (sender, answer)) = (Asking(self, self.last_id.fetch_add(1, Relaxed) + 1), oneshot::channel());
        self.waiting.lock().insert(asking.1, sender);
        self.send(notice(asking.1)).is_none().then_some(())?;
        tokio::time::timeout(patience, answer).await.ok()?.ok()
    }
}
