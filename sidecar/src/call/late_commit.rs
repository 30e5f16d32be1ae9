//! Sends the server a write that `lateCommit` kept back, when its time has come or something cannot wait for it.

use std::{sync::Arc, time::Duration};

use mcpfault_faults::Role;
use mcpfault_protocol::{
    hidden::{Fate, GuardEvent},
    record::{Answer, Outcome},
};
use tokio::time::{sleep, timeout};
use tokio_util::sync::DropGuard;

use super::{Arrival, Call, Request, Resend, guarding::Guarding, resend::Unanswered};
use crate::{
    recorder::{Began, Replies},
    run::{Run, Stage},
};

/// How long the server has to answer. After that the write's fate is unknown.
const PATIENCE: Duration = Duration::from_secs(60);

struct LateCommit {
    run: Arc<Run>,
    stage: Arc<Stage>,
    request: Arc<Request>,
    resend: Resend,
    /// Its id in the guard.
    write: u64,
    after: Duration,
    _pending: DropGuard,
}

impl Call {
    /// Takes the write over from the client, once every pod knows of it. Otherwise the server gets it as usual.
    pub(super) async fn defer(&mut self, arrival: &Arrival<'_>) {
        let after =
            self.hits.iter().find_map(|hit| if let Role::Defers { after } = hit.role { Some(after) } else { None });
        let Some(after) = after else { return };
        let Some((Guarding::Write(write), stage)) = self.guarding.zip(self.stage.clone()) else {
            return self.pass_over(Role::defers, None);
        };
        if let Err(remark) = self.run.guard.share(write).await {
            return self.do_not_hide(remark);
        }
        self.answer.deferred = true;
        let commit = LateCommit {
            run: self.run.clone(),
            stage,
            request: self.request.clone(),
            resend: (arrival.resend)(),
            write,
            after,
            _pending: self.run.late_commits.add(self.request.client.session.clone()),
        };
        // Counted among the connections, so that the proxy does not exit before it is done.
        self.run.sidecar.connections.spawn(commit.send_when_due());
    }
}

impl LateCommit {
    async fn send_when_due(self) {
        tokio::select! {
            () = sleep(self.after) => {}
            () = self.run.guard.until_hurried(self.write) => {}
            () = self.stage.over.cancelled() => {}
            () = self.run.sidecar.draining.cancelled() => {}
        }
        let recording = self.run.recorder.began(&self.request, self.stage.index, Vec::new(), Began::LateCommit);
        let sent = timeout(PATIENCE, self.resend.call(self.request.message.as_str())).await;
        let reply = sent.unwrap_or(Err(Unanswered::Silence));
        let fate = match &reply {
            Ok(reply) => self.run.fate_of(&self.request, reply),
            Err(Unanswered::Silence) => Fate::Unknown,
            Err(Unanswered::TurnedDown(_)) => Fate::Failed { reply: None },
        };
        let outcome = match &fate {
            Fate::Ran { .. } => Outcome::Ok,
            Fate::Failed { reply: Some(_) } => Outcome::ToolError,
            Fate::Failed { reply: None } => Outcome::HttpError,
            Fate::Running | Fate::Deferred | Fate::Unknown => Outcome::NoReply,
        };
        if let Some(recording) = recording {
            let http_status =
                if let Err(Unanswered::TurnedDown(status)) = reply { Some(status.as_u16()) } else { None };
            let answer =
                Answer { executed: true, outcome, true_outcome: Some(outcome), http_status, ..Answer::default() };
            self.run.recorder.answered(recording, answer, Replies::default());
        }
        self.run.guard.change(|guard, now| {
            if outcome == Outcome::HttpError {
                return guard.note(self.write, GuardEvent::Ended, now);
            }
            guard.record_fate(self.write, fate, now);
            guard.announce(self.write, now);
        });
    }
}
