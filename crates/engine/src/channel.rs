//! A way by which messages reach a client, and the calls whose replies are to go that way.

use std::sync::Arc;

use mcpfault_crds::matching::Method;
use mcpfault_wire::{
    client::Client,
    envelope::{self, Message, Text},
    json,
};

use crate::action::CallId;

pub struct Channel {
    pub client: Arc<Client>,
    pub kind: ChannelKind,
    /// Oldest first.
    attached: Vec<AttachedCall>,
    /// Calls that came on this channel, and are answered on another.
    pub answered_elsewhere: Vec<CallId>,
    pub resumption: Resumption,
    /// The name in the `initialize` that came on it.
    pub introduces: Option<String>,
    /// The highest progress that any notification on it has given, since progress must always increase.
    progress: f64,
}

pub enum ChannelKind {
    /// The response to one request.
    Response,
    /// A stream that the client listens on.
    Stream,
    /// The same, in place of one that was cut.
    ResumedStream,
    /// The response to `subscriptions/listen`. It takes no notice before the server's acknowledgement.
    Subscription { id: String, wanted: String, is_acknowledged: bool },
}

/// Whether the client could ask for the rest of a response again, with `Last-Event-ID`.
#[derive(Clone, Copy, PartialEq)]
pub enum Resumption {
    Possible,
    Impossible,
}

struct AttachedCall {
    id: CallId,
    /// The JSON-RPC id of its reply, until that has come.
    expects: Option<Text>,
}

impl Channel {
    pub fn new(client: Arc<Client>, kind: ChannelKind) -> Channel {
        Channel {
            client,
            kind,
            attached: Vec::new(),
            answered_elsewhere: Vec::new(),
            resumption: Resumption::Impossible,
            introduces: None,
            progress: 0.0,
        }
    }

    /// Whether it is there for more than the replies to one request.
    pub fn is_shared(&self) -> bool {
        !matches!(self.kind, ChannelKind::Response)
    }

    pub fn attach(&mut self, id: CallId, expects: Option<Text>) {
        self.attached.push(AttachedCall { id, expects });
    }

    pub fn detach(&mut self, id: CallId) {
        self.attached.retain(|attached| attached.id != id);
    }

    pub fn attached(&self) -> impl Iterator<Item = CallId> {
        self.attached.iter().map(|attached| attached.id)
    }

    /// The calls that the server has yet to answer.
    pub fn expecting(&self) -> impl Iterator<Item = CallId> {
        self.attached.iter().filter(|attached| attached.expects.is_some()).map(|attached| attached.id)
    }

    /// The call that the server has yet to answer, if there is exactly one.
    pub fn only_expecting(&self) -> Option<CallId> {
        let mut expecting = self.expecting();
        let first = expecting.next()?;
        if expecting.next().is_some() {
            return None;
        }
        Some(first)
    }

    pub fn expecting_reply(&self, reply_id: &str) -> Option<CallId> {
        let is_it = |expects: &Text| envelope::same_id(expects.as_str(), reply_id);
        self.attached.iter().find(|attached| attached.expects.as_ref().is_some_and(is_it)).map(|attached| attached.id)
    }

    pub fn reply_came(&mut self, id: CallId) {
        if let Some(attached) = self.attached.iter_mut().find(|attached| attached.id == id) {
            attached.expects = None;
        }
    }

    /// Takes note of a notification from the server.
    pub fn note_progress(&mut self, notification: &Message) {
        if notification.method().is_some_and(|method| method == "notifications/progress") {
            let given = notification.param("progress").and_then(|progress| progress.parse::<f64>().ok());
            self.progress = self.progress.max(given.filter(|given| given.is_finite()).unwrap_or(0.0));
        }
    }

    /// A notice of progress for the request that gave this token.
    pub fn next_progress(&mut self, token: &str) -> Text {
        self.progress = self.progress.floor() + 1.0;
        let params = format!(r#"{{"progressToken":{token},"progress":{}}}"#, self.progress);
        format!(r#"{{"jsonrpc":"2.0","method":"notifications/progress","params":{params}}}"#).into()
    }

    /// The notice that a list has changed, if this channel takes such notices.
    pub fn list_changed(&self, list: Method) -> Option<Text> {
        let name = list.list_key()?;
        let params = match &self.kind {
            ChannelKind::Response | ChannelKind::Subscription { is_acknowledged: false, .. } => return None,
            ChannelKind::Stream | ChannelKind::ResumedStream => String::new(),
            ChannelKind::Subscription { id, wanted, .. } => {
                if json::get(wanted, &format!("{name}ListChanged")) != Some("true") {
                    return None;
                }
                format!(r#","params":{{"_meta":{{"io.modelcontextprotocol/subscriptionId":{id}}}}}"#)
            }
        };
        Some(format!(r#"{{"jsonrpc":"2.0","method":"notifications/{name}/list_changed"{params}}}"#).into())
    }
}
