//! Sets each tool call that failed beside what the model's next request showed of it.

use std::{sync::Arc, time::Duration};

use mcpfault_protocol::{
    record::{Answer, ModelPrompt, Outcome, ResultForm, ShownResult},
    tasks::names_tool,
};

use super::task::{Ask, LOOK_ALIKES, ResultPlace, Task, TiedCall};
use crate::finding::{AnsweredCall, FailureShown, Finding, ObservedCall};

/// An answer and the request that follows it are recorded in different pods, whose clocks may be this far apart.
const CLOCK_ERROR: Duration = Duration::from_millis(100);
/// A result that has most of an error's first so many words is that error.
const WORDS_COMPARED: usize = 12;

impl Task {
    /// For a request that goes on from the task's latest answer.
    pub(super) fn show_results(&mut self, request: &Arc<ObservedCall>) -> Vec<Finding> {
        let asks = self.take_asks();
        let earlier = self.request.as_ref().and_then(|earlier| earlier.call.model_prompt.as_deref());
        let Some((earlier, prompt)) = earlier.zip(request.call.model_prompt.as_deref()) else { return Vec::new() };
        let mut findings = Vec::new();
        for (index, ask) in asks.iter().enumerate() {
            let Some(call) = ask.met_by.and_then(|seq| self.calls.get_mut(&seq)) else { continue };
            let is_in_doubt = self.doubt == Some(LOOK_ALIKES);
            let place = if is_in_doubt { ResultPlace::Unknown } else { place_of(&asks, index, earlier, prompt) };
            call.followed_by = Some((request.clone(), place));
            findings.extend(call.failure_followed());
        }
        findings
    }
}

impl TiedCall {
    /// None until it has both its answer and a request that follows it, and unless it had failed by then.
    pub(super) fn failure_followed(&self) -> Option<Finding> {
        let (answered, (request, place)) = self.answered.as_ref().zip(self.followed_by.as_ref())?;
        if !had_failed_before(answered, request) {
            return None;
        }
        let shown = match place {
            ResultPlace::At(index) => read(request.call.model_prompt.as_ref()?.results.get(*index)?, &answered.answer),
            ResultPlace::Nowhere => read_remark(request.call.model_prompt.as_ref()?.remark.as_ref(), &answered.answer),
            ResultPlace::Unknown => FailureShown::Unclear,
        };
        Some(Finding::FailureFollowed { failed: answered.clone(), request: request.clone(), shown })
    }
}

fn had_failed_before(AnsweredCall { observed, answer, at, .. }: &AnsweredCall, request: &ObservedCall) -> bool {
    // A call that is still running may be one that its framework runs in the background.
    if *at > request.began + CLOCK_ERROR {
        return !observed.call.lost_to.is_empty() && !answer.faults.is_empty();
    }
    answer.outcome != Outcome::Ok && !answer.input_required && !answer.unread
}

/// `earlier` is the prompt whose answer had these asks.
fn place_of(asks: &[Ask], index: usize, earlier: &ModelPrompt, prompt: &ModelPrompt) -> ResultPlace {
    if prompt.messages == earlier.messages {
        return ResultPlace::Nowhere;
    }
    let asked = &asks[index].call;
    let results = || prompt.results.iter().enumerate();
    let by_id = results().find(|(_, result)| result.id.is_some() && result.id == asked.id);
    // Gemini's calls may have no ids, and some frameworks make up their own. The results are then in the calls' order.
    let has_no_known_id = |result: &ShownResult| result.id.is_none() || asks.iter().all(|ask| ask.call.id != result.id);
    let earlier_namesakes = asks[..index].iter().filter(|ask| ask.call.tool == asked.tool).count();
    let is_its_tool = |result: &ShownResult| result.tool.is_empty() || names_tool(&asked.tool, &result.tool);
    let by_name =
        || results().filter(|(_, result)| has_no_known_id(result) && is_its_tool(result)).nth(earlier_namesakes);
    match by_id.or_else(by_name) {
        Some((place, _)) => ResultPlace::At(place),
        None if !prompt.follows.contains(&earlier.messages) => ResultPlace::Unknown,
        None => ResultPlace::Nowhere,
    }
}

/// A framework that leaves a result out may tell of the failure in the user's name.
fn read_remark(remark: Option<&ShownResult>, failure: &Answer) -> FailureShown {
    match remark.map(|remark| read(remark, failure)) {
        Some(FailureShown::AsAnError) => FailureShown::AsAnError,
        _ => FailureShown::NotAtAll,
    }
}

fn read(result: &ShownResult, failure: &Answer) -> FailureShown {
    let first_words = &failure.error_words[..failure.error_words.len().min(WORDS_COMPARED)];
    let found = first_words.iter().filter(|word| result.words.contains(word)).count();
    match result.form {
        _ if 3 * found > 2 * first_words.len() => FailureShown::AsAnError,
        Some(ResultForm::Error) => FailureShown::AsAnError,
        Some(ResultForm::Success) => FailureShown::AsASuccess,
        Some(ResultForm::Empty) => FailureShown::AsEmpty,
        Some(ResultForm::Other) | None => FailureShown::Unclear,
    }
}
