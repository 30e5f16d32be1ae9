//! What a transport tells the engine: what clients and the server sent, and when either has gone.

use std::sync::Arc;

use mcpfault_crds::spec::Protocol;
use mcpfault_faults::Rejection;
use mcpfault_wire::{
    client::Client,
    envelope::{Message, Text},
    json,
};

use super::Engine;
use crate::{
    action::{CallId, ChannelId},
    call::{
        ReplyRoute,
        phase::{AwaitedReply, SentCall, StatusLine},
    },
    channel::{Channel, ChannelKind, Resumption},
    flow::{Flow, NoReply, Submission},
    model::{ModelRequest, ModelResponse},
    shared::OWN_ID,
};

/// The most calls that may wait for the server on one stream. Past it the oldest is recorded as unread.
const MAX_EXPECTED: usize = 1000;

/// What a transport can still do about a message from the server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EditScope {
    /// It goes out as it came.
    None,
    /// It can be changed, held or left out.
    Message,
    /// The whole response can, since not even its status has gone out.
    Status,
}

impl EditScope {
    fn status_line(self) -> StatusLine {
        match self {
            EditScope::Status => StatusLine::Pending,
            EditScope::None | EditScope::Message => StatusLine::GoneOut,
        }
    }
}

/// What becomes of a message from the server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MessageDisposition {
    Passes,
    /// It answers a request of ours, and is not for the client.
    Dropped,
    /// A `ChannelStep::Deliver` with this id says what the client gets. If it `keeps_place`, later messages wait for that.
    Taken {
        id: CallId,
        keeps_place: bool,
    },
}

impl Engine {
    /// Whether a run reads this client's requests.
    pub fn reads(&self, client: &Client) -> bool {
        self.protocol_of(client).is_some()
    }

    /// It says whether this client's requests are for `client_sent` or for `model_asked`. None if no run reads them.
    pub fn protocol_of(&self, client: &Client) -> Option<Protocol> {
        self.current_run().filter(|run| run.covers(client)).map(|run| run.context.plan.protocol)
    }

    /// Opens a channel, whose first step says what becomes of the request. None: relay it as it is.
    pub fn model_asked(&mut self, request: ModelRequest) -> Option<ChannelId> {
        self.current().filter(|flow| flow.run.covers(&request.client))?.admit_model_request(request)
    }

    /// Only the first response of a channel counts.
    pub fn model_responded(&mut self, channel: ChannelId, response: ModelResponse) {
        if let Some(mut flow) = self.flow_of(CallId(channel.0)) {
            flow.model_responded(CallId(channel.0), response);
        }
    }

    /// Whether a reply to this client may yet be changed, by a fault or by the guard.
    pub fn may_change_replies(&self, client: &Client) -> bool {
        self.current_run().is_some_and(|run| run.covers(client) && (run.may_fault() || self.is_guarding()))
    }

    /// For a request that has no messages: the status that a fault gives it.
    pub fn rejection(&self, client: &Client) -> Option<Rejection> {
        let stage = self.current_run().filter(|run| run.covers(client))?.faulting_stage()?;
        stage.ban_on(client).map(|(_, rejection)| rejection)
    }

    /// True if the engine will tell the server later, and the client is to be told that it is done.
    pub fn client_ends_session(&mut self, client: &Arc<Client>) -> bool {
        if !self.reads(client) {
            return false;
        }
        let Some(mut flow) = self.current() else { return false };
        flow.postpone_session_end(client)
    }

    /// For a server that lives only as long as its client's session: writes that are kept back go to it now. True if an
    /// `OwnMessage::EndSession` will say when it has answered them.
    pub fn client_leaves_server(&mut self, client: &Arc<Client>) -> bool {
        self.each_run(|flow| flow.commit_session_of(client));
        self.client_ends_session(client)
    }

    /// For a client that has said that it is leaving. A held reply would come too late, and must not count as delivered.
    pub fn abandon_held_replies(&mut self, channel: ChannelId) {
        for call in self.calls_on(channel) {
            if let Some(mut flow) = self.flow_of(call) {
                flow.abandon_if_held(call);
            }
        }
    }

    /// Opens a channel for the response, whose first step says what the server gets. None: relay the request as it is.
    pub fn client_sent(&mut self, submission: &Submission) -> Option<ChannelId> {
        let mut flow = self.current().filter(|flow| flow.run.covers(submission.client))?;
        let id = ChannelId(flow.shared.next_id());
        flow.admit(id, submission);
        if let Some(stream) = submission.replies_on {
            self.give_up_on_excess(stream);
        }
        Some(id)
    }

    /// A stream that the client listens on. It may outlast runs, so it is opened even when there is none.
    pub fn open_stream(&mut self, client: Arc<Client>, is_resumed: bool) -> ChannelId {
        let id = ChannelId(self.shared.next_id());
        let kind = if is_resumed { ChannelKind::ResumedStream } else { ChannelKind::Stream };
        self.shared.channels.insert(id, Channel::new(client, kind));
        id
    }

    /// Nothing more can reach the client this way. Every channel must be closed in the end.
    pub fn close_channel(&mut self, id: ChannelId) {
        let Some(channel) = self.shared.channels.remove(&id) else { return };
        self.each_run(|flow| flow.abandon_pending_request(id));
        for call in channel.attached() {
            if let Some(mut flow) = self.flow_of(call) {
                flow.abandon_by_id(call, channel.resumption);
            }
        }
    }

    /// For a request that `introduces` its client: the session that the server's response gives it, if any.
    pub fn session_began(&mut self, channel: ChannelId, session: Option<&str>) {
        self.shared.remember_name(channel, session);
    }

    /// The server has given an event an id, so the client could ask for the rest of this response again.
    pub fn response_is_resumable(&mut self, channel: ChannelId) {
        if let Some(channel) = self.shared.channels.get_mut(&channel).filter(|channel| !channel.is_shared()) {
            channel.resumption = Resumption::Possible;
        }
    }

    /// Answers the calls of a request that the server does not get. A `ChannelStep::Deliver` follows for each id.
    pub fn answer_stopped_calls(&mut self, channel: ChannelId, edit_scope: EditScope) -> Vec<CallId> {
        let mut ids = self.calls_on(channel);
        ids.retain(|id| match self.flow_of(*id) {
            Some(mut flow) => flow.answer_stopped_call(*id, edit_scope.status_line()),
            None => false,
        });
        ids
    }

    /// `message` lies within `body`.
    pub fn server_sent(
        &mut self,
        id: ChannelId,
        body: &Text,
        message: &Message,
        edit_scope: EditScope,
    ) -> MessageDisposition {
        let Some(channel) = self.shared.channels.get_mut(&id) else { return MessageDisposition::Passes };
        if let ChannelKind::Subscription { is_acknowledged, .. } = &mut channel.kind {
            *is_acknowledged = true;
        }
        if edit_scope != EditScope::None {
            channel.note_progress(message);
        }
        let is_shared = channel.is_shared();
        let reply = match message.answered_id() {
            Some(rpc_id) if rpc_id.starts_with(OWN_ID) => return MessageDisposition::Dropped,
            Some(rpc_id) => match channel.expecting_reply(rpc_id) {
                Some(call) => self.awaiting_server(call),
                None if matches!(channel.kind, ChannelKind::ResumedStream) => {
                    let awaited = AwaitedReply::Resumption(channel.client.key(rpc_id));
                    self.unpark(&awaited, id)
                }
                None => None,
            },
            // With several calls open, nothing says which one a question is about.
            None if message.id.is_some() => {
                return match channel.only_expecting() {
                    Some(call) if edit_scope != EditScope::None => self.server_asked(call, id, body, message),
                    _ => MessageDisposition::Passes,
                };
            }
            None if is_shared => finished_task(message).and_then(|task| self.unpark(&task, id)),
            // An error that names no request is about the only one.
            None if message.error.is_some() => channel.only_expecting().and_then(|call| self.awaiting_server(call)),
            None => None,
        };
        let Some((mut flow, sent)) = reply else { return MessageDisposition::Passes };
        if sent.call.is_plain() {
            flow.record_plain_reply(sent, body, message);
            return MessageDisposition::Passes;
        }
        if edit_scope == EditScope::None {
            flow.end_without_reply(sent, NoReply::Unread);
            return MessageDisposition::Passes;
        }
        // On a stream that many calls share, none waits for another.
        let keeps_place = !is_shared && !sent.call.has_role(|role| role.holds());
        let disposition = MessageDisposition::Taken { id: sent.call.id, keeps_place };
        flow.take_reply_for_faults(sent, body.part(message.text), edit_scope.status_line());
        disposition
    }

    /// Ends the calls that came on this channel, or are to be answered on it, and that the server has yet to answer.
    pub fn no_more_replies(&mut self, channel: ChannelId, why: NoReply) {
        let Some(channel) = self.shared.channels.get(&channel) else { return };
        let calls: Vec<CallId> = channel.expecting().chain(channel.answered_elsewhere.iter().copied()).collect();
        for call in calls {
            if let Some((mut flow, sent)) = self.awaiting_server(call) {
                flow.end_without_reply(sent, why);
            }
        }
    }

    /// How many calls on this channel the server has yet to answer.
    pub fn replies_expected(&self, channel: ChannelId) -> usize {
        self.shared.channels.get(&channel).map_or(0, |channel| channel.expecting().count())
    }

    /// Whether no call waits for anything on this channel.
    pub fn is_settled(&self, channel: ChannelId) -> bool {
        self.shared.channels.get(&channel).is_none_or(|channel| channel.attached().next().is_none())
    }

    fn calls_on(&self, channel: ChannelId) -> Vec<CallId> {
        let Some(channel) = self.shared.channels.get(&channel) else { return Vec::new() };
        channel.attached().collect()
    }

    /// Offers a request from the server to the faults of the call that it is about.
    fn server_asked(
        &mut self,
        call: CallId,
        channel: ChannelId,
        body: &Text,
        question: &Message,
    ) -> MessageDisposition {
        let Some(mut flow) = self.flow_of(call) else { return MessageDisposition::Passes };
        match flow.intercept(call, channel, body, question) {
            Some(id) => MessageDisposition::Taken { id, keeps_place: false },
            None => MessageDisposition::Passes,
        }
    }

    fn awaiting_server(&mut self, call: CallId) -> Option<(Flow<'_>, SentCall)> {
        let mut flow = self.flow_of(call)?;
        let sent = flow.take_awaiting_server(call)?;
        Some((flow, sent))
    }

    /// A call whose reply has come on this channel, and not on its own.
    fn unpark(&mut self, awaited: &AwaitedReply, channel: ChannelId) -> Option<(Flow<'_>, SentCall)> {
        let mut flow = self.current()?;
        let mut sent = flow.unpark(awaited)?;
        flow.shared.attach(&mut sent.call, ReplyRoute { channel, came_on: None }, None);
        Some((flow, sent))
    }

    fn give_up_on_excess(&mut self, stream: ChannelId) {
        let Some(channel) = self.shared.channels.get(&stream) else { return };
        let excess = channel.expecting().count().saturating_sub(MAX_EXPECTED);
        let oldest: Vec<CallId> = channel.expecting().take(excess).collect();
        for call in oldest {
            if let Some((mut flow, sent)) = self.awaiting_server(call) {
                flow.end_without_reply(sent, NoReply::Unread);
            }
        }
    }
}

fn finished_task(message: &Message) -> Option<AwaitedReply> {
    if message.method()? != "notifications/tasks" {
        return None;
    }
    Some(AwaitedReply::Task(json::string(message.param("taskId")?)?.into_owned()))
}
