//! A pod serves one experiment at a time.

use std::collections::HashMap;

use parking_lot::Mutex;

/// An experiment that wants pods.
#[derive(Clone)]
pub struct Claimant {
    pub uid: String,
    pub name: String,
}

/// Who has each pod, by the pod's UID.
#[derive(Default)]
pub struct PodClaims(Mutex<HashMap<String, Claimant>>);

impl PodClaims {
    /// Makes `pods` the experiment's whole claim, and returns those that others have, with their names.
    /// With `all_or_none` it then takes none, so that two experiments never each wait for the other.
    pub fn claim(&self, claimant: &Claimant, pods: &[&str], all_or_none: bool) -> HashMap<String, String> {
        let mut holders = self.0.lock();
        holders.retain(|_, holder| holder.uid != claimant.uid);
        let with_holder = |pod: &&str| Some(((*pod).to_owned(), holders.get(*pod)?.name.clone()));
        let busy: HashMap<_, _> = pods.iter().filter_map(with_holder).collect();
        if busy.is_empty() || !all_or_none {
            for pod in pods {
                holders.entry((*pod).into()).or_insert_with(|| claimant.clone());
            }
        }
        busy
    }

    pub fn release(&self, experiment_uid: &str) {
        self.0.lock().retain(|_, holder| holder.uid != experiment_uid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_experiment_that_must_wait_holds_nothing() {
        let [first, second, third] =
            ["first", "second", "third"].map(|name| Claimant { uid: name.into(), name: name.into() });
        let claims = PodClaims::default();
        assert!(claims.claim(&first, &["a"], true).is_empty());
        assert_eq!(claims.claim(&second, &["a", "b"], true), HashMap::from([("a".into(), "first".into())]));
        assert!(claims.claim(&first, &["b"], false).is_empty());
        assert!(claims.claim(&third, &["a"], true).is_empty());
    }
}
