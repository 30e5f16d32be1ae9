//! On stdio, the proxy's own messages share the client's pipes. This takes them there, and brings their replies back.

use std::collections::HashMap;

use mcpfault_engine::{OwnMessage, OwnOutcome};
use mcpfault_wire::envelope::Text;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

pub struct StdioBackchannel {
    messages: mpsc::UnboundedSender<OwnMessage>,
    /// Our calls that wait for a reply, by JSON-RPC id.
    awaited: Mutex<HashMap<String, oneshot::Sender<Text>>>,
}

impl StdioBackchannel {
    /// Also returns the receiver of the messages that are to be written to the server.
    pub fn new() -> (StdioBackchannel, mpsc::UnboundedReceiver<OwnMessage>) {
        let (messages, receiver) = mpsc::unbounded_channel();
        (StdioBackchannel { messages, awaited: Mutex::default() }, receiver)
    }

    pub async fn send(&self, message: OwnMessage) -> OwnOutcome {
        let OwnMessage::Call { reply_id, .. } = &message else {
            return self.messages.send(message).map_or(OwnOutcome::Silence, |()| OwnOutcome::Accepted);
        };
        let (sender, reply) = oneshot::channel();
        self.awaited.lock().insert(reply_id.clone(), sender);
        if self.messages.send(message).is_err() {
            return OwnOutcome::Silence;
        }
        reply.await.map_or(OwnOutcome::Silence, OwnOutcome::Reply)
    }

    /// False if no request of ours has this id.
    pub fn take_reply(&self, id: &str, reply: impl FnOnce() -> Text) -> bool {
        let Some(sender) = self.awaited.lock().remove(id) else { return false };
        _ = sender.send(reply());
        true
    }

    /// No more replies will come. To be called once the receiver of the messages is gone.
    pub fn hang_up(&self) {
        self.awaited.lock().clear();
    }
}
