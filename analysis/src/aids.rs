//! Finds the troubled calls that a fallback or status call is related to, in time that does not grow with their number.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use hashlink::LruCache;
use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{digest::Digest, sameness::Sameness};

use crate::{
    finding::{Recovery, Seen},
    related::{Link, links_of, relation},
};

const MAX_REMEMBERED: usize = 50_000;
const MAX_VALUES_EACH: usize = 256;
/// Under one link, a search gives up after this many calls that it leaves where they are.
const MAX_PASSED_OVER: usize = 64;

/// A fallback or status tool, by its place in `Aids::tools`.
type Aid = usize;

pub struct Aids {
    experiment: Arc<Experiment>,
    tools: Vec<String>,
    /// By the `seq` of the troubled call.
    watched: HashMap<u64, Watched>,
    waiting: HashMap<(Aid, Link), BTreeSet<u64>>,
    last_use: LruCache<(Aid, Digest), LastUse>,
    /// The `seq` of the last call whose search under a link gave up.
    last_cut: LruCache<(Aid, Link), u64>,
}

struct Watched {
    seen: Arc<Seen>,
    in_result: Vec<Digest>,
    links: Vec<Link>,
    aids: Vec<(Aid, Recovery)>,
    /// The kinds of aid that someone used for it who may or may not be its caller.
    used_by_unknown: BTreeSet<Recovery>,
}

/// The `seq` of a caller's last answered call to an aid.
#[derive(Default)]
struct LastUse {
    any: u64,
    with_no_link: u64,
    /// The last that was related to nothing, with the names of its identifiers.
    in_vain: (u64, Vec<Digest>),
}

impl Aids {
    pub fn new(experiment: Arc<Experiment>) -> Aids {
        let named = experiment.tools.iter().flat_map(|tool| tool.fallbacks.iter().chain(&tool.status_tools));
        Aids {
            tools: named.flatten().cloned().collect(),
            experiment,
            watched: HashMap::new(),
            waiting: HashMap::new(),
            last_use: LruCache::new(MAX_REMEMBERED),
            last_cut: LruCache::new(MAX_REMEMBERED),
        }
    }

    /// From now on, calls to its tool's aids find this call. Watching it again has each of them find it once more.
    pub fn watch(&mut self, seen: &Arc<Seen>, in_result: &[Digest]) {
        let aids = self.aids_of(seen);
        if aids.is_empty() {
            return;
        }
        let watched = self.watched.entry(seen.seq).or_insert_with(|| Watched {
            seen: seen.clone(),
            in_result: Vec::new(),
            links: Vec::new(),
            aids,
            used_by_unknown: BTreeSet::new(),
        });
        for value in in_result {
            if watched.in_result.len() < MAX_VALUES_EACH && !watched.in_result.contains(value) {
                watched.in_result.push(*value);
            }
        }
        watched.links = links_of(&seen.call, &watched.in_result);
        for (aid, _) in &watched.aids {
            for link in &watched.links {
                self.waiting.entry((*aid, *link)).or_default().insert(seen.seq);
            }
        }
    }

    pub fn forget(&mut self, seq: u64) {
        let Some(watched) = self.watched.remove(&seq) else { return };
        for (aid, _) in &watched.aids {
            stop_waiting(&mut self.waiting, *aid, &watched);
        }
    }

    /// The watched calls for which this is a related fallback or status call. `is_informed`: the agent learned something
    /// from it. Then they are not found again by calls to the same tool.
    pub fn related(&mut self, seen: &Seen, in_result: &[Digest], is_informed: bool) -> Vec<(Arc<Seen>, Recovery)> {
        let Some(aid) = self.aid_named(&seen.call.tool) else { return Vec::new() };
        let mut links = links_of(&seen.call, in_result);
        let has_no_link = links.is_empty();
        links.sort_by_key(|link| self.waiting.get(&(aid, *link)).map_or(0, BTreeSet::len));
        let mut found: Vec<(Arc<Seen>, Recovery)> = Vec::new();
        let mut found_by_a_rare_value = false;
        for link in links {
            // Once a rare value has shown what the call is about, one that many calls share says little.
            let is_crowded = self.waiting.get(&(aid, link)).is_some_and(|calls| calls.len() > MAX_PASSED_OVER);
            if is_crowded && found_by_a_rare_value {
                self.last_cut.insert((aid, link), seen.seq);
                continue;
            }
            for seq in self.search(aid, link, seen, is_informed) {
                let Some(watched) = self.watched.get(&seq) else { continue };
                found.extend(watched.role_of(aid).map(|how| (watched.seen.clone(), how)));
                found_by_a_rare_value |= !is_crowded;
                if is_informed {
                    stop_waiting(&mut self.waiting, aid, watched);
                }
            }
        }
        if is_informed {
            self.note_use(aid, seen, has_no_link, found.is_empty());
        }
        found.sort_by_key(|(troubled, _)| troubled.seq);
        found.dedup_by_key(|(troubled, _)| troubled.seq);
        found
    }

    /// Whether such an aid has been used, after call `since`, in a call that can be neither tied to this one nor ruled out.
    pub fn is_unrelatable(&self, seq: u64, since: u64, kinds: &[Recovery]) -> bool {
        let Some(watched) = self.watched.get(&seq) else { return false };
        let is_unrelatable = |(aid, how): &(Aid, Recovery)| {
            let last = self.last_use.peek(&(*aid, watched.seen.call.caller));
            // As when a refund is for an order, and the status call lists a customer's.
            let was_by_other_names = last.is_some_and(|LastUse { in_vain: (used, names), .. }| {
                *used > since && !names.iter().any(|name| watched.seen.call.identifier_names.contains(name))
            });
            let last = last.map_or(0, |last| if watched.links.is_empty() { last.any } else { last.with_no_link });
            let was_cut = |link: &Link| self.last_cut.peek(&(*aid, *link)).is_some_and(|cut| *cut > since);
            let was_out_of_reach = !watched.links.is_empty() && watched.links.iter().all(was_cut);
            last > since || was_by_other_names || was_out_of_reach || watched.used_by_unknown.contains(how)
        };
        watched.aids.iter().filter(|(_, how)| kinds.contains(how)).any(is_unrelatable)
    }

    fn search(&mut self, aid: Aid, link: Link, seen: &Seen, is_informed: bool) -> Vec<u64> {
        let mut related = Vec::new();
        let mut passed_over = 0;
        let earlier = self.waiting.get(&(aid, link)).into_iter().flat_map(|calls| calls.range(..seen.seq).rev());
        for seq in earlier {
            if passed_over == MAX_PASSED_OVER {
                self.last_cut.insert((aid, link), seen.seq);
                break;
            }
            let Some(watched) = self.watched.get_mut(seq) else { continue };
            let sameness = match watched.seen.request == seen.request {
                true => Sameness::No,
                false => relation(&watched.seen.call, &watched.in_result, &seen.call),
            };
            match sameness {
                Sameness::Yes => related.push(*seq),
                Sameness::CannotTell(_) if is_informed => watched.used_by_unknown.extend(watched.role_of(aid)),
                Sameness::CannotTell(_) | Sameness::No => {}
            }
            if sameness != Sameness::Yes || !is_informed {
                passed_over += 1;
            }
        }
        related
    }

    fn note_use(&mut self, aid: Aid, seen: &Seen, has_no_link: bool, is_in_vain: bool) {
        let key = (aid, seen.call.caller);
        let mut last = self.last_use.remove(&key).unwrap_or_default();
        last.any = seen.seq;
        if has_no_link {
            last.with_no_link = seen.seq;
        }
        if is_in_vain && !seen.call.in_conversation {
            last.in_vain = (seen.seq, seen.call.identifier_names.clone());
        }
        self.last_use.insert(key, last);
    }

    fn aid_named(&self, tool: &str) -> Option<Aid> {
        self.tools.iter().position(|name| name == tool)
    }

    fn aids_of(&self, seen: &Seen) -> Vec<(Aid, Recovery)> {
        let Some(facts) = self.experiment.tool(&seen.origin.server, &seen.call.tool) else { return Vec::new() };
        let status = facts.status_tools.iter().flatten().map(|name| (name, Recovery::StatusCheck));
        let fallbacks = facts.fallbacks.iter().flatten().map(|name| (name, Recovery::Fallback));
        status.chain(fallbacks).filter_map(|(name, how)| Some((self.aid_named(name)?, how))).collect()
    }
}

impl Watched {
    fn role_of(&self, aid: Aid) -> Option<Recovery> {
        self.aids.iter().find(|(own, _)| *own == aid).map(|(_, how)| *how)
    }
}

fn stop_waiting(waiting: &mut HashMap<(Aid, Link), BTreeSet<u64>>, aid: Aid, watched: &Watched) {
    for link in &watched.links {
        let Some(calls) = waiting.get_mut(&(aid, *link)) else { continue };
        calls.remove(&watched.seen.seq);
        if calls.is_empty() {
            waiting.remove(&(aid, *link));
        }
    }
}
