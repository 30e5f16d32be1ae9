//! Reads the messages of a request, and decides which of them the server gets.

use std::sync::Arc;

use mcpfault_crds::matching::Method;
use mcpfault_faults::cursor;
use mcpfault_wire::{
    client::{self, Client},
    envelope::{self, Message, Text},
    request::Request,
};

use super::{Flow, INTERNAL_ERROR};
use crate::{
    action::{Began, CallId, ChannelId, Entry},
    call::{
        Call, Recording,
        admission::{Admission, Member, Standing},
        faults::Hit,
        phase::{Phase, Sent, Stopped},
    },
    channel::{Channel, Kind, Resumption},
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
        let mut channel = Channel::new(submission.client.clone(), Kind::Response);
        let mut admission = Admission {
            channel: id,
            replies_on: submission.replies_on,
            is_batch: submission.is_batch,
            members: Vec::with_capacity(submission.messages.len()),
            is_rewritten: false,
            subscribes: false,
            introduces: false,
            has_faults: false,
        };
        for message in submission.messages {
            let member = self.read(submission, message, &mut admission, &mut channel);
            admission.members.push(member);
        }
        admission.subscribes = channel.is_shared();
        admission.introduces = channel.introduces.is_some();
        self.shared.channels.insert(id, channel);
        self.go_on(admission);
    }

    fn read(
        &mut self,
        sent: &Submission,
        message: &Message,
        admission: &mut Admission,
        channel: &mut Channel,
    ) -> Member {
        let text = sent.body.part(message.text);
        let name = message.method().unwrap_or_default();
        let Some(method) = Method::parse(&name) else {
            let standing = match self.take_note(&name, message, sent, channel) {
                Some(fetched) => Standing::Goes(fetched),
                None => Standing::Relayed,
            };
            return Member { text, standing };
        };
        let is_a_list = method.list_key().is_some();
        let restored = if is_a_list { cursor::restore(message.text).map(Text::from) } else { None };
        admission.is_rewritten |= restored.is_some();
        let (client, now) = (sent.client.clone(), self.shared.now);
        let mut request = Request::read(sent.body, message, method, client.clone(), now);
        // A cursor that leads to the same page again makes a repeat of the request that first asked for that page.
        if let Some(restored) = &restored
            && !request.as_ref().is_some_and(cursor::goes_on)
        {
            request = Request::read(restored, &Message::new(restored.as_str()), method, client, now);
        }
        let text = restored.unwrap_or(text);
        let Some(mut request) = request else { return Member { text, standing: Standing::Relayed } };
        if method == Method::Initialize {
            channel.introduces = message.param("clientInfo").and_then(client::name_in);
            // A handshake is a call only in an experiment that has a fault for it.
            if !self.run.arming.faults().any(|armed| armed.matches(&request)) {
                return Member { text, standing: Standing::Relayed };
            }
        }
        request.introduced_as =
            channel.introduces.as_deref().map(Arc::from).or_else(|| self.shared.client_names.get(sent.client));
        let stage = self.run.stage.as_ref().map(|stage| stage.id);
        let call = Call::new(CallId(self.shared.next_id()), Arc::new(request), stage, admission.channel);
        Member { text, standing: self.choose_faults(call) }
    }

    /// Takes note of a message that no fault can hit, but that bears on calls. Returns the call whose result it fetches.
    fn take_note(&mut self, method: &str, message: &Message, sent: &Submission, channel: &mut Channel) -> Option<Sent> {
        match method {
            "notifications/cancelled" => self.cancel(sent.client, message.param("requestId")?),
            "subscriptions/listen" => {
                let wanted = message.param("notifications")?.into();
                channel.kind = Kind::Subscription { id: message.id?.into(), wanted, is_acknowledged: false };
            }
            "tasks/result" | "tasks/get" => return self.fetch_task(method, message, sent.body),
            _ => {}
        }
        None
    }

    /// Brings a call that has waited back to the others of its request.
    pub(super) fn rejoin(&mut self, channel: ChannelId, id: CallId, standing: Standing) {
        // Closing a channel ends all of its calls, so one that has waited always finds the others.
        let Some(mut admission) = self.run.admissions.remove(&channel) else { return };
        let is_its_place = |member: &&mut Member| matches!(member.standing, Standing::Waiting(own) if own == id);
        if let Some(member) = admission.members.iter_mut().find(is_its_place) {
            member.standing = standing;
        }
        self.go_on(admission);
    }

    /// The calls of a batch go on together: first all get their faults, and then all are decided.
    fn go_on(&mut self, mut admission: Admission) {
        if !admission.has_faults && !admission.is_waiting() {
            admission.has_faults = true;
            share_breakage(&mut admission);
            for member in &mut admission.members {
                member.standing = match std::mem::replace(&mut member.standing, Standing::Relayed) {
                    Standing::Chosen(call) => self.begin(call),
                    standing => standing,
                };
            }
        }
        if admission.is_waiting() {
            self.run.admissions.insert(admission.channel, admission);
        } else {
            self.forward(admission);
        }
    }

    /// Records the call's start, and takes it to the guard.
    fn begin(&mut self, mut call: Box<Call>) -> Standing {
        let request = &call.request;
        let counts = request.method == Method::CallTool
            || !call.faults.hits.is_empty()
            || self.run.arming.faults().any(|armed| armed.matches(request));
        let may_be_a_look = request.method == Method::ReadResource && self.run.arming.faults().next().is_some();
        if let Some(stage) = call.stage
            && (counts || may_be_a_look)
        {
            let holding = call.faults.hits.iter().filter(|hit| hit.role.holds());
            let held_by = holding.map(|hit| hit.armed.name().into()).collect();
            let losing = call.faults.hits.iter().filter(|hit| hit.role.loses());
            let lost_to = losing.map(|hit| hit.armed.name().into()).collect();
            self.record(Entry::Began {
                id: call.id,
                request: request.clone(),
                stage: stage.index,
                held_by,
                lost_to,
                began: if counts { Began::Call } else { Began::Uncounted },
            });
            call.recording = Recording::Open;
        }
        self.ask_guard(call)
    }

    /// A call that the guard has let by goes to the server, unless one of its faults keeps the tool from running.
    pub(super) fn decide(call: Box<Call>) -> Standing {
        if !call.has_role(|role| !role.runs_tool()) {
            return Standing::Goes(Sent::new(call));
        }
        let why = "The request timed out, and was not carried out";
        let reply = envelope::error(call.request.id.as_str(), INTERNAL_ERROR, why).into();
        Standing::Stopped(Stopped { call, reply })
    }

    /// Ends the calls of a request whose client left before it was sent on.
    pub fn abandon_admission(&mut self, channel: ChannelId) {
        let Some(admission) = self.run.admissions.remove(&channel) else { return };
        for member in admission.members {
            let phase = match member.standing {
                Standing::Relayed => None,
                Standing::Waiting(id) => self.run.calls.take(id),
                Standing::Chosen(call) => Some(Phase::AwaitingGuard(call)),
                Standing::Goes(sent) => Some(Phase::AwaitingServer(sent)),
                Standing::Stopped(stopped) => Some(Phase::AwaitingTurn(stopped)),
            };
            if let Some(phase) = phase {
                self.abandon(phase, Resumption::Impossible);
            }
        }
    }
}

/// A fault that fails the whole request fails every call in a batch.
fn share_breakage(admission: &mut Admission) {
    let breaking = admission.chosen().find_map(|call| call.faults.hits.iter().find(|hit| hit.role.breaks()).cloned());
    let Some(breaking) = breaking else { return };
    for call in admission.chosen() {
        if !call.faults.hits.iter().any(|hit| Arc::ptr_eq(&hit.armed, &breaking.armed)) {
            call.pass_over_all(None);
            call.faults.hits.push(Hit { was_granted: false, ..breaking.clone() });
        }
    }
}
