//! Reads the messages of a request, and decides which of them the server gets.

use std::sync::Arc;

use mcpfault_crds::matching::Method;
use mcpfault_faults::cursor;
use mcpfault_wire::{
    client::{self, Client},
    envelope::{self, Message, Text},
    request::Request,
};

use super::Flow;
use crate::{
    action::{CallCategory, CallId, ChannelId, RecorderEvent},
    call::{
        ActiveCall, Recording,
        faults::FaultHit,
        pending::{MemberState, PendingRequest, RequestMember},
        phase::{CallPhase, SentCall, StoppedCall},
    },
    channel::{Channel, ChannelKind, Resumption},
    known_tasks::CallOrigin,
};

/// What a client sent in one request.
pub struct Submission<'a> {
    pub client: &'a Arc<Client>,
    pub body: &'a Text,
    /// They lie within `body`.
    pub messages: &'a [Message<'a>],
    pub is_batch: bool,
    /// The stream on which the server will answer, if not in the response to this request.
    pub replies_on: Option<ChannelId>,
}

impl Flow<'_> {
    pub fn admit(&mut self, id: ChannelId, submission: &Submission) {
        let mut channel = Channel::new(submission.client.clone(), ChannelKind::Response);
        let mut pending = PendingRequest {
            channel: id,
            replies_on: submission.replies_on,
            is_batch: submission.is_batch,
            members: Vec::with_capacity(submission.messages.len()),
            is_rewritten: false,
            subscribes: false,
            introduces: false,
            faults_are_chosen: false,
        };
        for message in submission.messages {
            let member = self.read_member(submission, message, &mut pending, &mut channel);
            pending.members.push(member);
        }
        pending.subscribes = channel.is_shared();
        pending.introduces = channel.introduces.is_some();
        self.shared.channels.insert(id, channel);
        self.advance_request(pending);
    }

    fn read_member(
        &mut self,
        submission: &Submission,
        message: &Message,
        pending: &mut PendingRequest,
        channel: &mut Channel,
    ) -> RequestMember {
        let text = submission.body.part(message.text);
        let name = message.method().unwrap_or_default();
        let Some(method) = Method::parse(&name) else {
            let state = match self.note_other_message(&name, message, submission, channel) {
                Some(fetched) => MemberState::ToServer(fetched),
                None => MemberState::Relayed,
            };
            return RequestMember { text, state };
        };
        let is_a_list = method.list_key().is_some();
        let restored = if is_a_list { cursor::restore(message.text).map(Text::from) } else { None };
        pending.is_rewritten |= restored.is_some();
        let (client, now) = (submission.client.clone(), self.shared.now);
        let mut request = Request::read(submission.body, message, method, client.clone(), now);
        // A cursor that leads to the same page again makes a repeat of the request that first asked for that page.
        if let Some(restored) = &restored
            && !request.as_ref().is_some_and(cursor::continues_cut_page)
        {
            request = Request::read(restored, &Message::new(restored.as_str()), method, client, now);
        }
        let text = restored.unwrap_or(text);
        let Some(mut request) = request else { return RequestMember { text, state: MemberState::Relayed } };
        if method == Method::Initialize {
            channel.introduces = message.param("clientInfo").and_then(client::name_in);
            // A handshake is a call only in an experiment that has a fault for it.
            if !self.run.armed_plan.faults().any(|armed| armed.matches(&request)) {
                return RequestMember { text, state: MemberState::Relayed };
            }
        }
        request.introduced_as =
            channel.introduces.as_deref().map(Arc::from).or_else(|| self.shared.client_names.get(submission.client));
        let stage = self.run.stage.as_ref().map(|stage| stage.id);
        let origin = self.origin_of(&request);
        if let CallOrigin::Task(task) = origin {
            request.task = Some(task);
        }
        let mut call = ActiveCall::new(CallId(self.shared.next_id()), Arc::new(request), stage, pending.channel);
        call.is_cut_off = origin == CallOrigin::HalfACall;
        RequestMember { text, state: self.choose_faults(call) }
    }

    /// Takes note of a message that no fault can hit, but that bears on calls. Returns the call whose result it fetches.
    fn note_other_message(
        &mut self,
        method: &str,
        message: &Message,
        submission: &Submission,
        channel: &mut Channel,
    ) -> Option<SentCall> {
        match method {
            "notifications/cancelled" => self.cancel(submission.client, message.param("requestId")?),
            "subscriptions/listen" => {
                let wanted = message.param("notifications")?.into();
                channel.kind = ChannelKind::Subscription { id: message.id?.into(), wanted, is_acknowledged: false };
            }
            "tasks/result" | "tasks/get" => return self.fetch_task(method, message, submission.body),
            _ => {}
        }
        None
    }

    /// Brings a call that has waited back to the others of its request.
    pub(super) fn rejoin(&mut self, channel: ChannelId, id: CallId, state: MemberState) {
        // Closing a channel ends all of its calls, so one that has waited always finds the others.
        let Some(mut pending) = self.run.pending_requests.remove(&channel) else { return };
        let is_its_place = |member: &&mut RequestMember| matches!(member.state, MemberState::Waiting(own) if own == id);
        if let Some(member) = pending.members.iter_mut().find(is_its_place) {
            member.state = state;
        }
        self.advance_request(pending);
    }

    /// The calls of a batch go on together: first all get their faults, and then all are decided.
    fn advance_request(&mut self, mut pending: PendingRequest) {
        if !pending.faults_are_chosen && !pending.is_waiting() {
            pending.faults_are_chosen = true;
            spread_request_failure(&mut pending);
            for member in &mut pending.members {
                member.state = match std::mem::replace(&mut member.state, MemberState::Relayed) {
                    MemberState::FaultsChosen(call) => self.begin(call),
                    state => state,
                };
            }
        }
        if pending.is_waiting() {
            self.run.pending_requests.insert(pending.channel, pending);
        } else {
            self.forward(pending);
        }
    }

    /// Records the call's start, and takes it to the guard.
    fn begin(&mut self, mut call: Box<ActiveCall>) -> MemberState {
        let request = &call.request;
        let counts = request.method == Method::CallTool
            || !call.faults.hits.is_empty()
            || self.run.armed_plan.faults().any(|armed| armed.matches(request));
        let may_be_a_look = request.method == Method::ReadResource && self.run.armed_plan.faults().next().is_some();
        if let Some(stage) = call.stage
            && (counts || may_be_a_look)
        {
            let holding = call.faults.hits.iter().filter(|hit| hit.role.holds());
            let held_by = holding.map(|hit| hit.armed.name().into()).collect();
            let losing = call.faults.hits.iter().filter(|hit| hit.role.loses_answer());
            let lost_to = losing.map(|hit| hit.armed.name().into()).collect();
            self.record(RecorderEvent::Began {
                id: call.id,
                request: request.clone(),
                stage: stage.index,
                held_by,
                lost_to,
                category: if counts { CallCategory::Call } else { CallCategory::Uncounted },
            });
            call.recording = Recording::Open;
        }
        if call.is_cut_off { Self::refuse_half_a_call(call) } else { self.ask_guard(call) }
    }

    /// A call that the guard has let by goes to the server, unless one of its faults keeps the tool from running.
    pub(super) fn forward_or_stop(call: Box<ActiveCall>) -> MemberState {
        if !call.has_role(|role| !role.runs_tool()) {
            return MemberState::ToServer(SentCall::new(call));
        }
        let why = "The request timed out, and was not carried out";
        let reply = envelope::error(call.request.id.as_str(), envelope::INTERNAL_ERROR, why).into();
        MemberState::Stopped(StoppedCall { call, reply })
    }

    /// Ends the calls of a request whose client left before it was sent on.
    pub fn abandon_pending_request(&mut self, channel: ChannelId) {
        let Some(pending) = self.run.pending_requests.remove(&channel) else { return };
        for member in pending.members {
            let phase = match member.state {
                MemberState::Relayed => None,
                MemberState::Waiting(id) => self.run.calls.take(id),
                MemberState::FaultsChosen(call) => Some(CallPhase::AwaitingGuard(call)),
                MemberState::ToServer(sent) => Some(CallPhase::AwaitingServer(sent)),
                MemberState::Stopped(stopped) => Some(CallPhase::AwaitingTransport(stopped)),
            };
            if let Some(phase) = phase {
                self.abandon(phase, Resumption::Impossible);
            }
        }
    }
}

/// A fault that fails the whole request fails every call in a batch.
fn spread_request_failure(pending: &mut PendingRequest) {
    let breaking =
        pending.with_faults_chosen().find_map(|call| call.faults.hits.iter().find(|hit| hit.role.breaks()).cloned());
    let Some(breaking) = breaking else { return };
    for call in pending.with_faults_chosen() {
        if !call.faults.hits.iter().any(|hit| Arc::ptr_eq(&hit.armed, &breaking.armed)) {
            call.drop_all_faults(None);
            call.faults.hits.push(FaultHit { was_granted: false, ..breaking.clone() });
        }
    }
}
