//! The `realistic` mix: which failure a caller meets, and for how long.
//!
//! The figures are from Iannillo et al., "Tool-Calling LLM Agents Under Realistic MCP Faults" (arXiv:2610.32555), as
//! republished in `brvtl/mcp-fault-bench`. They are CC-BY-4.0, by The MCP-Injector Authors.

use mcpfault_crds::faults::Failure;
use mcpfault_protocol::digest::HashKey;

/// Each failure's reports as permanent, intermittent and transient, and an intermittent one's chance to fire (%).
const REPORTS: [(Failure, [u32; 3], f64); 6] = [
    (Failure::ExplicitError, [9075, 669, 97], 2.21),
    (Failure::IncorrectOutput, [1733, 155, 1], 2.68),
    (Failure::SilentDrop, [963, 167, 4], 5.20),
    (Failure::InvalidOutput, [511, 47, 1], 2.76),
    (Failure::MinorMistake, [177, 15, 0], 2.54),
    (Failure::DelayedResponse, [157, 51, 1], 9.75),
];
/// The chance (%) that an intermittent failure clears after a call.
const CLEAR_PERCENT: f64 = 30.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Persistence {
    Permanent,
    Intermittent,
    Transient,
}

/// One cell of the published table.
#[derive(Clone, Copy, Debug)]
struct FailureProfile {
    failure: Failure,
    persistence: Persistence,
    fire_chance: f64,
}

/// The failure that one caller is stuck with, if any, and how many random draws it has had.
#[derive(Default)]
pub struct CallerFailures {
    profile: Option<FailureProfile>,
    draws: u64,
}

impl CallerFailures {
    /// The failure, if any, that this caller's next call meets. `key` is the caller's own.
    pub fn next_failure(&mut self, key: HashKey) -> Option<Failure> {
        let profile = match self.profile {
            Some(profile) => profile,
            None => profile_at(self.draw_percent(key))?,
        };
        let (fires, stays) = match profile.persistence {
            Persistence::Permanent => (true, true),
            Persistence::Transient => (true, false),
            Persistence::Intermittent => {
                let fires = self.draw_percent(key) < profile.fire_chance;
                let stays = self.draw_percent(key) >= CLEAR_PERCENT;
                (fires, stays)
            }
        };
        self.profile = if stays { Some(profile) } else { None };
        if fires { Some(profile.failure) } else { None }
    }

    fn draw_percent(&mut self, key: HashKey) -> f64 {
        self.draws += 1;
        key.digest(&[&self.draws.to_le_bytes()]).percent()
    }
}

/// The profile at this percentile of all reports.
fn profile_at(percent: f64) -> Option<FailureProfile> {
    let total: u32 = REPORTS.iter().flat_map(|(_, counts, _)| counts).sum();
    let mut rank = (percent / 100.0 * f64::from(total)) as u32;
    for (failure, counts, fire_chance) in REPORTS {
        let kinds = [Persistence::Permanent, Persistence::Intermittent, Persistence::Transient];
        for (persistence, count) in kinds.into_iter().zip(counts) {
            match rank.checked_sub(count) {
                Some(rest) => rank = rest,
                None => return Some(FailureProfile { failure, persistence, fire_chance }),
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// Within four standard deviations of a binomial.
    fn near(count: u32, trials: u32, chance: f64) -> bool {
        let mean = f64::from(trials) * chance;
        (f64::from(count) - mean).abs() <= 4.0 * (mean * (1.0 - chance)).sqrt()
    }

    #[test]
    fn draws_follow_the_published_table() {
        use Failure::*;
        const CALLERS: u32 = 138_240;
        let mut drawn: HashMap<_, u32> = HashMap::new();
        for caller in 0..CALLERS {
            let profile =
                profile_at(HashKey::from_seed(caller.into()).digest(&[&1u64.to_le_bytes()]).percent()).unwrap();
            *drawn.entry((profile.failure, profile.persistence)).or_default() += 1;
        }
        for (failure, reports) in [
            (ExplicitError, [9075, 669, 97]),
            (IncorrectOutput, [1733, 155, 1]),
            (SilentDrop, [963, 167, 4]),
            (InvalidOutput, [511, 47, 1]),
            (MinorMistake, [177, 15, 0]),
            (DelayedResponse, [157, 51, 1]),
        ] {
            for (persistence, reports) in
                [Persistence::Permanent, Persistence::Intermittent, Persistence::Transient].into_iter().zip(reports)
            {
                let count = drawn.get(&(failure, persistence)).copied().unwrap_or(0);
                assert!(near(count, CALLERS, f64::from(reports) / 13_824.0), "{failure:?} {persistence:?}: {count}");
            }
        }
    }

    #[test]
    fn each_cell_fires_and_lasts_as_its_kind_says() {
        const TRIALS: u32 = 20_000;
        let chances = [0.0221, 0.0268, 0.0520, 0.0276, 0.0254, 0.0975];
        for ((failure, _, fire_chance), published) in REPORTS.into_iter().zip(chances) {
            for (persistence, fires, stays) in [
                (Persistence::Permanent, 1.0, 1.0),
                (Persistence::Transient, 1.0, 0.0),
                (Persistence::Intermittent, published, 0.7),
            ] {
                let mut fired = 0;
                let mut stayed = 0;
                for seed in 0..TRIALS {
                    let mut caller = CallerFailures {
                        profile: Some(FailureProfile { failure, persistence, fire_chance }),
                        draws: 0,
                    };
                    if caller.next_failure(HashKey::from_seed(seed.into())) == Some(failure) {
                        fired += 1;
                    }
                    if caller.profile.is_some() {
                        stayed += 1;
                    }
                }
                assert!(
                    near(fired, TRIALS, fires) && near(stayed, TRIALS, stays),
                    "{failure:?} {persistence:?}: {fired} {stayed}"
                );
            }
        }
    }
}
