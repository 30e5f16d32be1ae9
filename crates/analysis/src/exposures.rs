//! The hidden writes that could still be retried while a pod took calls with no guard.

use std::collections::BTreeSet;

use hashlink::LruCache;
use jiff::Timestamp;
use mcpfault_protocol::{digest::Digest, record::Answer};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::{
    finding::ObservedCall,
    plural::{and_list, count},
};

/// Past it they are only counted.
const MAX_LISTED: usize = 1000;
const MAX_PODS: usize = 20;
const MAX_CALLS_REMEMBERED: usize = 50_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExposedWrite {
    /// As `hiddenWrite` in the trace.
    pub id: Digest,
    /// When the agent sent it.
    pub time: Timestamp,
    pub server: String,
    pub tool: String,
    /// The `seq` of its call, and who made it. Absent if the call's record was lost.
    pub call: Option<u64>,
    pub agent: Option<String>,
    /// The first pod that could have taken its retry with no guard.
    pub unguarded_pod: String,
}

/// It is stored with the trace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ExposedWrites {
    pub writes: Vec<ExposedWrite>,
    /// The listed writes, and any that there was no room to list.
    pub count: u64,
    pub pods: BTreeSet<String>,
    /// An operator died with more hidden writes than it could store.
    pub may_be_more: bool,
    /// Whether any came before the verdict. Later ones are listed, and leave it as it was.
    pub is_before_verdict: bool,
}

impl ExposedWrites {
    pub fn is_empty(&self) -> bool {
        *self == ExposedWrites::default()
    }

    pub fn warning(&self) -> Option<String> {
        if self.is_empty() {
            return None;
        }
        let pods = and_list(&self.pods);
        let mut warning = format!(
            "{} could be retried on a pod with no guard ({pods}), and may have run twice: see exposedWrites in the report",
            count(self.count, "hidden write")
        );
        if self.may_be_more {
            warning += ". There may be more, since there was no room to store them all";
        }
        Some(warning)
    }
}

pub struct Exposures {
    pub exposed: ExposedWrites,
    counted: FxHashSet<Digest>,
    /// The `seq` and the agent of the latest hidden writes.
    calls: LruCache<Digest, (u64, String)>,
}

impl Default for Exposures {
    fn default() -> Exposures {
        Exposures::resume(ExposedWrites::default())
    }
}

impl Exposures {
    pub fn resume(exposed: ExposedWrites) -> Exposures {
        let counted = exposed.writes.iter().map(|write| write.id).collect();
        Exposures { exposed, counted, calls: LruCache::new(MAX_CALLS_REMEMBERED) }
    }

    /// A write that has been counted already is not counted again.
    pub fn add(&mut self, id: Digest, time: Timestamp, (server, tool): (&str, &str), pod: &str) {
        self.add_pod(pod);
        if !self.counted.insert(id) {
            return;
        }
        self.exposed.count += 1;
        if self.exposed.writes.len() < MAX_LISTED {
            let (call, agent) = self.calls.peek(&id).cloned().unzip();
            let (server, tool, unguarded_pod) = (server.into(), tool.into(), pod.into());
            self.exposed.writes.push(ExposedWrite { id, time, server, tool, call, agent, unguarded_pod });
        }
    }

    pub fn add_unknown(&mut self, pod: &str) {
        self.add_pod(pod);
        self.exposed.may_be_more = true;
    }

    /// A call's record may come before its write is exposed, or after.
    pub fn note_call(&mut self, observed: &ObservedCall, answer: &Answer) {
        let Some(id) = answer.hidden_write else { return };
        self.calls.insert(id, (observed.seq, observed.call.agent.clone()));
        if self.counted.contains(&id)
            && let Some(write) = self.exposed.writes.iter_mut().find(|write| write.id == id)
        {
            write.call = Some(observed.seq);
            write.agent = Some(observed.call.agent.clone());
        }
    }

    fn add_pod(&mut self, pod: &str) {
        if self.exposed.pods.len() < MAX_PODS && !self.exposed.pods.contains(pod) {
            self.exposed.pods.insert(pod.into());
        }
    }
}
