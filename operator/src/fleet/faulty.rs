//! Chooses which of a target's pods apply faults. There is no I/O here.

use std::collections::HashSet;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use mcpfault_protocol::digest::HashKey;

pub struct PodCandidate<'a> {
    pub name: &'a str,
    pub is_ready: bool,
    pub is_terminating: bool,
    pub is_faulty: bool,
}

/// Whether each is to be faulty. A faulty pod stays so when it turns unready, or a fault could take down one after another.
pub fn choose(wanted: &IntOrString, pods: &[PodCandidate], seed: u64) -> Vec<bool> {
    let is_eligible = |pod: &&PodCandidate| !pod.is_terminating && (pod.is_ready || pod.is_faulty);
    let mut pool: Vec<_> = pods.iter().filter(is_eligible).collect();
    // Those that are faulty already come first, and then the others in an order that the seed fixes.
    pool.sort_by_key(|pod| (!pod.is_faulty, HashKey::from_seed(seed).digest(&[pod.name.as_bytes()])));
    let chosen: HashSet<_> = pool.iter().take(count_of(wanted, pool.len())).map(|pod| pod.name).collect();
    pods.iter().map(|pod| !pod.is_terminating && chosen.contains(pod.name)).collect()
}

/// A percentage is rounded down, but any above zero gives at least one pod.
fn count_of(wanted: &IntOrString, eligible: usize) -> usize {
    match wanted {
        IntOrString::Int(count) => usize::try_from(*count).unwrap_or(0),
        IntOrString::String(share) => match share.trim_end_matches('%').parse::<usize>() {
            Ok(percent @ 1..) => (eligible * percent / 100).max(1),
            _ => 0,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pod is `r`eady, `u`nready or `t`erminating, and a capital if it is faulty.
    #[test]
    fn the_count_is_never_passed_and_faulty_pods_stay_so() {
        let names = ["a", "b", "c", "d"];
        for (wanted, before, count, kept) in [
            ("50%", "rrr", 1, ""),
            ("50%", "rrrr", 2, ""),
            ("1%", "rr", 1, ""),
            ("0%", "Rr", 0, ""),
            ("9", "rrut", 2, "ab"),
            ("1", "rrrR", 1, "d"),
            ("1", "rUrr", 1, "b"),
            ("1", "Tr", 1, "b"),
            ("50%", "RR", 1, ""),
        ] {
            let candidate = |(name, state): (&'static str, char)| {
                let is_faulty = state.is_uppercase();
                let state = state.to_ascii_lowercase();
                PodCandidate { name, is_ready: state == 'r', is_terminating: state == 't', is_faulty }
            };
            let pods: Vec<_> = names.into_iter().zip(before.chars()).map(candidate).collect();
            let wanted = wanted.parse().map_or(IntOrString::String(wanted.into()), IntOrString::Int);
            let chosen: String =
                names.into_iter().zip(choose(&wanted, &pods, 7)).filter(|(_, is)| *is).map(|(name, _)| name).collect();
            assert!(chosen.len() == count && chosen.contains(kept), "{wanted:?} of {before}: {chosen}");
        }
    }
}
