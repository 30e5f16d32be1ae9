//! The times when calls may have gone unseen. Nothing may be concluded from a call's absence then.

use std::{collections::BTreeMap, time::Duration};

use mcpfault_protocol::{digest::Digest, time::Time};
use serde::{Deserialize, Serialize};

/// Past these, spots are merged into wider ones, which can only make a check more doubtful.
const MAX_SOURCES: usize = 200;
const MAX_SPOTS_EACH: usize = 16;
/// Spots are noticed by looking now and then, so two this close together are one.
const CONTINUOUS: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Blindness {
    UnattachedPod,
    LostRecords,
    BypassingConnection,
    UnreadTraffic,
    TurnedAway,
}

impl Blindness {
    pub fn explain(self) -> &'static str {
        match self {
            Blindness::UnattachedPod => "a selected pod had no sidecar for a time",
            Blindness::LostRecords => "records were lost",
            Blindness::BypassingConnection => "the caller had a connection that bypassed the sidecar",
            Blindness::UnreadTraffic => "some of the caller's traffic could not be read",
            Blindness::TurnedAway => "connections were turned away before their calls could be read",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlindSpot {
    pub why: Blindness,
    /// Whose calls may have been missed. None: anyone's.
    pub source: Option<Digest>,
    pub from: Time,
    pub until: Time,
}

#[derive(Default)]
pub struct BlindSpots(BTreeMap<Option<Digest>, Vec<BlindSpot>>);

impl BlindSpots {
    pub fn add(&mut self, mut spot: BlindSpot) {
        if self.0.len() >= MAX_SOURCES && !self.0.contains_key(&spot.source) {
            spot.source = None;
        }
        let spots = self.0.entry(spot.source).or_default();
        let full = spots.len() >= MAX_SPOTS_EACH;
        if let Some(last) = spots.last_mut()
            && (full || spot.from - last.until <= CONTINUOUS)
        {
            last.from = last.from.min(spot.from);
            last.until = last.until.max(spot.until);
        } else {
            spots.push(spot);
        }
    }

    /// Why anyone's calls may have been missed since this time.
    pub fn of_anyone_since(&self, since: Time) -> impl Iterator<Item = Blindness> {
        self.0.get(&None).into_iter().flatten().filter(move |spot| spot.until >= since).map(|spot| spot.why)
    }

    pub fn all(&self) -> impl Iterator<Item = &BlindSpot> {
        self.0.values().flatten()
    }

    /// Why a call may have been missed between these times: one from `source` or, given none, from anywhere.
    pub fn between(&self, source: Option<Digest>, from: Time, until: Time) -> Option<Blindness> {
        let overlaps = |spot: &&BlindSpot| spot.until >= from && spot.from <= until;
        let found = match source {
            Some(_) => [None, source].iter().filter_map(|key| self.0.get(key)).flatten().find(overlaps),
            None => self.all().find(overlaps),
        };
        found.map(|spot| spot.why)
    }
}
