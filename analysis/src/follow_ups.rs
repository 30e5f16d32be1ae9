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

/// A fallback or status tool, by its place in `FollowUps::tools`.
type ToolId = usize;

pub struct FollowUps {
    experiment: Arc<Experiment>,
    tools: Vec<String>,
    /// By the `seq` of the troubled call.
    watched: HashMap<u64, Watched>,
    waiting: HashMap<(ToolId, Link), BTreeSet<u64>>,
    last_use: LruCache<(ToolId, Digest), LastUse>,
    /// The `seq` of the last call whose search under a link gave up.
    last_cut: LruCache<(ToolId, Link), u64>,
}

struct Watched {
    seen: Arc<Seen>,
    in_result: Vec<Digest>,
    links: Vec<Link>,
    roles: Vec<(ToolId, Recovery)>,
    /// The kinds of follow-up that someone used for it who may or may not be its caller.
    used_by_unknown: BTreeSet<Recovery>,
}

/// The `seq` of a caller's last answered call to a follow-up tool.
#[derive(Default)]
struct LastUse {
    any: u64,
    with_no_link: u64,
    /// The last that was related to nothing, with the names of its identifiers.
    in_vain: (u64, Vec<Digest>),
}

impl FollowUps {
    pub fn new(experiment: Arc<Experiment>) -> FollowUps {
        let named = experiment.tools.iter().flat_map(|tool| tool.fallbacks.iter().chain(&tool.status_tools));
        FollowUps {
            tools: named.flatten().cloned().collect(),
            experiment,
            watched: HashMap::new(),
            waiting: HashMap::new(),
            last_use: LruCache::new(MAX_REMEMBERED),
            last_cut: LruCache::new(MAX_REMEMBERED),
        }
    }

    /// From now on, calls to its fallbacks and status tools find this call. Watching it again has each of them find it once more.
    pub fn watch(&mut self, seen: &Arc<Seen>, in_result: &[Digest]) {
        let roles = self.follow_up_tools_of(seen);
        if roles.is_empty() {
            return;
        }
        let watched = self.watched.entry(seen.seq).or_insert_with(|| Watched {
            seen: seen.clone(),
            in_result: Vec::new(),
            links: Vec::new(),
            roles,
            used_by_unknown: BTreeSet::new(),
        });
        for value in in_result {
            if watched.in_result.len() < MAX_VALUES_EACH && !watched.in_result.contains(value) {
                watched.in_result.push(*value);
            }
        }
        watched.links = links_of(&seen.call, &watched.in_result);
        for (tool, _) in &watched.roles {
            for link in &watched.links {
                self.waiting.entry((*tool, *link)).or_default().insert(seen.seq);
            }
        }
    }

    pub fn forget(&mut self, seq: u64) {
        let Some(watched) = self.watched.remove(&seq) else { return };
        for (tool, _) in &watched.roles {
            stop_waiting(&mut self.waiting, *tool, &watched);
        }
    }

    /// The watched calls for which this is a related fallback or status call. `is_informed`: the agent learned something
    /// from it. Then they are not found again by calls to the same tool.
    pub fn related(&mut self, seen: &Seen, in_result: &[Digest], is_informed: bool) -> Vec<(Arc<Seen>, Recovery)> {
        let Some(tool) = self.tool_named(&seen.call.tool) else { return Vec::new() };
        let mut links = links_of(&seen.call, in_result);
        let has_no_link = links.is_empty();
        links.sort_by_key(|link| self.waiting.get(&(tool, *link)).map_or(0, BTreeSet::len));
        let mut found: Vec<(Arc<Seen>, Recovery)> = Vec::new();
        let mut found_by_a_rare_value = false;
        for link in links {
            // Once a rare value has shown what the call is about, one that many calls share says little.
            let is_crowded = self.waiting.get(&(tool, link)).is_some_and(|calls| calls.len() > MAX_PASSED_OVER);
            if is_crowded && found_by_a_rare_value {
                self.last_cut.insert((tool, link), seen.seq);
                continue;
            }
            for seq in self.search(tool, link, seen, is_informed) {
                let Some(watched) = self.watched.get(&seq) else { continue };
                found.extend(watched.role_of(tool).map(|how| (watched.seen.clone(), how)));
                found_by_a_rare_value |= !is_crowded;
                if is_informed {
                    stop_waiting(&mut self.waiting, tool, watched);
                }
            }
        }
        if is_informed {
            self.note_use(tool, seen, has_no_link, found.is_empty());
        }
        found.sort_by_key(|(troubled, _)| troubled.seq);
        found.dedup_by_key(|(troubled, _)| troubled.seq);
        found
    }

    /// Whether such a follow-up has been made, after call `since`, in a call that can be neither tied to this one nor ruled out.
    pub fn is_unrelatable(&self, seq: u64, since: u64, kinds: &[Recovery]) -> bool {
        let Some(watched) = self.watched.get(&seq) else { return false };
        let is_unrelatable = |(tool, how): &(ToolId, Recovery)| {
            let last = self.last_use.peek(&(*tool, watched.seen.call.caller));
            // As when a refund is for an order, and the status call lists a customer's.
            let was_by_other_names = last.is_some_and(|LastUse { in_vain: (used, names), .. }| {
                *used > since && !names.iter().any(|name| watched.seen.call.identifier_names.contains(name))
            });
            let last = last.map_or(0, |last| if watched.links.is_empty() { last.any } else { last.with_no_link });
            let was_cut = |link: &Link| self.last_cut.peek(&(*tool, *link)).is_some_and(|cut| *cut > since);
            let was_out_of_reach = !watched.links.is_empty() && watched.links.iter().all(was_cut);
            last > since || was_by_other_names || was_out_of_reach || watched.used_by_unknown.contains(how)
        };
        watched.roles.iter().filter(|(_, how)| kinds.contains(how)).any(is_unrelatable)
    }

    fn search(&mut self, tool: ToolId, link: Link, seen: &Seen, is_informed: bool) -> Vec<u64> {
        let mut related = Vec::new();
        let mut passed_over = 0;
        let earlier = self.waiting.get(&(tool, link)).into_iter().flat_map(|calls| calls.range(..seen.seq).rev());
        for seq in earlier {
            if passed_over == MAX_PASSED_OVER {
                self.last_cut.insert((tool, link), seen.seq);
                break;
            }
            let Some(watched) = self.watched.get_mut(seq) else { continue };
            let sameness = match watched.seen.request == seen.request {
                true => Sameness::No,
                false => relation(&watched.seen.call, &watched.in_result, &seen.call),
            };
            match sameness {
                Sameness::Yes => related.push(*seq),
                Sameness::CannotTell(_) if is_informed => watched.used_by_unknown.extend(watched.role_of(tool)),
                Sameness::CannotTell(_) | Sameness::No => {}
            }
            if sameness != Sameness::Yes || !is_informed {
                passed_over += 1;
            }
        }
        related
    }

    fn note_use(&mut self, tool: ToolId, seen: &Seen, has_no_link: bool, is_in_vain: bool) {
        let key = (tool, seen.call.caller);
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

    fn tool_named(&self, tool: &str) -> Option<ToolId> {
        self.tools.iter().position(|name| name == tool)
    }

    fn follow_up_tools_of(&self, seen: &Seen) -> Vec<(ToolId, Recovery)> {
        let Some(facts) = self.experiment.tool(&seen.origin.server, &seen.call.tool) else { return Vec::new() };
        let status = facts.status_tools.iter().flatten().map(|name| (name, Recovery::StatusCheck));
        let fallbacks = facts.fallbacks.iter().flatten().map(|name| (name, Recovery::Fallback));
        status.chain(fallbacks).filter_map(|(name, how)| Some((self.tool_named(name)?, how))).collect()
    }
}

impl Watched {
    fn role_of(&self, tool: ToolId) -> Option<Recovery> {
        self.roles.iter().find(|(own, _)| *own == tool).map(|(_, how)| *how)
    }
}

fn stop_waiting(waiting: &mut HashMap<(ToolId, Link), BTreeSet<u64>>, tool: ToolId, watched: &Watched) {
    for link in &watched.links {
        let Some(calls) = waiting.get_mut(&(tool, *link)) else { continue };
        calls.remove(&watched.seen.seq);
        if calls.is_empty() {
            waiting.remove(&(tool, *link));
        }
    }
}
