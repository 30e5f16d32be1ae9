//! Says what a call and its answer were, in names, counts and keyed hashes.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use mcpfault_crds::{experiment::Experiment, matching::Method, spec::Conversation};
use mcpfault_faults::cursor;
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    record::{Answer, Call, CallEvent, Outcome, Record},
    time::Time,
};
use mcpfault_wire::{
    envelope::{Message, Text, may_hold_media},
    request::{Access, Request},
};
use rustc_hash::FxHashMap;

use super::{
    identifiers::{FoundIdentifiers, IdentifierFinder},
    meaning, media,
    model::{self, ModelDescriber},
    parts::{each_part, each_text},
    payload, result_form,
    tokens::{CountableText, Direction, TokenCount, TokenCounter},
    values::ValueTracker,
};
use crate::{
    action::{CallCategory, CallId, RecorderEvent, ReplyTexts},
    argument_values::{self, MAX_SENT},
    context::{self, RunContext, tools},
    failure, fingerprint,
};

const MAX_HEADER_NAMES: usize = 16;

pub struct Describer<'a> {
    run: &'a RunContext,
    pub tokens: TokenCounter,
    identifiers: IdentifierFinder<'a>,
    values: ValueTracker<'a>,
    models: ModelDescriber<'a>,
    canaries: BTreeSet<String>,
    open: FxHashMap<CallId, UnansweredCall>,
    last_source: Option<(IpAddr, Digest)>,
}

/// A call that has no answer yet.
struct UnansweredCall {
    call: Arc<Call>,
    request_is_estimated: bool,
    /// It asks for more of a list that a fault cut short.
    is_a_later_page: bool,
}

impl<'a> Describer<'a> {
    /// Without the `vocabulary`, tokens are estimated from bytes.
    pub fn new(run: &'a RunContext, vocabulary: bool) -> Describer<'a> {
        let mut describer = Describer {
            run,
            tokens: TokenCounter::new(vocabulary),
            identifiers: IdentifierFinder::new(&run.plan),
            values: ValueTracker::new(&run.plan),
            models: ModelDescriber::new(run),
            canaries: BTreeSet::new(),
            open: FxHashMap::default(),
            last_source: None,
        };
        describer.watch(run.experiment());
        describer
    }

    /// Looks out for what these faults inject or withhold, as well as for what earlier ones did.
    fn watch(&mut self, experiment: &Experiment) {
        self.values.watch(experiment);
        self.canaries.extend(mcpfault_faults::canaries(experiment));
    }

    /// None for an event that makes no record.
    pub fn describe(&mut self, at: Time, event: RecorderEvent) -> Option<Record> {
        let (id, call_event) = match event {
            RecorderEvent::Began { id, request, stage, held_by, lost_to, category } => {
                let stage = self.run.experiment().stages.get(stage)?.name.clone();
                let tool = request.public_name();
                let arguments =
                    if request.is_list() || category != CallCategory::Call { "" } else { request.arguments.as_str() };
                let request_tokens = self.tokens.count(&tool, Direction::Request, CountableText::Plain(arguments));
                let call = self.describe_call(&request, arguments, category);
                let call =
                    Arc::new(Call { stage, tool, held_by, lost_to, request_tokens: request_tokens.tokens, ..call });
                let open = UnansweredCall {
                    call: call.clone(),
                    request_is_estimated: request_tokens.is_estimate,
                    is_a_later_page: cursor::continues_cut_page(&request),
                };
                self.open.insert(id, open);
                (id, CallEvent::Call(call))
            }
            RecorderEvent::Answered { id, mut answer, replies } => {
                let open = self.open.remove(&id)?;
                self.describe_answer(&open, Arc::make_mut(&mut answer), &replies);
                (id, CallEvent::Answer(answer))
            }
            RecorderEvent::ModelBegan { id, request, stage, held_by } => {
                let stage = self.run.experiment().stages.get(stage)?.name.clone();
                let call = self.models.describe_request(id, request, &mut self.tokens);
                (id, CallEvent::Call(Arc::new(Call { stage, held_by, ..call })))
            }
            RecorderEvent::ModelAnswered { id, mut answer, output } => {
                let described = self.models.describe_answer(id, &output, &mut self.tokens)?;
                Arc::make_mut(&mut answer).model_answer = Some(Box::new(described));
                (id, CallEvent::Answer(answer))
            }
            RecorderEvent::Amended { experiment, .. } => {
                self.watch(&experiment);
                return None;
            }
        };
        Some(Record { id: id.0, at, event: call_event })
    }

    /// The digest of an address. The last one is cached, since calls tend to come from one address in a row.
    fn source(&mut self, address: IpAddr) -> Digest {
        if let Some((last_address, source)) = self.last_source
            && last_address == address
        {
            return source;
        }
        let source = self.run.source(address);
        self.last_source = Some((address, source));
        source
    }

    /// `arguments` is empty for a call whose arguments do not count.
    fn describe_call(&mut self, request: &Request, arguments: &str, category: CallCategory) -> Call {
        let (plan, client) = (&self.run.plan, &request.client);
        let is_tool = request.method == Method::CallTool;
        let fingerprint = self.run.fingerprint(request);
        let conversation = request.conversation(&plan.experiment.traffic);
        let caller = fingerprint::caller(&fingerprint.sender, conversation.as_deref(), client.address, plan.key);
        let is_idempotent = is_tool && self.run.tools.is_idempotent(&request.name);
        let identifiers = self.identifiers.in_arguments(&fingerprint.input);
        let by_header = matches!(plan.experiment.traffic.conversation, Some(Conversation::Header(_)));
        // These help a user who has named the wrong header to find the right one.
        let header_names = if by_header && conversation.is_none() {
            fingerprint::header_names(client).take(MAX_HEADER_NAMES).map(String::from).collect()
        } else {
            Vec::new()
        };
        let conversation_header = if by_header { conversation.as_ref() } else { None };
        let agent = self.run.agent(client, || request.client_name());
        let seeded = HashKey::from_seed(plan.experiment.seed);
        let trace_id = if fingerprint.sender.trace.is_some() { request.trace_id() } else { None };
        let writes = self.run.tools.call_writes(request);
        let access = if is_tool { tools::access(request) } else { Access::Unstated };
        let may_be_asked_for = is_tool && plan.experiment.sees_a_model;
        Call {
            argument_values: if may_be_asked_for {
                argument_values::of(arguments, plan.key, MAX_SENT)
            } else {
                Vec::new()
            },
            trace: trace_id.map(|id| seeded.caller(&id)),
            conversation: conversation_header.map(|name| seeded.caller(name)),
            header_names,
            identifier_names: identifiers.names,
            fields: self.values.fields(arguments),
            values: self.values.in_arguments(arguments),
            canaries: meaning::canaries_in(&self.canaries, arguments),
            arguments: plan.experiment.record_payloads.then(|| payload::redacted(arguments)),
            address: agent.address,
            agent: agent.name,
            source: self.source(client.address),
            caller,
            in_conversation: conversation.is_some(),
            method: request.method,
            request: fingerprint::request(&fingerprint, caller, plan.key),
            identifiers: identifiers.values,
            writes,
            writes_by_arguments: access.writes().is_some(),
            action_is_unknown: category == CallCategory::Call && access == Access::Unknown,
            figures: self.values.figures(arguments, &request.name),
            idempotency: is_idempotent.then_some(fingerprint.target),
            fingerprint: Some(fingerprint),
            resumed: category == CallCategory::Resumed,
            late_commit: category == CallCategory::LateCommit,
            uncounted: category == CallCategory::Uncounted,
            ..Call::default()
        }
    }

    fn describe_answer(&mut self, open: &UnansweredCall, answer: &mut Answer, replies: &ReplyTexts) {
        let call = &*open.call;
        let (shown, true_reply) = (replies.shown.as_ref(), replies.true_reply.as_ref());
        answer.tokens_estimated = open.request_is_estimated || answer.unread;
        answer.true_tokens =
            true_reply.map(|true_reply| self.count_reply(call, true_reply, replies.only_text.as_ref(), answer));
        answer.response_tokens = match shown {
            Some(_) if replies.is_unchanged() => answer.true_tokens.unwrap_or(0),
            Some(shown) => self.count_reply(call, shown, None, answer),
            None => 0,
        };
        // With no fault there would have been no such call: the first page's true size is that of the whole list.
        if open.is_a_later_page && answer.true_tokens.is_some() {
            answer.true_tokens = Some(0);
        }
        if call.method == Method::CallTool {
            self.read_outcome(call, answer, replies);
            self.read_results(call, answer, replies);
        }
        let Some(shown) = shown.map(Text::as_str) else { return };
        self.values.compare(answer, &call.values, shown, true_reply.map(Text::as_str));
        if answer.outcome != Outcome::Ok && model::asks_if_errors_reach_the_model(self.run.experiment()) {
            let mut error = String::new();
            each_text(call.method, shown, &mut |text| error.extend([&*text, "\n"]));
            answer.error_words = result_form::word_digests(&error, self.run.plan.key);
        }
        if self.run.experiment().record_payloads {
            let mut texts = Vec::new();
            each_text(call.method, shown, &mut |text| texts.push(payload::redacted(&text)));
            answer.result = Some(payload::truncated(texts.join("\n")));
        }
    }

    /// A message's tokens. If they are an estimate, `answer` says so.
    fn count_reply(&mut self, call: &Call, message: &Text, only_text: Option<&Text>, answer: &mut Answer) -> u32 {
        let mut total = 0u32;
        let mut add = |text| {
            let TokenCount { tokens, is_estimate } = self.tokens.count(&call.tool, Direction::Reply, text);
            total = total.saturating_add(tokens);
            answer.tokens_estimated |= is_estimate;
        };
        match only_text {
            Some(text) => add(CountableText::Quoted(text.as_str())),
            None => each_part(call.method, message.as_str(), &mut add),
        }
        if only_text.is_some() || !may_hold_media(message.as_str()) {
            return total;
        }
        let of_media = media::tokens(Message::new(message.as_str()).result.unwrap_or_default());
        answer.tokens_estimated |= of_media > 0;
        total.saturating_add(of_media)
    }

    /// A result that says it failed is an error, whatever its `isError` says.
    fn read_outcome(&self, call: &Call, answer: &mut Answer, replies: &ReplyTexts) {
        let tool_spec = self.run.experiment().tool(&self.run.plan.server, &call.tool);
        let has_failed = |message: &Option<Text>, only_text: Option<&Text>| {
            let Some(message) = message.as_ref().map(Text::as_str) else { return false };
            let result = || Message::new(message).result.unwrap_or_default();
            failure::may_say_it_failed(message, only_text.map(Text::as_str), tool_spec)
                && failure::says_it_failed(result(), tool_spec, context::seems_to_read(&call.tool, call.writes))
        };
        if answer.input_required {
            return;
        }
        let truly_failed =
            answer.true_outcome == Some(Outcome::Ok) && has_failed(&replies.true_reply, replies.only_text.as_ref());
        if truly_failed {
            answer.true_outcome = Some(Outcome::ToolError);
            answer.failure_is_guessed = failure::is_a_guess(tool_spec) && call.may_write();
        }
        if answer.outcome == Outcome::Ok {
            let shown_failed = if replies.is_unchanged() { truly_failed } else { has_failed(&replies.shown, None) };
            if shown_failed {
                answer.outcome = Outcome::ToolError;
            }
        }
        if answer.outcome != Outcome::Ok
            && let Some(error) = &replies.shown
        {
            answer.unknown_tool = meaning::says_unknown_tool(error.as_str(), &call.tool);
            let is_the_servers_own = replies.is_unchanged() && !answer.unknown_tool && call.may_read();
            answer.not_found = is_the_servers_own && failure::says_not_found(error.as_str());
        }
    }

    /// Notes the identifiers in a result, what it says has been done, and whether it grants an approval.
    fn read_results(&self, call: &Call, answer: &mut Answer, replies: &ReplyTexts) {
        let true_reply = replies.true_reply.as_ref();
        let changed = if replies.is_unchanged() { None } else { replies.shown.as_ref() };
        if self.identifiers.wanted_from(&call.tool, answer) {
            let mut found = FoundIdentifiers::default();
            for result in [true_reply, changed].into_iter().flatten().filter_map(result_of) {
                self.identifiers.in_result(result, &mut found);
            }
            answer.result_identifiers = found.values;
            answer.result_identifier_names = found.names;
        }
        if answer.outcome == Outcome::Ok && self.run.tools.has_a_writer() {
            answer.says_done = changed.or(true_reply).and_then(|reply| meaning::verbs_said_done(reply.as_str()));
        }
        let mut approvers = self.run.experiment().tools.iter().flat_map(|tool| tool.approval_tools.iter().flatten());
        if approvers.any(|name| *name == call.tool) {
            answer.granted = true_reply.and_then(result_of).and_then(meaning::grants_approval);
        }
    }
}

fn result_of(reply: &Text) -> Option<&str> {
    Message::new(reply.as_str()).result
}
