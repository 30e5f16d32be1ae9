//! A real server that takes messages one way and sends them another, as on stdio and HTTP+SSE.

use std::{collections::HashMap, sync::Arc};

use axum::body::Bytes;
use mcpfault_wire::envelope::{self, Text};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::message::{Caller, answer_in};
use crate::recording::{JsonText, ToolAnswer};

/// It holds None once it is closed.
pub struct Channel(Mutex<Option<OpenChannel>>);

struct OpenChannel {
    to_server: mpsc::UnboundedSender<String>,
    /// By the request's id.
    waiting: HashMap<String, oneshot::Sender<ToolAnswer>>,
    latest_caller: Option<Caller>,
}

impl Channel {
    /// With it come the messages that are to be sent to the server.
    pub fn new() -> (Arc<Channel>, mpsc::UnboundedReceiver<String>) {
        let (to_server, outgoing) = mpsc::unbounded_channel();
        let open = OpenChannel { to_server, waiting: HashMap::new(), latest_caller: None };
        (Arc::new(Channel(Mutex::new(Some(open)))), outgoing)
    }

    /// None if the channel closes first.
    pub async fn ask(&self, caller: &Caller, request: String, id: String) -> Option<ToolAnswer> {
        let (answered, answer) = oneshot::channel();
        {
            let mut open = self.0.lock();
            let open = open.as_mut()?;
            open.waiting.insert(id, answered);
            open.latest_caller = Some(caller.clone());
        }
        self.tell(request);
        answer.await.ok()
    }

    pub fn tell(&self, message: String) {
        if let Some(open) = &*self.0.lock() {
            _ = open.to_server.send(JsonText::of(&message).as_str().into());
        }
    }

    /// Takes a line or an event from the server. One that is no message, such as a line of its log, is passed over.
    pub fn receive(&self, bytes: Bytes) {
        let Ok(text) = Text::of(bytes) else { return };
        let Ok((messages, _)) = envelope::messages(&text) else { return };
        let Some(open) = &mut *self.0.lock() else { return };
        for message in messages {
            if let Some(id) = message.answered_id() {
                if let Some((answered, answer)) = open.waiting.remove(id).zip(answer_in(&message)) {
                    _ = answered.send(answer);
                }
            } else if let (Some("ping"), Some(id)) = (message.method().as_deref(), message.id) {
                _ = open.to_server.send(envelope::result(id, "{}"));
            } else if !open.latest_caller.as_ref().is_some_and(|caller| caller.pass_on(message.text))
                && let Some(id) = message.id
            {
                _ = open.to_server.send(ToolAnswer::no_such_method().message(id));
            }
        }
    }

    pub fn close(&self) {
        self.0.lock().take();
    }
}
