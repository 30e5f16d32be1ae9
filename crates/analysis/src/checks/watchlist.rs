//! Earlier calls that a check is waiting on, found again by the later calls that are related to them.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use hashlink::LinkedHashMap;
use mcpfault_protocol::{
    digest::Digest,
    record::Answer,
    sameness::{Sameness, Uncertainty},
    time::Time,
};

use super::evidence::{TOO_MANY, UNRELATABLE, explain};
use crate::{
    checks::related::{RelationKey, links_of, relation},
    finding::ObservedCall,
};

const MAX_WATCHED: usize = 20_000;
/// Of the calls that share one link, only the latest are looked at.
const MAX_EACH_LINK: usize = 64;
/// Of one caller's kinds of call, only so many are told apart.
const MAX_KINDS: usize = 256;

pub struct WatchedCall {
    pub observed: Arc<ObservedCall>,
    pub answer: Arc<Answer>,
    at: Time,
}

#[derive(Default)]
pub struct Watchlist {
    calls: LinkedHashMap<u64, WatchedCall>,
    by_link: HashMap<RelationKey, BTreeSet<u64>>,
    /// For each caller with no conversation: how many of its watched calls have each set of identifier names.
    kinds: HashMap<Digest, HashMap<Vec<Digest>, u32>>,
    overflowed: bool,
}

fn names(observed: &ObservedCall, answer: &Answer) -> Vec<Digest> {
    observed.call.identifier_names.iter().chain(&answer.result_identifier_names).copied().collect()
}

impl Watchlist {
    pub fn add(&mut self, observed: &Arc<ObservedCall>, answer: &Arc<Answer>, at: Time) {
        for link in links_of(&observed.call, &answer.result_identifiers) {
            self.by_link.entry(link).or_default().insert(observed.seq);
        }
        if !observed.call.in_conversation {
            let kinds = self.kinds.entry(observed.call.caller).or_default();
            let names = names(observed, answer);
            if kinds.len() < MAX_KINDS || kinds.contains_key(&names) {
                *kinds.entry(names).or_default() += 1;
            }
        }
        self.calls.insert(observed.seq, WatchedCall { observed: observed.clone(), answer: answer.clone(), at });
        if self.calls.len() > MAX_WATCHED
            && let Some((&oldest, _)) = self.calls.front()
        {
            self.overflowed = true;
            self.remove(oldest);
        }
    }

    pub fn remove(&mut self, seq: u64) {
        let Some(WatchedCall { observed, answer, .. }) = self.calls.remove(&seq) else { return };
        for link in links_of(&observed.call, &answer.result_identifiers) {
            let Some(calls) = self.by_link.get_mut(&link) else { continue };
            calls.remove(&seq);
            if calls.is_empty() {
                self.by_link.remove(&link);
            }
        }
        if let Some(kinds) = self.kinds.get_mut(&observed.call.caller) {
            kinds.entry(names(&observed, &answer)).and_modify(|calls| *calls -= 1);
            kinds.retain(|_, calls| *calls > 0);
            if kinds.is_empty() {
                self.kinds.remove(&observed.call.caller);
            }
        }
    }

    /// The watched calls that are related to this one, and had been answered when it began. The latest comes first.
    pub fn before(&self, observed: &ObservedCall, answer: &Answer) -> impl Iterator<Item = &WatchedCall> {
        self.linked(observed, answer).filter(|(_, sameness)| *sameness == Sameness::Yes).map(|(watched, _)| watched)
    }

    /// Why some watched call can be neither tied to this one nor ruled out.
    pub fn doubt(&self, observed: &ObservedCall, answer: &Answer) -> Option<&'static str> {
        if self.linked(observed, answer).any(|(_, sameness)| matches!(sameness, Sameness::CannotTell(_))) {
            return Some(explain(Uncertainty::Who));
        }
        let own = names(observed, answer);
        let mut kinds = self.kinds.get(&observed.call.caller).into_iter().flat_map(HashMap::keys);
        if kinds.any(|theirs| theirs.iter().all(|name| !own.contains(name))) {
            return Some(UNRELATABLE);
        }
        // A link that many calls share is not searched to its end. That hides nothing if the call has a rarer one.
        let is_crowded = |link: &RelationKey| self.by_link.get(link).is_some_and(|calls| calls.len() > MAX_EACH_LINK);
        let mut own_links = links_of(&observed.call, &[]);
        own_links.retain(|link| !matches!(link, RelationKey::AnyonesValue(_)));
        (!own_links.is_empty() && own_links.iter().all(is_crowded)).then_some(TOO_MANY)
    }

    fn linked<'a>(
        &'a self,
        observed: &ObservedCall,
        answer: &Answer,
    ) -> impl Iterator<Item = (&'a WatchedCall, Sameness)> + use<'a> {
        let links =
            if self.calls.is_empty() { Vec::new() } else { links_of(&observed.call, &answer.result_identifiers) };
        let lists = links.iter().filter_map(|link| self.by_link.get(link));
        let calls: BTreeSet<u64> = lists.flat_map(|calls| calls.iter().rev().take(MAX_EACH_LINK)).copied().collect();
        let began = observed.began;
        let call = observed.call.clone();
        let earlier =
            calls.into_iter().rev().filter_map(|seq| self.calls.get(&seq)).filter(move |watched| watched.at <= began);
        earlier
            .map(move |watched| (watched, relation(&watched.observed.call, &watched.answer.result_identifiers, &call)))
    }

    /// Why the lack of a related call proves nothing: older ones have been forgotten.
    pub fn overflow_doubt(&self) -> Option<&'static str> {
        self.overflowed.then_some(TOO_MANY)
    }
}
