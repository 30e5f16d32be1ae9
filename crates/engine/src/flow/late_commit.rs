//! Keeps a write back for a fault that defers it, and sends it when its time has come or something cannot wait for it.

use std::{sync::Arc, time::Duration};

use mcpfault_faults::Role;
use mcpfault_protocol::{
    hidden::{Fate, GuardEvent},
    record::{Answer, Outcome, Remark},
};
use mcpfault_wire::client::Client;

use super::{Flow, hiding::SHARE_TIMEOUT};
use crate::{
    action::{Began, CallId, Entry, OwnMessage, OwnOutcome, Replies},
    call::{
        Call, Part,
        admission::Standing,
        errand::{Errand, LateWrite},
        phase::{Deferring, Phase},
    },
    run::waiting::NO_DEADLINE,
    shared::OWN_REQUEST_TIMEOUT,
};

/// How long the server has to answer. After that the write's fate is unknown.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(60);

impl Flow<'_> {
    /// A write is taken over from its client only once every pod knows of it. Otherwise the server gets it as usual.
    pub(super) fn defer_or_decide(&mut self, mut call: Box<Call>) -> Standing {
        let after = call.faults.hits.iter().find_map(|hit| match hit.role {
            Role::Defers { after } => Some(after),
            _ => None,
        });
        let (Some(after), Some(Part::Write(write))) = (after, call.part) else {
            call.pass_over(Role::defers, None);
            return Self::decide(call);
        };
        let id = call.id;
        let asked = self.share(id, write);
        let deferring = Deferring { call, write, after };
        if asked.is_err() {
            return self.defer(deferring, asked);
        }
        self.run.calls.put(id, Phase::AwaitingPeersToDefer(deferring), self.shared.now + SHARE_TIMEOUT);
        Standing::Waiting(id)
    }

    pub(super) fn peers_know_of_deferral(&mut self, deferring: Deferring, shared: Result<(), Remark>) {
        let (channel, id) = (deferring.call.route.channel, deferring.call.id);
        let standing = self.defer(deferring, shared);
        self.rejoin(channel, id, standing);
    }

    fn defer(&mut self, Deferring { mut call, write, after }: Deferring, shared: Result<(), Remark>) -> Standing {
        let (Ok(()), Some(stage)) = (shared, call.stage) else {
            call.pass_over(Role::hides, shared.err());
            self.end_guarding(&mut call);
            return Self::decide(call);
        };
        call.answer.deferred = true;
        let id = CallId(self.shared.next_id());
        let late = LateWrite { request: call.request.clone(), stage, write };
        let may_wait =
            self.run.is_still_on(call.stage) && !self.shared.is_draining && !self.run.guard.is_hurried(write);
        if may_wait {
            self.run.errands.put(id, Errand::DeferredWrite(late), self.shared.now + after);
        } else {
            self.commit(id, late);
        }
        Self::decide(call)
    }

    pub(super) fn commit_hurried_writes(&mut self) {
        let guard = &self.run.guard;
        let is_hurried =
            |errand: &mut Errand| matches!(errand, Errand::DeferredWrite(late) if guard.is_hurried(late.write));
        let hurried = self.run.errands.ids_where(is_hurried);
        self.commit_these(hurried);
    }

    pub fn commit_all(&mut self) {
        let deferred = self.run.errands.ids_where(|errand| matches!(errand, Errand::DeferredWrite(_)));
        self.commit_these(deferred);
    }

    pub fn commit_session_of(&mut self, client: &Client) {
        let is_in_session = |errand: &mut Errand| match errand {
            Errand::DeferredWrite(late) => late.request.client.session == client.session,
            _ => false,
        };
        let deferred = self.run.errands.ids_where(is_in_session);
        self.commit_these(deferred);
    }

    fn commit_these(&mut self, ids: Vec<CallId>) {
        for id in ids {
            if let Some(Errand::DeferredWrite(late)) = self.run.errands.take(id) {
                self.commit(id, late);
            }
        }
    }

    pub(super) fn commit(&mut self, id: CallId, late: LateWrite) {
        let request = late.request.clone();
        self.shared.send_kept_write(id, &request.client, request.message.as_str(), COMMIT_TIMEOUT);
        self.record(Entry::began_without_faults(id, request, late.stage.index, Began::LateCommit));
        self.run.errands.put(id, Errand::LateCommit(late), NO_DEADLINE);
    }

    pub(super) fn committed(&mut self, id: CallId, late: LateWrite, sent: OwnOutcome) {
        let server_had_left = late.request.client.is_stdio && matches!(sent, OwnOutcome::Silence);
        let (fate, http_status) = match sent {
            OwnOutcome::Reply(reply) => (self.run.context.fate_of(&late.request, reply.as_str()), None),
            OwnOutcome::TurnedDown(status) => (Fate::Failed { reply: None }, Some(status)),
            OwnOutcome::Accepted | OwnOutcome::Silence => (Fate::Unknown, None),
        };
        let outcome = match &fate {
            Fate::Ran { .. } => Outcome::Ok,
            Fate::Failed { reply: Some(_) } | Fate::SeemsFailed { .. } => Outcome::ToolError,
            Fate::Failed { reply: None } => Outcome::HttpError,
            Fate::Running | Fate::Deferred | Fate::Unknown => Outcome::NoReply,
        };
        let answer = Answer {
            executed: true,
            outcome,
            true_outcome: Some(outcome),
            failure_is_guessed: matches!(fate, Fate::SeemsFailed { .. }),
            server_had_left,
            http_status,
            ..Answer::default()
        };
        let signs = self.signs_of(&late.request, &fate);
        self.record(Entry::Answered { id, answer: Arc::new(answer), replies: Replies::default() });
        self.change_guard(|guard, now| {
            if outcome == Outcome::HttpError {
                return guard.note(late.write, GuardEvent::Ended, now);
            }
            guard.record_fate(late.write, fate, signs, now);
            guard.announce(late.write, now);
        });
        self.end_sessions_that_waited();
    }

    /// A late commit needs its session, and some clients end theirs after every call. True if the server will be told
    /// afterwards.
    pub fn put_off_session_end(&mut self, client: &Arc<Client>) -> bool {
        let must_wait = self.has_late_write_in_session_of(client);
        if must_wait {
            self.run.errands.put(CallId(self.shared.next_id()), Errand::EndSession(client.clone()), NO_DEADLINE);
        }
        must_wait
    }

    fn end_sessions_that_waited(&mut self) {
        for id in self.run.errands.ids_where(|errand| matches!(errand, Errand::EndSession(_))) {
            let Some(Errand::EndSession(client)) = self.run.errands.take(id) else { continue };
            if !self.put_off_session_end(&client) {
                self.shared.send(id, &client, OwnMessage::EndSession, OWN_REQUEST_TIMEOUT);
            }
        }
    }

    fn has_late_write_in_session_of(&self, client: &Client) -> bool {
        let is_in_session = |late: &LateWrite| late.request.client.session == client.session;
        client.session.is_some() && self.run.errands.any(|errand| errand.late_write().is_some_and(is_in_session))
    }
}
