//! Rebuilds an analysis from a trace.

use std::{collections::BTreeMap, sync::Arc};

use mcpfault_crds::{experiment::Experiment, matching::Method, spec::Tool, status::Totals};
use mcpfault_protocol::{
    record::{Answer, Call, CallEvent, Record},
    time::Time,
};
use serde::{Deserialize, Serialize};

use crate::{
    Analysis, Exposures, RecordOrigin, RunEnding,
    replies::{Span, SpanOptions, TaskSummary},
    trace::{FORMAT_VERSION, RunFacts, TraceLine, facts},
};

/// A call that has had no answer yet, with its sidecar's id for it.
#[derive(Clone, Serialize, Deserialize)]
pub struct OpenCall {
    pub(crate) seq: u64,
    pub(crate) id: u64,
    pub(crate) began: Time,
    pub(crate) origin: RecordOrigin,
    pub(crate) call: Call,
}

impl Analysis {
    /// For the last line of the trace.
    pub fn facts(&self) -> Box<RunFacts> {
        Box::new(RunFacts {
            format_version: FORMAT_VERSION,
            seed: self.run.experiment.seed,
            stage_starts: self.run.stage_starts.clone(),
            ending: if self.finished { self.run.ending.clone() } else { None },
            blind_spots: self.run.blind_spots.all().copied().collect(),
            lost_records: self.lost_records,
            unread: self.unread.clone(),
            calls: self.last_seq,
            readings: self.run.readings.clone(),
            interruptions: self.run.interruptions.clone(),
            edited_stages: self.run.edited.then(|| self.run.experiment.stages.clone()),
            stages_over: self.run.stages_over,
            turned_away: self.turned_away.clone(),
            unguarded: self.unguarded,
            lists: self.lists.clone(),
            bypasses: self.run.bypasses.clone(),
            notes: self.run.notes.clone(),
            task_summary: self
                .replies
                .summary()
                .map(|summary| TaskSummary { rulings: summary.rulings.without_quotes(), ..summary }),
            exposed: self.exposures.exposed.clone(),
            carried: (self.carried != Totals::default()).then(|| self.carried.clone()),
        })
    }

    /// Analyses a saved trace, perhaps with other checks than it was made with.
    pub fn replay(experiment: Experiment, lines: &[TraceLine]) -> Analysis {
        Analysis::replay_for_transcript(experiment, lines, None)
    }

    /// Like [`Self::replay`], where a transcript is to be recorded afterwards. If that has spans, they give the model's bill.
    pub fn replay_for_transcript(
        experiment: Experiment,
        lines: &[TraceLine],
        transcript: Option<Vec<Span>>,
    ) -> Analysis {
        let facts = facts(lines);
        let mut analysis = Analysis::from_facts(experiment, facts);
        if transcript.is_some() {
            analysis.expect_a_transcript();
        }
        let spans = transcript.unwrap_or_default();
        if spans.iter().any(|span| span.usage.is_some()) {
            analysis.replies.set_summary(None);
            analysis.listen_for_spans(SpanOptions { takes_all: true, ..SpanOptions::default() }, None);
        }
        let last = lines.iter().map(TraceLine::ended).max().unwrap_or_default();
        let cut_off = (last.shifted(1), RunEnding::Aborted("the trace stops before the run's end".into()));
        let (ended, ending) = facts.and_then(|facts| facts.ending.clone()).unwrap_or(cut_off);
        analysis.end(ended, ending);
        // Any call may be among the lines that are missing.
        let made = facts.map(|facts| facts.calls).or(lines.last().map(|line| line.seq)).unwrap_or(0);
        analysis.replies.lacks_steps = made > lines.len() as u64;
        analysis.lose_records(made.saturating_sub(lines.len() as u64), Time::default(), Time::MAX);
        analysis.feed(lines, &[]);
        for span in spans {
            analysis.record_span(span);
        }
        analysis.finish();
        analysis
    }

    /// An analysis that has all of a run's facts, and none of its calls yet.
    pub(crate) fn from_facts(mut experiment: Experiment, facts: Option<&RunFacts>) -> Analysis {
        let Some(facts) = facts.cloned() else { return Analysis::new(Arc::new(experiment)) };
        experiment.seed = facts.seed;
        experiment.sees_a_model |= facts.task_summary.as_ref().is_some_and(|summary| summary.sees_a_model);
        for edited in facts.edited_stages.iter().flatten() {
            for stage in &mut experiment.stages {
                if stage.name == edited.name {
                    stage.faults.clone_from(&edited.faults);
                }
            }
        }
        let mut analysis = Analysis::new(Arc::new(experiment));
        analysis.unread = facts.unread;
        analysis.lost_records = facts.lost_records;
        analysis.turned_away = facts.turned_away;
        analysis.unguarded = facts.unguarded;
        for tool in facts.lists.0.values().flat_map(|list| &list.writers) {
            analysis.replies.add_writer(tool, &analysis.run.experiment);
        }
        analysis.replies.set_summary(facts.task_summary);
        analysis.lists = facts.lists;
        analysis.exposures = Exposures::resume(facts.exposed);
        analysis.carried = facts.carried.unwrap_or_default();
        let run = &mut analysis.run;
        run.stages_over = facts.stages_over;
        run.stage_starts = facts.stage_starts;
        run.bypasses = facts.bypasses;
        run.notes = facts.notes;

        run.readings = facts.readings;
        run.interruptions = facts.interruptions;
        run.edited = facts.edited_stages.is_some();
        for spot in facts.blind_spots {
            run.blind_spots.add(spot);
        }
        analysis
    }

    pub(crate) fn feed(&mut self, lines: &[TraceLine], open: &[OpenCall]) {
        let mut events = Vec::new();
        for line in lines {
            // Counted down from the top, clear of the ids that sidecars gave the open calls.
            let id = u64::MAX - line.seq;
            let event =
                |at, content| StoredEvent { at, seq: line.seq, id, server: &line.server, pod: &line.pod, content };
            events.push(event(line.began(), StoredContent::Call(&line.call)));
            events.push(event(line.ended(), StoredContent::Answer(&line.answer)));
        }
        for OpenCall { seq, id, began, origin: RecordOrigin { server, pod }, call } in open {
            events.push(StoredEvent {
                at: *began,
                seq: *seq,
                id: *id,
                server,
                pod,
                content: StoredContent::Call(call),
            });
        }
        // The sort is stable, so an answer that took no time stays after its call.
        events.sort_by_key(|event| (event.at, event.seq));
        let experiment = self.run.experiment.clone();
        let mut origins = BTreeMap::new();
        for StoredEvent { at, seq, id, server, pod, content } in events {
            let event = match content {
                StoredContent::Answer(answer) => CallEvent::Answer(Arc::new(answer.clone())),
                StoredContent::Call(call) => {
                    let stage = experiment.stages.iter().position(|stage| stage.name == call.stage).unwrap_or(0);
                    self.enter_stage(stage.max(self.run.stage_starts.len().saturating_sub(1)), at);
                    self.set_next_seq(seq);
                    CallEvent::Call(Arc::new(as_declared(call, experiment.tool(server, &call.tool))))
                }
            };
            let new = || Arc::new(RecordOrigin { server: server.into(), pod: pod.into() });
            self.record(origins.entry((server, pod)).or_insert_with(new), Record { id, at, event });
        }
    }
}

/// A call or its answer, on its way from a trace to being a record again.
struct StoredEvent<'a> {
    at: Time,
    seq: u64,
    id: u64,
    server: &'a str,
    pod: &'a str,
    content: StoredContent<'a>,
}

enum StoredContent<'a> {
    Call(&'a Call),
    Answer(&'a Answer),
}

/// A stored call, with what the experiment now says of its tool.
fn as_declared(call: &Call, facts: Option<&Tool>) -> Call {
    let mut call = call.clone();
    if let Some(facts) = facts
        && call.method == Method::CallTool
    {
        call.declare(facts);
    }
    call
}
