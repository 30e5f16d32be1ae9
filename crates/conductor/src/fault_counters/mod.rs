//! Decides which matching calls a fault hits: `match.agents`, `when` and `maxFaults`, counted over all pods.

mod agent_quotas;
mod realistic_mix;
mod rewordings;

use std::{collections::HashMap, sync::Arc};

use hashlink::LruCache;
use mcpfault_crds::{
    experiment::{Experiment, Fault, Stage},
    faults::Failure,
    matching::{Per, among},
};
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    link::{Claim, Grant},
    record::{Call, Remark},
};

use self::{agent_quotas::AgentQuotas, realistic_mix::CallerFailures, rewordings::FirstWordings};

/// The most counters of each kind that a stage keeps. Past it, the one unused for longest starts again from zero.
const MAX_COUNTERS: usize = 100_000;

pub struct FaultCounters {
    /// As it is now, with any edit.
    pub experiment: Arc<Experiment>,
    key: HashKey,
    calls_hit: u64,
    /// The counters below are this stage's. Each key starts with a hash of the fault's name, so that it lasts through an edit.
    stage: usize,
    per_experiment: HashMap<Digest, CallCounts>,
    per_caller_or_request: LruCache<(Digest, Digest), CallCounts>,
    /// By the call's content. A draw depends on that and on this count, and so not on the order of calls.
    times_seen: LruCache<(Digest, Digest), u64>,
    caller_failures: LruCache<(Digest, Digest), CallerFailures>,
    wordings: FirstWordings,
    quotas: AgentQuotas,
}

#[derive(Default)]
struct CallCounts {
    matched: u64,
    hit: u64,
}

fn get_or_default<V: Default>(cache: &mut LruCache<(Digest, Digest), V>, key: (Digest, Digest)) -> Option<&mut V> {
    if !cache.contains_key(&key) {
        cache.insert(key, V::default());
    }
    cache.get_mut(&key)
}

fn is_for_its_agent(fault: &Fault, claim: &Claim) -> bool {
    match &claim.agent {
        Some(agent) => among(fault.matching.agents.as_deref(), &agent.name),
        None => !fault.goes_by_agent(),
    }
}

impl FaultCounters {
    pub fn new(experiment: Arc<Experiment>) -> FaultCounters {
        FaultCounters {
            key: HashKey::from_seed(experiment.seed),
            experiment,
            calls_hit: 0,
            stage: 0,
            per_experiment: HashMap::new(),
            per_caller_or_request: LruCache::new(MAX_COUNTERS),
            times_seen: LruCache::new(MAX_COUNTERS),
            caller_failures: LruCache::new(MAX_COUNTERS),
            wordings: FirstWordings::default(),
            quotas: AgentQuotas::default(),
        }
    }

    /// Decides, for each fault that matches a call, whether it hits that call.
    pub fn grant(&mut self, claim: &Claim) -> Vec<Grant> {
        let experiment = self.experiment.clone();
        let has_reached_max_faults = experiment.max_faults.is_some_and(|max| self.calls_hit >= max.into());
        let mut grants = Vec::new();
        for (name, ends_list) in &claim.faults {
            let fault = self.find_fault(&experiment, claim.stage, name);
            let grant = if has_reached_max_faults {
                Grant::Pass(Remark::MaxFaults)
            } else if let Some(fault) = fault
                && fault.enabled
            {
                if is_for_its_agent(fault, claim) {
                    self.take_turn(fault, claim).unwrap_or(Grant::Pass(Remark::NotDue))
                } else {
                    Grant::Pass(Remark::OtherAgent)
                }
            } else {
                Grant::Pass(Remark::NotDue)
            };
            grants.push(grant);
            if *ends_list && matches!(grant, Grant::Hit { .. }) {
                break;
            }
        }
        if grants.iter().any(|grant| matches!(grant, Grant::Hit { .. })) {
            self.calls_hit += 1;
        }
        grants
    }

    /// Gives back the turns of faults that did not fire after all.
    pub fn refund(&mut self, claim: &Claim, no_fault_fired: bool) {
        if no_fault_fired {
            self.calls_hit = self.calls_hit.saturating_sub(1);
        }
        let experiment = self.experiment.clone();
        for (name, _) in &claim.faults {
            let Some(fault) = self.find_fault(&experiment, claim.stage, name) else { continue };
            let request = self.request_of(claim);
            let Some(count) = self.counts_for(fault, claim.caller, request) else { continue };
            let was_its_only_hit = count.hit == 1;
            count.hit = count.hit.saturating_sub(1);
            if was_its_only_hit {
                self.quotas.give_back(fault, request);
            }
        }
    }

    /// Counts a call that was hit under an earlier operator.
    pub fn count_earlier_hit(&mut self, stage: usize, faults: &[String], call: &Call) {
        self.calls_hit += 1;
        let experiment = self.experiment.clone();
        for name in faults {
            let Some(fault) = self.find_fault(&experiment, stage, name) else { continue };
            let request = self.wordings.request_of(call.request, call.fingerprint.as_ref(), call.may_write());
            let Some(count) = self.counts_for(fault, call.caller, request) else { continue };
            let begins_a_request = count.hit == 0 || fault.when.times.is_some_and(|times| count.hit >= times.into());
            // It was hit, so every call that was to be skipped had been.
            count.matched = count.matched.max(fault.when.skip.unwrap_or(0).into()) + 1;
            count.hit += 1;
            if begins_a_request {
                self.quotas.take(fault, &call.agent, request);
            }
        }
    }

    /// For `when.requests`: the same read again is a new request. An agent that polls would otherwise only ever have one.
    pub fn end_request(&mut self, call: &Call) {
        let experiment = self.experiment.clone();
        let Some(stage) = experiment.stages.get(self.stage) else { return };
        for fault in stage.faults.iter().filter(|fault| fault.when.requests.is_some()) {
            let request = self.wordings.request_of(call.request, call.fingerprint.as_ref(), call.may_write());
            self.per_caller_or_request.remove(&(self.fault_id(fault), request));
        }
    }

    /// For when it is not known how many calls were hit: `maxFaults`, and this stage's `requests` and its `times` over
    /// the whole experiment, are taken as spent.
    pub fn exhaust_limits(&mut self, stage: usize) {
        self.calls_hit = u32::MAX.into();
        let experiment = self.experiment.clone();
        let Some(Stage { faults, .. }) = experiment.stages.get(stage) else { return };
        for fault in faults {
            if self.find_fault(&experiment, stage, &fault.name).is_some() {
                self.per_experiment.entry(self.fault_id(fault)).or_default().hit = u32::MAX.into();
            }
        }
        self.quotas.exhaust();
    }

    /// A fault of the latest stage. Asking for a later stage moves the counters on to it.
    fn find_fault<'a>(&mut self, experiment: &'a Experiment, stage: usize, name: &str) -> Option<&'a Fault> {
        if stage > self.stage {
            *self = FaultCounters { stage, calls_hit: self.calls_hit, ..FaultCounters::new(self.experiment.clone()) };
        }
        if stage < self.stage {
            return None;
        }
        experiment.stages.get(stage)?.faults.iter().find(|fault| fault.name == name)
    }

    fn request_of(&mut self, claim: &Claim) -> Digest {
        self.wordings.request_of(claim.request, claim.fingerprint.as_ref(), claim.may_write)
    }

    fn fault_id(&self, fault: &Fault) -> Digest {
        self.key.digest(&[fault.name.as_bytes()])
    }

    /// Counts a call that the fault matches. None unless the fault hits it.
    fn take_turn(&mut self, fault: &Fault, claim: &Claim) -> Option<Grant> {
        let draw = self.next_draw(fault, claim)?;
        let request = self.request_of(claim);
        let counts = self.counts_for(fault, claim.caller, request)?;
        counts.matched += 1;
        let is_past_skip = counts.matched > fault.when.skip.unwrap_or(0).into();
        let has_times_left = fault.when.times.is_none_or(|times| counts.hit < times.into());
        let is_within_percent = fault.when.percent.is_none_or(|percent| draw.percent() < percent);
        let begins_a_request = counts.hit == 0;

        let agent = claim.agent.as_ref().map_or("", |agent| &agent.name);
        let is_within_quota = !begins_a_request || self.quotas.has_room(fault, agent);
        let is_due = is_past_skip && has_times_left && is_within_percent && is_within_quota;
        if !is_due {
            return None;
        }
        let mut failure = None;
        if let Some(percent_of_callers) = mcpfault_faults::of(&fault.effect).share_of_callers() {
            failure = Some(self.next_realistic_failure(fault, claim, percent_of_callers)?);
        }
        self.counts_for(fault, claim.caller, request)?.hit += 1;
        if begins_a_request {
            self.quotas.take(fault, agent, request);
        }
        // Hashed again, or every call that a small `percent` hits would have a small draw.
        Some(Grant::Hit { draw: self.key.digest(&[&draw.0.to_le_bytes()]), failure })
    }

    fn next_draw(&mut self, fault: &Fault, claim: &Claim) -> Option<Digest> {
        let fault_id = self.fault_id(fault);
        let seen = get_or_default(&mut self.times_seen, (fault_id, claim.content))?;
        let draw = self.key.digest(&[fault.name.as_bytes(), &claim.content.0.to_le_bytes(), &seen.to_le_bytes()]);
        *seen += 1;
        Some(draw)
    }

    /// None if the caller is not among those that the fault picks, or meets no failure on this call.
    fn next_realistic_failure(&mut self, fault: &Fault, claim: &Claim, percent_of_callers: f64) -> Option<Failure> {
        let fault_id = self.fault_id(fault);
        let failures = get_or_default(&mut self.caller_failures, (fault_id, claim.caller))?;
        let caller_draw = self.key.digest(&[fault.name.as_bytes(), &claim.seeded_caller.0.to_le_bytes()]);
        let is_picked = caller_draw.percent() < percent_of_callers;
        if !is_picked {
            return None;
        }
        failures.next_failure(HashKey::from_seed(caller_draw.0))
    }

    fn counts_for(&mut self, fault: &Fault, caller: Digest, request: Digest) -> Option<&mut CallCounts> {
        let fault_id = self.fault_id(fault);
        match fault.when.per.unwrap_or_default() {
            Per::Experiment => Some(self.per_experiment.entry(fault_id).or_default()),
            Per::Caller => get_or_default(&mut self.per_caller_or_request, (fault_id, caller)),
            Per::Request => get_or_default(&mut self.per_caller_or_request, (fault_id, request)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use mcpfault_protocol::link::CallingAgent;

    use super::*;

    fn counters(spec: &str, faults: &str) -> FaultCounters {
        let text = format!(
            "{{apiVersion: mcpfault.dev/v1alpha1, kind: McpFaultExperiment, metadata: {{name: t}}, spec: {{{spec} \
             targets: [{{selector: {{matchLabels: {{a: b}}}}}}], stages: [{{duration: 1m, faults: [{faults}]}}]}}}}",
            faults = faults.replacen('{', "{name: f, ", 1)
        );
        FaultCounters::new(Arc::new(mcpfault_crds::file::parse(text.as_bytes(), 7).unwrap().remove(0).experiment))
    }

    fn claim(caller: u64, content: u64) -> Claim {
        let (caller, request, content) = (Digest(caller), Digest(caller << 32 | content), Digest(content));
        Claim {
            stage: 0,
            faults: vec![("f".into(), true)],
            caller,
            request,
            fingerprint: None,
            may_write: false,
            seeded_caller: caller,
            content,
            agent: None,
        }
    }

    fn claim_of(agent: &str, content: u64) -> Claim {
        let caller = agent.bytes().map(u64::from).sum();
        Claim { agent: Some(CallingAgent { name: agent.into(), address: None }), ..claim(caller, content) }
    }

    fn hit(counters: &mut FaultCounters, claim: &Claim) -> bool {
        matches!(counters.grant(claim)[0], Grant::Hit { .. })
    }

    #[test]
    fn skip_and_times_count_over_what_per_says() {
        let calls = [(1, 1), (1, 1), (1, 2), (2, 1), (2, 1), (1, 2)];
        for (spec, when, wanted) in [
            ("", "times: 2", "xx...."),
            ("", "skip: 4", "....xx"),
            ("", "skip: 1, times: 2", ".xx..."),
            ("", "times: 1, per: caller", "x..x.."),
            ("", "times: 1, per: request", "x.xx.."),
            ("", "skip: 1, per: request", ".x..xx"),
            ("", "percent: 0", "......"),
            ("", "percent: 100", "xxxxxx"),
            ("maxFaults: 2,", "times: 1, per: request", "x.x..."),
        ] {
            let mut counters = counters(spec, &format!("{{error: {{}}, when: {{{when}}}}}"));
            let hits: String = calls
                .iter()
                .map(|(who, what)| if hit(&mut counters, &claim(*who, *what)) { 'x' } else { '.' })
                .collect();
            assert_eq!(hits, wanted, "{spec} {when}");
        }
    }

    #[test]
    fn each_agent_has_its_own_number_of_requests() {
        for (settings, calls, wanted) in [
            ("when: {requests: 2, times: 1, per: request}", "a1 a1 a2 a3 b1 b2 b3", "x.x.xx."),
            ("when: {requests: 1, times: 3, per: request}", "a1 a2 a1 a1 a1 a1 b1", "x.xx..x"),
            ("when: {requests: 2, times: 1, per: request}", "a1 a1 a1 a1", "x..."),
            ("when: {requests: 1, per: request}", "a1 a2 a1 a1", "x.xx"),
            ("match: {agents: [b]}", "a1 b1 b1 c1", ".xx."),
        ] {
            let mut counters = counters("", &format!("{{error: {{}}, {settings}}}"));
            let mut mark = |call: &str| hit(&mut counters, &claim_of(&call[..1], call[1..].parse().unwrap()));
            let hits: String = calls.split(' ').map(|call| if mark(call) { 'x' } else { '.' }).collect();
            assert_eq!(hits, wanted, "{settings}: {calls}");
        }
    }

    #[test]
    fn a_read_that_is_over_may_be_hit_again_as_a_new_request() {
        let mut counters = counters("", "{error: {}, when: {requests: 2, times: 1, per: request}}");
        let poll = claim_of("a", 1);
        let hits = [(); 3].map(|()| {
            let attempts = [hit(&mut counters, &poll), hit(&mut counters, &poll)];
            counters.end_request(&Call { request: poll.request, ..Call::default() });
            attempts
        });
        assert_eq!(hits, [[true, false], [true, false], [false, false]]);
    }

    #[test]
    fn a_request_that_was_not_hit_after_all_goes_back_to_its_agent_and_a_nameless_call_is_never_hit() {
        let mut counters = counters("", "{error: {}, when: {requests: 1, times: 1, per: request}}");
        assert_eq!(counters.grant(&claim(1, 1)), [Grant::Pass(Remark::OtherAgent)]);
        assert!(hit(&mut counters, &claim_of("a", 1)));
        // A sidecar gives a turn back under the name that it knew, which need not be the workload's.
        counters.refund(&Claim { agent: None, ..claim_of("a", 1) }, true);
        assert_eq!([hit(&mut counters, &claim_of("a", 2)), hit(&mut counters, &claim_of("a", 3))], [true, false]);
        counters.exhaust_limits(0);
        assert!(!hit(&mut counters, &claim_of("b", 1)));
    }

    #[test]
    fn a_fault_that_ends_the_list_leaves_later_ones_their_turn() {
        let mut counters = counters("", "{error: {}, when: {times: 1}}, {timeout: {}, when: {times: 1}}");
        let both = Claim { faults: vec![("f".into(), true), ("timeout".into(), true)], ..claim(1, 1) };
        assert!(matches!(counters.grant(&both)[..], [Grant::Hit { .. }]));
        assert!(matches!(counters.grant(&both)[..], [Grant::Pass(_), Grant::Hit { .. }]));
    }

    #[test]
    fn a_fault_that_changed_nothing_gets_its_turn_back() {
        let mut counters = counters("maxFaults: 1,", "{swallowError: {}, when: {times: 1}}");
        assert!(hit(&mut counters, &claim(1, 1)));
        counters.refund(&claim(1, 1), true);
        assert_eq!([hit(&mut counters, &claim(1, 2)), hit(&mut counters, &claim(1, 3))], [true, false]);
    }

    #[test]
    fn the_same_seed_hits_the_same_calls_in_any_order() {
        let hits = |seed: u64, order: u64| {
            let mut counters = counters(&format!("seed: {seed},"), "{error: {}, when: {percent: 12.5}}");
            let mut rng = fastrand::Rng::with_seed(order);
            let mut calls = (0..8000).map(|n| n % 2000).collect::<Vec<u64>>();
            rng.shuffle(&mut calls);
            let mut nth = HashMap::new();
            let numbered = calls.into_iter().map(|call| (call, *nth.entry(call).and_modify(|n| *n += 1).or_insert(1)));
            numbered.filter(|(call, _)| hit(&mut counters, &claim(rng.u64(..9), *call))).collect::<BTreeSet<_>>()
        };
        let first = hits(1, 0);
        assert!((900..1100).contains(&first.len()), "{}", first.len());
        for order in 1..5 {
            assert_eq!(hits(1, order), first);
        }
        assert_ne!(hits(2, 0), first);
    }

    #[test]
    fn percent_of_callers_leaves_the_others_alone() {
        let mut counters = counters("", "{realistic: {percentOfCallers: 20}}");
        let exposed = (0..2000).filter(|caller| (0..20).any(|call| hit(&mut counters, &claim(*caller, call)))).count();
        assert!((340..460).contains(&exposed), "{exposed}");
    }
}
