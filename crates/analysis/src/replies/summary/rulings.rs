//! The count of how replies were judged, with the first few cases as evidence.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{check_report::Evidence, tally::MAX_AGENTS};

const MAX_EVIDENCE: usize = 20;

/// By the name of each check.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rulings(pub(crate) BTreeMap<String, RulingCounts>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RulingCounts {
    pub samples: u64,
    pub wrong: u64,
    pub unsure: u64,
    /// The first few wrong replies, and the first few that could not be judged.
    pub wrongs: Vec<Evidence>,
    pub doubts: Vec<Evidence>,
    /// The agents whose replies were wrong.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub agents: BTreeSet<String>,
}

impl RulingCounts {
    pub fn fine(&self) -> u64 {
        self.samples.saturating_sub(self.unsure + self.wrong)
    }
}

impl Rulings {
    pub fn add(&mut self, more: &Rulings) {
        for (check, more) in &more.0 {
            let count = self.0.entry(check.clone()).or_default();
            count.samples += more.samples;
            count.wrong += more.wrong;
            count.unsure += more.unsure;
            let room = MAX_AGENTS.saturating_sub(count.agents.len());
            count.agents.extend(more.agents.iter().take(room).cloned());
            for (kept, more) in [(&mut count.wrongs, &more.wrongs), (&mut count.doubts, &more.doubts)] {
                let room = MAX_EVIDENCE.saturating_sub(kept.len());
                kept.extend(more.iter().take(room).cloned());
            }
        }
    }

    pub(crate) fn without_quotes_of_doubts(mut self) -> Rulings {
        for case in self.0.values_mut().flat_map(|count| &mut count.doubts) {
            case.reply = None;
        }
        self
    }

    /// Fit for a trace, which holds nothing that was said.
    pub(crate) fn without_quotes(mut self) -> Rulings {
        for case in self.0.values_mut().flat_map(|count| count.wrongs.iter_mut().chain(&mut count.doubts)) {
            case.reply = None;
            case.conversation = None;
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
