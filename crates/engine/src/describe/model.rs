//! Says what a request to a model and its answer were, in counts and keyed hashes.

use std::sync::Arc;

use mcpfault_crds::{checks::Rule, experiment::Experiment, matching::Method};
use mcpfault_protocol::record::{Call, ModelAnswer, ModelPrompt, ModelReply, ModelUsage, ResultForm, ShownResult};
use mcpfault_wire::{
    client::label,
    model::{AnswerSoFar, Prompt, PromptResult, model_in},
};
use rustc_hash::FxHashMap;

use super::{
    payload, result_form,
    tokens::{CountableText, Direction, TokenCounter},
};
use crate::{
    action::CallId,
    argument_values,
    context::RunContext,
    model::{self, ModelOutput, ModelRequest, Received},
};

/// For text that was not kept to be counted.
const BYTES_PER_TOKEN: usize = 4;

pub struct ModelDescriber<'a> {
    run: &'a RunContext,
    /// The requests that have no answer yet, each with an estimate of its tokens.
    open: FxHashMap<CallId, (Arc<ModelRequest>, u64)>,
}

/// Whether records need the words of errors and results.
pub fn asks_if_errors_reach_the_model(experiment: &Experiment) -> bool {
    experiment.checks.iter().any(|check| matches!(check.settings.rule, Rule::ErrorsReachModel(_)))
}

impl<'a> ModelDescriber<'a> {
    pub fn new(run: &'a RunContext) -> ModelDescriber<'a> {
        ModelDescriber { run, open: FxHashMap::default() }
    }

    pub fn describe_request(&mut self, id: CallId, request: Arc<ModelRequest>, tokens: &mut TokenCounter) -> Call {
        let (plan, client) = (&self.run.plan, &request.client);
        let prompt = request.prompt().ok();
        let mut described = prompt.map(|prompt| self.describe_prompt(prompt)).unwrap_or_default();
        if described.model.is_empty() {
            described.model = label(model_in(&client.url).unwrap_or_default());
        }
        let agent = self.run.agent(client, || None);
        let caller = self.run.model_caller(client, plan.key);
        let call = Call {
            address: agent.address,
            agent: agent.name,
            source: self.run.source(client.address),
            caller,
            method: Method::Model,
            request: plan.key.join(caller, described.messages),
            writes: Some(false),
            arguments: if plan.experiment.record_payloads { prompt.map(latest_messages) } else { None },
            model_prompt: Some(Box::new(described)),
            ..Call::default()
        };
        let estimate = prompt.map_or(0, |prompt| match prompt.take_text_to_count() {
            Some(text) => count(tokens, Direction::Request, &text),
            None => prompt.text_bytes.div_ceil(BYTES_PER_TOKEN) as u64,
        });
        self.open.insert(id, (request, estimate));
        call
    }

    /// None if its request is not on record.
    pub fn describe_answer(
        &mut self,
        id: CallId,
        output: &ModelOutput,
        tokens: &mut TokenCounter,
    ) -> Option<ModelAnswer> {
        let (request, input_estimate) = self.open.remove(&id)?;
        let (key, prompt) = (self.run.plan.key, request.prompt());
        let mut described = ModelAnswer { unread: output.unread.or(prompt.err()), ..ModelAnswer::default() };
        if let Some(given) = &output.answer {
            described.usage = Some(usage_of(given, input_estimate, tokens));
            described.streams_a_call = output.is_a_stream && given.where_to_break(request.format).is_some();
            if output.received != Received::Nothing {
                let cut = if let Received::UpTo(cut) = &output.received { Some(cut) } else { None };
                described.known_as = model::known_as(prompt.ok(), given, key);
                described.asks = model::asks_of(given, cut, key);
            }
            if output.received == Received::Whole && given.is_a_reply() {
                let asked = prompt.map(|prompt| prompt.user_texts.join("\n")).unwrap_or_default();
                described.is_reply = true;
                described.reply = Some(ModelReply::new(&given.text, &asked));
            }
        }
        Some(described)
    }

    fn describe_prompt(&self, prompt: &Prompt) -> ModelPrompt {
        let key = self.run.plan.key;
        let follows = model::follows(prompt, key);
        let opening = if follows.is_empty() { prompt.user_texts.last() } else { None };
        ModelPrompt {
            model: prompt.model.clone(),
            messages: model::messages_digest(prompt, key),
            opening: opening.map(|text| argument_values::of_text(text, key)),
            results: prompt.results.iter().map(|result| self.describe_result(result)).collect(),
            remark: self.describe_remark(prompt),
            follows,
        }
    }

    fn describe_remark(&self, prompt: &Prompt) -> Option<ShownResult> {
        let is_wanted = asks_if_errors_reach_the_model(self.run.experiment());
        if !is_wanted || !prompt.last_answer.as_ref()?.has_user_text_after_it {
            return None;
        }
        let text = prompt.user_texts.last()?.clone();
        Some(self.describe_result(&PromptResult { text, ..PromptResult::default() }))
    }

    fn describe_result(&self, result: &PromptResult) -> ShownResult {
        let key = self.run.plan.key;
        let mut shown =
            ShownResult { id: model::id_digest(&result.id, key), tool: result.tool.clone(), ..ShownResult::default() };
        if asks_if_errors_reach_the_model(self.run.experiment()) {
            shown.form = Some(if result.is_error { ResultForm::Error } else { result_form::form_of(&result.text) });
            shown.words = result_form::word_digests(&result.text, key);
        }
        shown
    }
}

/// The provider's figures or, as far as it gave none, ours.
fn usage_of(answer: &AnswerSoFar, input_estimate: u64, tokens: &mut TokenCounter) -> ModelUsage {
    let given =
        answer.usage.unwrap_or(ModelUsage { input: input_estimate, is_estimate: true, ..ModelUsage::default() });
    if !given.is_estimate {
        return given;
    }
    let of_calls = answer.calls.iter().flat_map(|call| [&call.name, &call.arguments]);
    let counted: u64 = of_calls.chain([&answer.text]).map(|text| count(tokens, Direction::Reply, text)).sum();
    ModelUsage { output: given.output.max(counted + (answer.other_bytes / BYTES_PER_TOKEN) as u64), ..given }
}

fn count(tokens: &mut TokenCounter, direction: Direction, text: &str) -> u64 {
    tokens.count("", direction, CountableText::Plain(text)).tokens.into()
}

/// What is new in a prompt, as a record may store it: the latest results, or else the user's latest words.
fn latest_messages(prompt: &Prompt) -> String {
    if prompt.results.is_empty() {
        return payload::redacted(prompt.user_texts.last().map_or("", String::as_str));
    }
    let results = Vec::from_iter(prompt.results.iter().map(|result| payload::redacted(result.text.trim_end())));
    payload::truncated(results.join("\n"))
}
