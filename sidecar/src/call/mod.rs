//! One MCP request, from its arrival to whatever the agent gets. However it ends, even by being dropped, it is recorded.

mod admit;
mod guarding;
mod identity;
mod late_commit;
mod resend;
mod settle;

use std::{sync::Arc, time::Duration};

use mcpfault_crds::faults::Effect;
use mcpfault_faults::Role;
use mcpfault_protocol::{
    digest::Digest,
    link::{Claim, Notice},
    record::{Answer, Note, Outcome, Remark},
    time::Time,
};
use mcpfault_wire::envelope::Text;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::guarding::Guarding;
use crate::{
    recorder::Replies,
    run::{Armed, Run, Stage, held::Place, parking::Awaited},
};

pub use mcpfault_wire::{
    client::{CallKey, Client},
    request::Request,
};

pub use self::{
    admit::Arrival,
    resend::{OWN_ID, Resend},
};

pub struct Call {
    run: Arc<Run>,
    stage: Option<Arc<Stage>>,
    pub request: Arc<Request>,
    /// The id under which the reply will come: the request's own or, for a task, that of the request that fetches it.
    pub reply_id: Text,
    began: Instant,
    /// The recorder's number for the call, until its answer is recorded. None for a call that is not counted.
    recording: Option<u64>,
    answer: Answer,
    truth: Option<Text>,
    /// Of `truth`, if it has just one text.
    only_text: Option<Text>,
    /// The faults that are due and have not been applied yet.
    hits: Vec<Hit>,
    claim: Option<Claim>,
    /// Faults that were granted a turn and did not use it.
    unused: Vec<String>,
    /// When each fault lets the reply go, if it has not ended by then.
    holds: Vec<(Option<Instant>, CancellationToken)>,
    place: Option<Place>,
    guarding: Option<Guarding>,
    /// For a call to a status tool, the hidden writes that a clean answer would tell the agent of.
    asks_about: Vec<u64>,
    /// Where true results of this request are kept for `stale`.
    stale_key: Option<Digest>,
    /// For a `tools/list`, the faults that need its schemas widened.
    loosening: Vec<Arc<Armed>>,
    resend: Option<Arc<Resend>>,
    task: Option<String>,
    /// Whether the client could ask for the reply again, with `Last-Event-ID`.
    pub resumable: bool,
    /// Stands in for a call that has been recorded as unanswered, in case its reply comes on a resumed stream.
    resumed: bool,
}

#[derive(Clone)]
struct Hit {
    armed: Arc<Armed>,
    /// The armed fault itself or, for `realistic`, the one that was drawn.
    effect: Effect,
    role: Role,
    draw: Digest,
    /// Whether the operator counted a turn for it.
    granted: bool,
}

/// A status that brings no JSON-RPC reply.
#[derive(Clone, Copy)]
pub struct Refusal {
    status: http::StatusCode,
    retry_after: Option<Duration>,
}

impl Refusal {
    pub fn of(status: http::StatusCode, headers: &http::HeaderMap) -> Refusal {
        let seconds = headers.get(http::header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Refusal { status, retry_after: seconds.map(Duration::from_secs) }
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// What the agent is to get.
pub enum Delivery {
    Message {
        text: Text,
        changed: bool,
    },
    Status {
        code: u16,
        retry_after: Option<Duration>,
    },
    /// A cut connection, in the middle of this message if there is one.
    Cut(Option<Text>),
}

impl Call {
    fn new(run: Arc<Run>, stage: Option<Arc<Stage>>, request: Arc<Request>) -> Box<Call> {
        Box::new(Call {
            run,
            stage,
            reply_id: request.id.clone(),
            request,
            began: Instant::now(),
            recording: None,
            answer: Answer::default(),
            truth: None,
            only_text: None,
            hits: Vec::new(),
            claim: None,
            unused: Vec::new(),
            holds: Vec::new(),
            place: None,
            guarding: None,
            asks_about: Vec::new(),
            stale_key: None,
            loosening: Vec::new(),
            resend: None,
            task: None,
            resumable: false,
            resumed: false,
        })
    }

    /// Whether the reply can go out as it arrives, because nothing will change or hold it.
    pub fn is_plain(&self) -> bool {
        self.hits.is_empty() && self.holds.is_empty() && self.loosening.is_empty()
    }

    pub fn holds_reply(&self) -> bool {
        self.has_role(Role::holds)
    }

    /// Whether even the head of an SSE response must wait: to give nothing at all, to give another status, or to let a
    /// whole batch run before it is cut.
    pub fn keeps_head_back(&self, in_batch: bool) -> bool {
        self.hits.iter().any(|hit| match hit.role {
            Role::Withholds { .. } => !in_batch,
            Role::Breaks { by_status, .. } => in_batch || by_status,
            _ => false,
        })
    }

    pub fn has_role(&self, test: impl Fn(Role) -> bool) -> bool {
        self.hits.iter().any(|hit| test(hit.role))
    }

    /// Says that the request has gone to the server.
    pub fn forwarded(&mut self) {
        self.answer.executed = true;
    }

    pub fn refused(mut self: Box<Self>, Refusal { status, retry_after }: Refusal) {
        self.answer.retry_after_ms = retry_after.map(millis);
        self.answer.input_required = status.is_redirection();
        (self.answer.http_status, self.answer.true_outcome) = (Some(status.as_u16()), Some(Outcome::HttpError));
        self.pass_over_faults(Some(Remark::NoTrueReply).filter(|_| !status.is_redirection()));
        self.end_guarding();
        self.close(Outcome::HttpError, None);
    }

    /// Ends the call on a reply that is relayed without being read.
    pub fn unread(mut self: Box<Self>) {
        self.answer.unread = true;
        self.pass_over_faults(Some(Remark::NoTrueReply));
        self.end_guarding();
        self.close(Outcome::Ok, None);
    }

    /// Ends the call because the server's reply broke off. If the server closed its stream on purpose and the client can
    /// resume it, the call stays open.
    pub fn stream_ended(mut self: Box<Self>, cleanly: bool) {
        if cleanly && self.resumable {
            let awaited = Awaited::Resumption(self.request.client.key(self.reply_id.as_str()));
            return self.run.clone().parking.park(awaited, self);
        }
        self.pass_over_faults(Some(Remark::NoTrueReply));
        self.end_guarding();
    }

    fn note(&mut self, fault: &Armed, remark: Remark) {
        self.answer.notes.push(Note { fault: fault.name().into(), remark });
    }

    fn did_not_fire(&mut self, hit: &Hit, remark: Option<Remark>) {
        if !self.has_fired(hit) {
            remark.inspect(|remark| self.note(&hit.armed, *remark));
            self.unused.extend(hit.granted.then(|| hit.armed.name().into()));
        }
    }

    /// An `approval` fault fires when a question comes, which is before the reply.
    fn has_fired(&self, hit: &Hit) -> bool {
        self.answer.faults.iter().any(|fired| fired == hit.armed.name())
    }

    fn pass_over_faults(&mut self, remark: Option<Remark>) {
        self.pass_over(|_| true, remark);
    }

    /// Takes off the call the faults that would play such a role in it.
    fn pass_over(&mut self, role: impl Fn(Role) -> bool, remark: Option<Remark>) {
        let passed: Vec<Hit> = self.hits.extract_if(.., |hit| role(hit.role)).collect();
        for hit in passed {
            self.did_not_fire(&hit, remark);
        }
    }

    /// Records what the agent got.
    fn close(&mut self, outcome: Outcome, shown: Option<Text>) {
        self.resumable = false;
        self.give_back_turns();
        self.report_to_guard(outcome, shown.as_ref());
        self.remember_values(outcome, shown.as_ref());
        let mut answer = std::mem::take(&mut self.answer);
        answer.outcome = outcome;
        if let Some(recording) = self.recording.take() {
            self.run.recorder.answered(
                recording,
                answer,
                Replies { shown, truth: self.truth.take(), only_text: self.only_text.take() },
            );
        }
    }

    fn give_back_turns(&mut self) {
        if let Some(mut claim) = self.claim.take().filter(|_| !self.unused.is_empty()) {
            claim.faults.retain(|(name, _)| self.unused.contains(name));
            drop(self.run.sidecar.uplink.send(Notice::Refund { claim, whole: self.answer.faults.is_empty() }));
        }
    }

    /// A later write may name something by a value that this read supplied.
    fn remember_values(&self, outcome: Outcome, shown: Option<&Text>) {
        let Some(shown) = shown.filter(|_| outcome == Outcome::Ok && !self.request.is_list()) else { return };
        if self.run.arming.load().may_hide_a_write && self.run.only_reads(&self.request.name) {
            self.run.recent_results.add(shown.as_str(), Time::now());
        }
    }
}

/// A call that is dropped before its reply went out got none: the client left, or the server did.
impl Drop for Call {
    fn drop(&mut self) {
        if self.resumable {
            self.await_resumption();
        }
        if self.task.is_some() && self.truth.is_none() {
            // Its result may have been fetched from another pod.
            self.answer.unread = true;
            self.pass_over_faults(Some(Remark::NoTrueReply));
            self.end_guarding();
            return self.close(Outcome::Ok, None);
        }
        for hit in std::mem::take(&mut self.hits) {
            match hit.role {
                Role::Delays | Role::Withholds { .. } => self.answer.faults.push(hit.armed.name().into()),
                _ => self.did_not_fire(&hit, Some(Remark::NoTrueReply)),
            }
        }
        self.close(Outcome::NoReply, None);
    }
}
