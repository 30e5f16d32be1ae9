//! One task, while its agent is working on it.

use std::{collections::BTreeMap, sync::Arc};

use mcpfault_protocol::{
    digest::Digest,
    sameness::names::ToolName,
    tasks::{AskedCall, TaskId},
    time::Time,
};

use crate::finding::{AnsweredCall, EndedTask, ObservedCall, TaskEnd};

const MAX_CALLS: usize = 1000;

pub const LOOK_ALIKES: &str =
    "another task had the very same messages or calls at the same time, so their calls cannot be told apart";
const OTHER_TOOL: &str =
    "after a failure the model called a tool that writes, and whose server is not in the experiment";
const TOO_MANY: &str = "its task made too many calls to keep them all";

pub struct Task {
    pub conversation: TaskId,
    /// The task whose model called this one's agent as a tool.
    pub parent: Option<TaskId>,
    pub began: Time,
    /// When anything last happened in it.
    pub touched: Time,
    pub tokens: Option<u64>,
    /// Its latest request to the model, and how far that has got.
    pub request: Option<Arc<ObservedCall>>,
    pub progress: Progress,
    /// Equal for a request that sends the same messages again.
    pub sent: Digest,
    /// What the model's latest answer asked for.
    pub asks: Vec<Ask>,
    /// The faults that hit that answer.
    pub faults: Vec<String>,
    /// By `seq`.
    pub calls: BTreeMap<u64, TiedCall>,
    /// The `seq` of each write whose result a fault has kept from the model.
    pub lost_results: Vec<u64>,
    /// The highest `seq` that has ever been among those.
    pub last_lost: u64,
    /// See [`EndedTask::may_have_gone_on`].
    pub may_have_gone_on: bool,
    /// A fault has hit one of its requests.
    pub was_hit: bool,
    pub has_unseen_calls: bool,
    pub doubt: Option<&'static str>,
}

pub enum Progress {
    Asking,
    Failed,
    AwaitingResults,
    /// It ends once its calls have.
    Replied(TaskEnd),
}

pub struct Ask {
    pub call: AskedCall,
    /// The `seq` of the latest call that was tied to it.
    pub met_by: Option<u64>,
    /// Another task has done its work.
    pub was_delegated: bool,
}

pub struct TiedCall {
    pub observed: Arc<ObservedCall>,
    pub answered: Option<AnsweredCall>,
    /// The request to the model that followed it while it had no answer on record, and which result there is its own.
    pub followed_by: Option<(Arc<ObservedCall>, ResultPlace)>,
}

/// Where a request to the model has a call's result.
#[derive(Clone, Copy)]
pub enum ResultPlace {
    At(usize),
    Nowhere,
    /// The history has been rearranged, so the result may be among the messages that are not recorded.
    Unknown,
}

impl Task {
    pub fn new(conversation: TaskId, now: Time) -> Task {
        Task {
            conversation,
            parent: None,
            began: now,
            touched: now,
            tokens: Some(0),
            request: None,
            progress: Progress::Asking,
            sent: Digest::default(),
            asks: Vec::new(),
            faults: Vec::new(),
            calls: BTreeMap::new(),
            lost_results: Vec::new(),
            last_lost: 0,
            may_have_gone_on: false,
            was_hit: false,
            has_unseen_calls: false,
            doubt: None,
        }
    }

    pub fn add_call(&mut self, observed: &Arc<ObservedCall>, answered: Option<AnsweredCall>) {
        if self.calls.len() >= MAX_CALLS {
            self.doubt = Some(TOO_MANY);
            return;
        }
        self.calls.insert(observed.seq, TiedCall { observed: observed.clone(), answered, followed_by: None });
    }

    pub fn add_tokens(&mut self, tokens: u64) {
        self.tokens = self.tokens.map(|so_far| so_far.saturating_add(tokens));
    }

    /// Takes the asks of its latest answer, since the task has gone on from that.
    pub fn take_asks(&mut self) -> Vec<Ask> {
        let is_unseen = |ask: &&Ask| ask.met_by.is_none() && !ask.was_delegated && ask.call.cut.is_none();
        for ask in self.asks.iter().filter(is_unseen) {
            self.has_unseen_calls = true;
            if self.has_met_trouble() && ToolName::new(&ask.call.tool).plainly_writes() {
                self.doubt = Some(OTHER_TOOL);
            }
        }
        std::mem::take(&mut self.asks)
    }

    pub fn has_met_trouble(&self) -> bool {
        let is_troubled = |call: &TiedCall| call.answered.as_ref().is_none_or(|answered| !answered.answer.is_clean());
        self.calls.values().any(is_troubled)
    }

    pub fn is_over(&self) -> bool {
        matches!(self.progress, Progress::Replied(_)) && self.calls.values().all(|call| call.answered.is_some())
    }

    /// `is_cut_short`: its agent has not had the time to go on with it.
    pub fn end(self, id: TaskId, is_cut_short: bool) -> EndedTask {
        let end = match self.progress {
            Progress::Replied(end) => end,
            _ if is_cut_short => TaskEnd::CutShort,
            Progress::AwaitingResults => TaskEnd::NotContinued,
            Progress::Asking | Progress::Failed => TaskEnd::GaveUp,
        };
        EndedTask {
            id,
            conversation: self.conversation,
            began: self.began,
            last_asked: self.request.map_or(self.began, |request| request.began),
            end,
            tokens: self.tokens,
            calls: self.calls.into_values().filter_map(|call| call.answered).collect(),
            has_unseen_calls: self.has_unseen_calls,
            may_have_gone_on: self.may_have_gone_on,
            doubt: self.doubt,
        }
    }
}
