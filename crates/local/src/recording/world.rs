//! One run's world: which of the task's writes have taken effect in it, and what it has read.

use std::{
    collections::{BTreeSet, HashMap},
    time::Instant,
};

use super::{ToolRequest, rewording::Rewording};

#[derive(Default)]
pub struct World {
    /// By their indexes among the task's writes.
    pub(super) made: BTreeSet<usize>,
    /// The first write that it made after a later one to the same server.
    pub(super) made_late: Option<usize>,
    /// For each server: the index and the whole `params` of the run's latest write to it.
    pub(super) latest_writes: HashMap<String, (usize, String)>,
    pub(super) rewordings: HashMap<String, Rewording>,
    /// By server, and index among its reads.
    pub(super) reads: HashMap<(String, usize), ReadCount>,
}

#[derive(Default)]
pub(super) struct ReadCount {
    pub times: usize,
    /// Since when it has been given its last recorded answer over and over.
    pub repeated_since: Option<Instant>,
}

impl World {
    pub fn writes_made(&self) -> usize {
        self.made.len()
    }

    /// How many of the task's writes have been made, if those are its first ones, in their order. The servers were never in any other world.
    pub fn writes_in_order(&self) -> Option<usize> {
        (self.first_missed().is_none() && self.made_late.is_none()).then_some(self.made.len())
    }

    /// The first write that it has not made, though it has made a later one.
    pub(super) fn first_missed(&self) -> Option<usize> {
        (0..self.made.len()).find(|index| !self.made.contains(index))
    }

    /// The run's JSON for this server, as it would have been had its writes used the recorded words.
    pub fn as_recorded(&self, server: &str, json: &str) -> String {
        self.rewordings.get(server).map_or(json.into(), |rewording| rewording.as_recorded(json))
    }

    /// Whether the run's JSON has words that were recorded, and that its own write did not use.
    pub fn has_replaced_words(&self, server: &str, json: &str) -> bool {
        self.rewordings.get(server).is_some_and(|rewording| rewording.has_recorded_words(json))
    }

    pub(super) fn make(&mut self, index: usize, server: &str, recorded: &ToolRequest, own: &ToolRequest, params: &str) {
        self.made.insert(index);
        if self.latest_writes.get(server).is_some_and(|(latest, _)| *latest > index) {
            self.made_late.get_or_insert(index);
        }
        self.latest_writes.insert(server.into(), (index, params.into()));
        if recorded != own {
            self.rewordings.entry(server.into()).or_default().add(recorded, own);
        }
    }
}
