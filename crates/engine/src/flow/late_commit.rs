//! Keeps a write back for a fault that defers it, and sends it when its time has come or something cannot wait for it.

use std::{sync::Arc, time::Duration};

use mcpfault_faults::FaultRole;
use mcpfault_protocol::{
    hidden::{GuardEvent, WriteStatus},
    record::{Answer, Outcome, Remark},
};
use mcpfault_wire::client::Client;

use super::{Flow, hiding::SHARE_TIMEOUT};
use crate::{
    action::{CallCategory, CallId, OwnMessage, OwnOutcome, RecorderEvent, ReplyTexts},
    call::{
        ActiveCall, GuardRole,
        background::{BackgroundRequest, LateWrite},
        pending::MemberState,
        phase::{CallPhase, DeferringCall},
    },
    run::waiting::NO_DEADLINE,
    shared::OWN_REQUEST_TIMEOUT,
};

/// How long the server has to answer. After that the write's fate is unknown.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(60);

impl Flow<'_> {
    /// A write is taken over from its client only once every pod knows of it. Otherwise the server gets it as usual.
    pub(super) fn defer_or_proceed(&mut self, mut call: Box<ActiveCall>) -> MemberState {
        let after = call.faults.hits.iter().find_map(|hit| match hit.role {
            FaultRole::Defers { after } => Some(after),
            _ => None,
        });
        let (Some(after), Some(GuardRole::Write(write))) = (after, call.guard_role) else {
            call.drop_faults(FaultRole::defers, None);
            return Self::forward_or_stop(call);
        };
        let id = call.id;
        let asked = self.share(id, write);
        let deferring = DeferringCall { call, write, after };
        if asked.is_err() {
            return self.defer(deferring, asked);
        }
        self.run.calls.put(id, CallPhase::AwaitingPeersToDefer(deferring), self.shared.now + SHARE_TIMEOUT);
        MemberState::Waiting(id)
    }

    pub(super) fn peers_know_of_deferral(&mut self, deferring: DeferringCall, shared: Result<(), Remark>) {
        let (channel, id) = (deferring.call.route.channel, deferring.call.id);
        let state = self.defer(deferring, shared);
        self.rejoin(channel, id, state);
    }

    fn defer(
        &mut self,
        DeferringCall { mut call, write, after }: DeferringCall,
        shared: Result<(), Remark>,
    ) -> MemberState {
        let (Ok(()), Some(stage)) = (shared, call.stage) else {
            call.drop_faults(FaultRole::may_hide_outcome, shared.err());
            self.end_guarding(&mut call);
            return Self::forward_or_stop(call);
        };
        call.answer.deferred = true;
        let id = CallId(self.shared.next_id());
        let late = LateWrite { request: call.request.clone(), stage, write };
        let may_wait =
            self.run.is_still_on(call.stage) && !self.shared.is_draining && !self.run.guard.is_hurried(write);
        if may_wait {
            self.run.background_requests.put(id, BackgroundRequest::DeferredWrite(late), self.shared.now + after);
        } else {
            self.commit(id, late);
        }
        Self::forward_or_stop(call)
    }

    pub(super) fn commit_hurried_writes(&mut self) {
        let guard = &self.run.guard;
        let is_hurried = |background: &mut BackgroundRequest| matches!(background, BackgroundRequest::DeferredWrite(late) if guard.is_hurried(late.write));
        let hurried = self.run.background_requests.ids_where(is_hurried);
        self.commit_these(hurried);
    }

    pub fn commit_all(&mut self) {
        let deferred = self
            .run
            .background_requests
            .ids_where(|background| matches!(background, BackgroundRequest::DeferredWrite(_)));
        self.commit_these(deferred);
    }

    pub fn commit_session_of(&mut self, client: &Client) {
        let is_in_session = |background: &mut BackgroundRequest| match background {
            BackgroundRequest::DeferredWrite(late) => late.request.client.session == client.session,
            _ => false,
        };
        let deferred = self.run.background_requests.ids_where(is_in_session);
        self.commit_these(deferred);
    }

    fn commit_these(&mut self, ids: Vec<CallId>) {
        for id in ids {
            if let Some(BackgroundRequest::DeferredWrite(late)) = self.run.background_requests.take(id) {
                self.commit(id, late);
            }
        }
    }

    pub(super) fn commit(&mut self, id: CallId, late: LateWrite) {
        let request = late.request.clone();
        self.shared.send_kept_write(id, &request.client, request.message.as_str(), COMMIT_TIMEOUT);
        self.record(RecorderEvent::began_without_faults(id, request, late.stage.index, CallCategory::LateCommit));
        self.run.background_requests.put(id, BackgroundRequest::LateCommit(late), NO_DEADLINE);
    }

    pub(super) fn committed(&mut self, id: CallId, late: LateWrite, sent: OwnOutcome) {
        let server_had_left = late.request.client.is_stdio && matches!(sent, OwnOutcome::Silence);
        let (fate, http_status) = match sent {
            OwnOutcome::Reply(reply) => (self.run.context.fate_of(&late.request, reply.as_str()), None),
            OwnOutcome::TurnedDown(status) => (WriteStatus::Failed { reply: None }, Some(status)),
            OwnOutcome::Accepted | OwnOutcome::Silence => (WriteStatus::Unknown, None),
        };
        let outcome = match &fate {
            WriteStatus::Ran { .. } => Outcome::Ok,
            WriteStatus::Failed { reply: Some(_) } | WriteStatus::SeemsFailed { .. } => Outcome::ToolError,
            WriteStatus::Failed { reply: None } => Outcome::HttpError,
            WriteStatus::Running | WriteStatus::Deferred | WriteStatus::Unknown => Outcome::NoReply,
        };
        let answer = Answer {
            executed: true,
            outcome,
            true_outcome: Some(outcome),
            failure_is_guessed: matches!(fate, WriteStatus::SeemsFailed { .. }),
            server_had_left,
            http_status,
            ..Answer::default()
        };
        let signs = self.signs_of(&late.request, &fate);
        self.record(RecorderEvent::Answered { id, answer: Arc::new(answer), replies: ReplyTexts::default() });
        self.change_guard(|guard, now| {
            if outcome == Outcome::HttpError {
                return guard.note(late.write, GuardEvent::Ended, now);
            }
            guard.record_status(late.write, fate, signs, now);
            guard.announce(late.write, now);
        });
        self.end_sessions_that_waited();
    }

    /// A late commit needs its session, and some clients end theirs after every call. True if the server will be told
    /// afterwards.
    pub fn postpone_session_end(&mut self, client: &Arc<Client>) -> bool {
        let must_wait = self.has_late_write_in_session_of(client);
        if must_wait {
            self.run.background_requests.put(
                CallId(self.shared.next_id()),
                BackgroundRequest::EndSession(client.clone()),
                NO_DEADLINE,
            );
        }
        must_wait
    }

    fn end_sessions_that_waited(&mut self) {
        for id in
            self.run.background_requests.ids_where(|background| matches!(background, BackgroundRequest::EndSession(_)))
        {
            let Some(BackgroundRequest::EndSession(client)) = self.run.background_requests.take(id) else { continue };
            if !self.postpone_session_end(&client) {
                self.shared.send(id, &client, OwnMessage::EndSession, OWN_REQUEST_TIMEOUT);
            }
        }
    }

    fn has_late_write_in_session_of(&self, client: &Client) -> bool {
        let is_in_session = |late: &LateWrite| late.request.client.session == client.session;
        client.session.is_some()
            && self.run.background_requests.any(|background| background.late_write().is_some_and(is_in_session))
    }
}
