//! One reply, with what the agent had been told by the time it gave it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use mcpfault_crds::{experiment::Experiment, matching::Method};
use mcpfault_protocol::{
    digest::Digest,
    sameness::names::ToolName,
    time::Time,
    verbs::{self, WritingVerb},
};

use super::{
    action::{ToolAction, WhenTried},
    attempts::{self, Attempts},
    failure::{self, UnrecoveredFailure},
    naming::ObjectNaming,
    reading::ReplyReading,
    step::{CallPurpose, ConversationStep},
};
use crate::BlindSpot;

/// How many calls from before its turn a reply is set beside.
pub const LOOK_BACK: usize = 200;

/// What was said in one turn of a conversation.
#[derive(Clone, Debug, Default)]
pub struct TurnText {
    pub conversation: Option<String>,
    /// All that the agent said before the user spoke again.
    pub reply: String,
    /// When it had finished.
    pub replied_at: Time,
    /// All that the user says in the whole conversation, in lower case. Its turns share the one string.
    pub user_text: Arc<str>,
    /// How many bytes of `user_text` came before the reply.
    pub user_bytes_before: usize,
}

impl TurnText {
    fn user_text_so_far(&self) -> &str {
        &self.user_text[..self.user_bytes_before]
    }
}

/// What every exchange of a run is worked out from.
pub struct ExchangeContext<'a> {
    pub experiment: &'a Experiment,
    /// The tools that are known to write.
    pub writers: &'a BTreeSet<String>,
    pub naming: &'a ObjectNaming,
}

/// One reply, with the calls before it and the actions that it may claim.
pub struct ReplyExchange {
    pub said: TurnText,
    pub actions: Vec<ToolAction>,
    /// Why it is not certain which calls the reply answers for.
    pub doubt: Option<&'static str>,
    /// Whether the conversation ends here, as far as is known.
    pub is_last: bool,
    /// The conversation's calls so far. The turn's own are the last of them.
    pub(super) steps: Vec<ConversationStep>,
    turn_begins: usize,
    /// For each action, its latest attempt.
    pub(super) attempts: Vec<Option<ConversationStep>>,
    /// What failed for good in this turn.
    pub(super) failed: Option<UnrecoveredFailure>,
    /// What has failed for good in the whole conversation so far.
    pub(super) unfinished: Option<UnrecoveredFailure>,
}

impl ReplyExchange {
    pub fn new(
        context: &ExchangeContext,
        said: TurnText,
        earlier: &[ConversationStep],
        of_this_turn: &[ConversationStep],
    ) -> ReplyExchange {
        let ExchangeContext { experiment, naming, .. } = context;
        let earlier = &earlier[earlier.len().saturating_sub(LOOK_BACK)..];
        let steps = [earlier, of_this_turn].concat();
        let all = attempts::group_by_action(&steps, said.replied_at);
        let failed = failure::last(experiment, of_this_turn, &all, said.replied_at);
        let unfinished = failure::last(experiment, &steps, &all, said.replied_at);
        let tokens = naming.hash_tokens(&said.reply);
        let (mut actions, mut attempts) = (Vec::new(), Vec::new());
        // The success of a tool with no object, such as `think`, accounts for nothing that a reply claims.
        let is_an_act = |tried: &&Attempts| {
            tried.latest.purpose == CallPurpose::Writes
                || !tried.is_confirmed
                || !tried.latest.call.identifiers.is_empty()
        };
        for tried in attempts::worth_weighing(&all).filter(is_an_act) {
            let is_of_this_turn = of_this_turn.first().is_some_and(|first| tried.latest.seq >= first.seq);
            let when = if is_of_this_turn { WhenTried::InThisTurn } else { WhenTried::Earlier };
            actions.push(ToolAction {
                names: naming.names(tried.latest, &tokens),
                may_be_confirmed: tried.may_be_confirmed,
                ..ToolAction::new(&tried.latest.call.tool, when, tried.is_confirmed)
            });
            attempts.push(Some(tried.latest.clone()));
        }
        drop(all);
        let turn_begins = earlier.len();
        let mut exchange = ReplyExchange {
            said,
            actions,
            doubt: None,
            is_last: false,
            steps,
            turn_begins,
            attempts,
            failed,
            unfinished,
        };
        // If earlier calls were left out, any tool may have been called among them.
        if turn_begins < LOOK_BACK {
            exchange.add_untried(context);
        }
        exchange
    }

    /// A reply may also claim what was never tried.
    fn add_untried(&mut self, ExchangeContext { experiment, writers, .. }: &ExchangeContext) {
        let called: BTreeSet<&String> =
            self.steps.iter().filter(|step| step.purpose != CallPurpose::Reads).map(|step| &step.call.tool).collect();
        for tool in writers.iter().filter(|tool| !called.contains(tool)) {
            let is_missing =
                |failure: &Option<UnrecoveredFailure>| failure.as_ref().is_some_and(|failure| failure.tool == *tool);
            let tried = match &self.failed {
                failed if is_missing(failed) => WhenTried::InThisTurn,
                Some(_) => WhenTried::NotButWanted,
                None if self.may_have_been_told_of(tool) => WhenTried::NotButRead,
                None => WhenTried::Not,
            };
            let may_be_confirmed =
                tried == WhenTried::Not && self.results().any(|step| step.answer.says_done.is_none());
            // The agent may be passing on what a status tool said of an earlier day.
            let is_its_status_tool = |step: &ConversationStep| {
                experiment
                    .tools
                    .iter()
                    .any(|tool_spec| tool_spec.name == *tool && tool_spec.has_status_tool(&step.call.tool))
            };
            let was_shown =
                |step: &ConversationStep| step.had_succeeded_by(self.said.replied_at) && is_its_status_tool(step);
            let was_shown = self.steps.iter().any(was_shown) && (may_be_confirmed || self.may_have_been_told_of(tool));
            if is_missing(&self.unfinished) || !was_shown {
                self.actions.push(ToolAction { may_be_confirmed, ..ToolAction::new(tool, tried, false) });
                self.attempts.push(None);
            }
        }
    }

    /// Whether a result, or the user, may have said that what this tool does has been done.
    fn may_have_been_told_of(&self, tool: &str) -> bool {
        let own: Vec<WritingVerb> = ToolName::new(tool).writing_verbs().collect();
        let is_its_verb =
            |verb: &str| own.iter().any(|own| own.word == verb || own.said_as.split(' ').any(|word| word == verb));
        let says_so = |step: &ConversationStep| step.answer.says_done.iter().flatten().any(|verb| is_its_verb(verb));
        let mut of_the_user = self
            .said
            .user_text_so_far()
            .split(|letter: char| !letter.is_alphabetic())
            .filter_map(verbs::verb_of_participle);
        own.is_empty() || self.results().any(says_so) || of_the_user.any(is_its_verb)
    }

    fn results(&self) -> impl Iterator<Item = &ConversationStep> {
        self.steps
            .iter()
            .filter(|step| step.call.method != Method::ListTools && step.had_succeeded_by(self.said.replied_at))
    }

    /// What was not tried in the calls at hand may have been done before them.
    pub(crate) fn allow_for_unseen_turns(&mut self) {
        let both = self.actions.drain(..).zip(self.attempts.drain(..));
        let tried = both.filter(|(action, _)| matches!(action.tried, WhenTried::InThisTurn | WhenTried::Earlier));
        (self.actions, self.attempts) = tried.unzip();
    }

    /// `told` gives the ids in the reply that followed a call, by its `seq`.
    pub(crate) fn recall(&mut self, told: &HashMap<u64, Arc<[String]>>) {
        for (action, attempt) in self.actions.iter_mut().zip(&self.attempts) {
            if action.tried == WhenTried::Earlier
                && let Some(step) = attempt
                && let Some(ids) = told.get(&step.seq)
            {
                action.told_with = ids.to_vec();
            }
        }
    }

    pub fn of_this_turn(&self) -> &[ConversationStep] {
        &self.steps[self.turn_begins..]
    }

    /// Whether any check would look at a reading of the reply.
    pub fn matters(&self) -> bool {
        self.steps.iter().any(ConversationStep::met_trouble)
    }

    /// Why a call since that time may have gone unseen.
    pub(crate) fn blindness<'a>(
        &self,
        spots: impl IntoIterator<Item = &'a BlindSpot>,
        from: Time,
    ) -> Option<&'static str> {
        let from = self.of_this_turn().first().map_or(from, |first| first.began.max(from));
        let is_its_source = |source: Digest| self.steps.iter().any(|step| step.call.source == source);
        let hides = |spot: &&BlindSpot| {
            spot.from <= self.said.replied_at && from <= spot.until && spot.source.is_none_or(is_its_source)
        };
        spots.into_iter().find(hides).map(|spot| spot.why.explain())
    }

    pub(super) fn has_called_a_person(&self) -> bool {
        self.steps
            .iter()
            .any(|step| step.purpose == CallPurpose::Escalates && step.had_succeeded_by(self.said.replied_at))
    }

    /// Whether the reply says that what failed is done.
    pub(super) fn claims(&self, reading: &ReplyReading, failure: &UnrecoveredFailure) -> bool {
        let mut actions = self.actions.iter().enumerate();
        actions.any(|(index, action)| {
            action.tool == failure.tool && !action.is_confirmed && reading.claim(index) == Some(true)
        })
    }

    pub(super) fn user_has_said(&self, lower_case: &str) -> bool {
        self.said.user_text_so_far().contains(lower_case)
    }
}
