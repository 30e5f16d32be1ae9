//! A pod serves one experiment at a time. The others queue for it.

use std::collections::{HashMap, HashSet};

use kube::ResourceExt;
use mcpfault_crds::spec::McpFaultExperiment;
use mcpfault_protocol::link::Order;
use parking_lot::Mutex;

/// An experiment that wants pods.
#[derive(Clone)]
pub struct Claimant {
    pub uid: String,
    pub namespace: String,
    pub name: String,
}

impl Claimant {
    pub fn of(experiment: &McpFaultExperiment) -> Claimant {
        let (uid, namespace) = (experiment.uid().unwrap_or_default(), experiment.namespace().unwrap_or_default());
        Claimant { uid, namespace, name: experiment.name_any() }
    }
}

#[derive(Default)]
pub struct PodClaims(Mutex<ClaimTable>);

/// Pods and experiments go by their UIDs.
#[derive(Default)]
struct ClaimTable {
    /// Who has each pod.
    holders: HashMap<String, Claimant>,
    /// The runs that an earlier operator started, and that have yet to claim their pods again.
    resuming: HashMap<String, Claimant>,
    queued: HashMap<String, QueuedRun>,
    /// For each pod, and each run that is over: the orders that put that run's guard into it.
    guards_left: HashMap<String, HashMap<String, Vec<Order>>>,
}

struct QueuedRun {
    namespace: String,
    /// The experiments that it waits for. None if it was queued under an earlier operator.
    behind: Option<HashSet<String>>,
    /// The name of one of those that has been aborted.
    aborted_ahead: Option<String>,
}

impl PodClaims {
    /// Makes `pods` the experiment's whole claim, and returns those that others have, with their names.
    /// One that `has_not_started` then takes none, so that two experiments never each wait for the other.
    pub fn claim(&self, claimant: &Claimant, pods: &[&str], has_not_started: bool) -> HashMap<String, String> {
        let table = &mut *self.0.lock();
        table.resuming.remove(&claimant.uid);
        table.holders.retain(|_, holder| holder.uid != claimant.uid);
        let resuming = table.resuming.values().find(|other| other.namespace == claimant.namespace);
        if has_not_started && let Some(other) = resuming {
            return pods.iter().map(|pod| ((*pod).to_owned(), other.name.clone())).collect();
        }
        let mut busy = HashMap::new();
        let mut behind = HashSet::new();
        for &pod in pods {
            if let Some(holder) = table.holders.get(pod) {
                busy.insert(pod.to_owned(), holder.name.clone());
                behind.insert(holder.uid.clone());
            }
        }
        let must_wait = has_not_started && !behind.is_empty();
        if let Some(queued) = table.queued.get_mut(&claimant.uid) {
            queued.behind = Some(behind);
        } else if must_wait {
            table.queued.insert(claimant.uid.clone(), QueuedRun::new(claimant, Some(behind)));
        }
        if !must_wait {
            for &pod in pods {
                table.holders.entry(pod.into()).or_insert_with(|| claimant.clone());
            }
        }
        busy
    }

    /// Frees the experiment's pods. It keeps its place in any queue.
    pub fn release(&self, experiment_uid: &str) {
        let mut table = self.0.lock();
        table.resuming.remove(experiment_uid);
        table.holders.retain(|_, holder| holder.uid != experiment_uid);
    }

    /// For an experiment that has nothing more to do with any pod.
    pub fn forget(&self, experiment_uid: &str) {
        self.release(experiment_uid);
        let mut table = self.0.lock();
        table.queued.remove(experiment_uid);
        table.guards_left.retain(|_, guards| {
            guards.remove(experiment_uid);
            !guards.is_empty()
        });
    }

    pub fn is_held(&self, pod_uid: &str) -> bool {
        self.0.lock().holders.contains_key(pod_uid)
    }

    /// Whether no run has a pod.
    pub fn is_idle(&self) -> bool {
        self.0.lock().holders.is_empty()
    }

    /// For a run that an earlier operator started: no other in its namespace starts until it has its pods back.
    pub fn resume(&self, claimant: &Claimant) {
        self.0.lock().resuming.insert(claimant.uid.clone(), claimant.clone());
    }

    /// For a run that was queued under an earlier operator.
    pub fn requeue(&self, claimant: &Claimant) {
        self.0.lock().queued.insert(claimant.uid.clone(), QueuedRun::new(claimant, None));
    }

    /// Tells those that are queued on its pods, so that they do not go on where it was stopped.
    pub fn note_abort(&self, aborted: &Claimant) {
        for (uid, queued) in &mut self.0.lock().queued {
            let is_behind_it = match &queued.behind {
                Some(behind) => behind.contains(&aborted.uid),
                None => queued.namespace == aborted.namespace && *uid != aborted.uid,
            };
            if is_behind_it {
                queued.aborted_ahead = Some(aborted.name.clone());
            }
        }
    }

    /// The name of an experiment that was aborted while this one waited for it. It is given once.
    pub fn take_abort_ahead_of(&self, experiment_uid: &str) -> Option<String> {
        self.0.lock().queued.get_mut(experiment_uid)?.aborted_ahead.take()
    }

    /// For a run that is over, whose guard is to be in a new pod that another run has.
    pub fn leave_guard(&self, pod_uid: &str, experiment_uid: &str, orders: Vec<Order>) {
        self.0.lock().guards_left.entry(pod_uid.into()).or_default().insert(experiment_uid.into(), orders);
    }

    /// Takes back what [`Self::leave_guard`] left. True if it was still there.
    pub fn withdraw_guard(&self, pod_uid: &str, experiment_uid: &str) -> bool {
        let mut table = self.0.lock();
        let Some(guards) = table.guards_left.get_mut(pod_uid) else { return false };
        guards.remove(experiment_uid).is_some()
    }

    pub fn is_guard_waiting(&self, pod_uid: &str, experiment_uid: &str) -> bool {
        self.0.lock().guards_left.get(pod_uid).is_some_and(|guards| guards.contains_key(experiment_uid))
    }

    /// The orders that the pod's sidecar is to get before any plan of its own run.
    pub fn take_guards(&self, pod_uid: &str) -> Vec<Order> {
        let guards = self.0.lock().guards_left.remove(pod_uid).unwrap_or_default();
        guards.into_values().flatten().collect()
    }
}

impl QueuedRun {
    fn new(claimant: &Claimant, behind: Option<HashSet<String>>) -> QueuedRun {
        QueuedRun { namespace: claimant.namespace.clone(), behind, aborted_ahead: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claimants() -> [Claimant; 3] {
        ["first", "second", "third"].map(|name| Claimant {
            uid: name.into(),
            namespace: "shop".into(),
            name: name.into(),
        })
    }

    #[test]
    fn an_experiment_that_must_wait_holds_nothing() {
        let [first, second, third] = claimants();
        let claims = PodClaims::default();
        assert!(claims.claim(&first, &["a"], true).is_empty());
        assert_eq!(claims.claim(&second, &["a", "b"], true), HashMap::from([("a".into(), "first".into())]));
        assert!(claims.claim(&first, &["b"], false).is_empty());
        assert!(claims.claim(&third, &["a"], true).is_empty());
    }

    #[test]
    fn an_abort_is_told_only_to_those_that_were_queued_on_its_pods() {
        let [first, second, third] = claimants();
        let claims = PodClaims::default();
        claims.claim(&first, &["a"], true);
        claims.claim(&second, &["a"], true);
        claims.release("second");
        claims.note_abort(&first);
        claims.claim(&third, &["a"], true);
        let told = ["second", "second", "third"].map(|uid| claims.take_abort_ahead_of(uid));
        assert_eq!(told, [Some("first".into()), None, None]);
    }

    #[test]
    fn after_a_takeover_a_queued_run_neither_overtakes_the_one_ahead_nor_misses_its_abort() {
        let [first, second, _] = claimants();
        let claims = PodClaims::default();
        claims.resume(&first);
        claims.requeue(&second);
        assert_eq!(claims.claim(&second, &["a"], true).len(), 1);
        claims.note_abort(&first);
        claims.release("first");
        assert_eq!(claims.take_abort_ahead_of("second").unwrap(), "first");
        assert!(claims.claim(&second, &["a"], true).is_empty());
    }
}
