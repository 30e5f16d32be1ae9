//! What happened in a run, in the order of time: the story that someone tells after a game day.

use jiff::Timestamp;
use mcpfault_protocol::time::Time;
use serde::{Deserialize, Serialize};

use crate::finding::Finding;

/// Of each kind that is noted as it happens. A large fleet's pods must not crowd out the steering.
const MAX_EVENTS_EACH: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimelineEvent {
    pub time: Timestamp,
    pub kind: EventKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EventKind {
    Steering,
    Stage,
    FirstHit,
    Pod,
    Interruption,
    Abort,
    End,
}

/// The part of the story that no other fact of the run holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TimelineNotes {
    events: Vec<TimelineEvent>,
    first_hits: Vec<FirstHit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct FirstHit {
    stage: String,
    fault: String,
    time: Time,
    agent: String,
    tool: String,
}

impl TimelineNotes {
    pub fn add(&mut self, kind: EventKind, message: String, time: Time) {
        let message = match self.events.iter().filter(|event| event.kind == kind).count() {
            ..MAX_EVENTS_EACH => message,
            MAX_EVENTS_EACH => "later events of this kind are left out".into(),
            _ => return,
        };
        self.events.push(TimelineEvent { time: time.into(), kind, message });
    }

    pub(crate) fn events(&self) -> Vec<TimelineEvent> {
        let first_hit = |FirstHit { fault, time, agent, tool, .. }: &FirstHit| TimelineEvent {
            time: (*time).into(),
            kind: EventKind::FirstHit,
            message: format!("fault {fault} hit its first call: {tool}, from {agent}"),
        };
        self.events.iter().cloned().chain(self.first_hits.iter().map(first_hit)).collect()
    }

    pub(crate) fn observe(&mut self, finding: &Finding) {
        let Finding::Answered { observed, answer, .. } = finding else { return };
        let call = &observed.call;
        for fault in &answer.faults {
            let is_same = |hit: &FirstHit| hit.fault == *fault && hit.stage == call.stage;
            // A call that was held is answered after later ones.
            if self.first_hits.iter().any(|hit| is_same(hit) && hit.time <= observed.began) {
                continue;
            }
            self.first_hits.retain(|hit| !is_same(hit));
            let (stage, agent, tool) = (call.stage.clone(), call.agent.clone(), call.label());
            self.first_hits.push(FirstHit { stage, fault: fault.clone(), time: observed.began, agent, tool });
        }
    }
}
