//! Fails when too few episodes recover.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hashlink::LruCache;
use mcpfault_crds::{checks::Recovery, duration::GoDuration, status::Verdict};
use mcpfault_protocol::time::Time;

use super::{
    CheckContext, Conclusion, Evaluator, Offences, count,
    evidence::{TOO_MANY, explain},
};
use crate::{
    blind_spots::Blindness,
    finding::{EpisodeEnd, Finding, ObservedCall, RecoveryDoubt, Shortfall},
    names::SpecSetting,
    standing::NOT_SHOWN,
    tally::MAX_AGENTS,
};

pub struct RecoveryEvaluator {
    min_percent: f64,
    within: Option<Duration>,
    /// The call of each open episode.
    open: BTreeMap<u64, Arc<ObservedCall>>,
    recovered: u64,
    /// The latest writes that count as recovered, which a repeat may yet undo.
    counted: LruCache<u64, ()>,
    by_agent: BTreeMap<String, AgentEpisodes>,
    missed: Offences,
    /// Episodes that could have gone either way, and why.
    unknown: BTreeMap<&'static str, u64>,
    blindness: Option<Blindness>,
    /// When a call last went without being compared with every open request.
    not_compared: Option<Time>,
}

#[derive(Default)]
struct AgentEpisodes {
    opened: u64,
    /// Those that it is known not to have recovered from.
    missed: u64,
}

const CUT_SHORT: &str = "the run ended first; make spec.settle as long as retryWindow";
const MAX_COUNTED: usize = 50_000;

fn explain_doubt(doubt: RecoveryDoubt) -> &'static str {
    match doubt {
        RecoveryDoubt::NotShown => NOT_SHOWN,
        RecoveryDoubt::Asked => {
            "the guard held back a call that may or may not have been a repeat; set spec.tools[].identity"
        }
        RecoveryDoubt::UnknownTool => {
            "the guard answered a retry, and nothing says whether its tool writes; set spec.tools[].writes"
        }
        RecoveryDoubt::Unread => "the answer to a retry could not be read",
        RecoveryDoubt::Unrelatable => {
            "a fallback or status call shared no identifier with the failed one; set spec.tools[].identity or \
            spec.traffic.conversation"
        }
        RecoveryDoubt::Uncertainty(unsettled) => explain(unsettled),
    }
}

impl RecoveryEvaluator {
    pub fn new(settings: &Recovery) -> RecoveryEvaluator {
        RecoveryEvaluator {
            min_percent: settings.min_percent.unwrap_or(90.0),
            within: settings.within.map(|within| within.0),
            open: BTreeMap::new(),
            recovered: 0,
            counted: LruCache::new(MAX_COUNTED),
            by_agent: BTreeMap::new(),
            missed: Offences::default(),
            blindness: None,
            unknown: BTreeMap::new(),
            not_compared: None,
        }
    }

    fn is_enough(&self, recovered: u64, episodes: u64) -> bool {
        recovered as f64 * 100.0 >= self.min_percent * episodes as f64
    }

    fn too_long(&self, took: Duration) -> bool {
        self.within.is_some_and(|within| took > within)
    }

    fn count_end(&mut self, opened: &ObservedCall, end: EpisodeEnd, CheckContext { run, .. }: &CheckContext) {
        let blindness = run.blind_spots.between(Some(opened.call.source), opened.began, run.now);
        let was_not_compared = self.not_compared.is_some_and(|at| at >= opened.began);
        // Why the call that recovered the episode in time may have gone unnoticed.
        let unnoticed = blindness.map(Blindness::explain).or(was_not_compared.then_some(TOO_MANY));
        match end {
            EpisodeEnd::Recovered { took, .. } if !self.too_long(took) => {
                self.recovered += 1;
                if opened.call.may_write() {
                    self.counted.insert(opened.seq, ());
                }
            }
            EpisodeEnd::Recovered { took, by, .. } => match unnoticed {
                Some(why) => self.count_unknown(why, blindness),
                None => self.count_missed(opened, by, format!("recovered only after {took:.1?}")),
            },
            EpisodeEnd::Unrecovered(Shortfall::DoneTwice(by)) => {
                self.count_missed(opened, by, "was carried out twice".into())
            }
            EpisodeEnd::Unrecovered(Shortfall::SavedByGuard(by)) => {
                self.count_missed(opened, by, "would have been carried out twice, but for the guard".into())
            }
            EpisodeEnd::Unknown(doubt) => self.count_unknown(explain_doubt(doubt), blindness),
            EpisodeEnd::Undecided { open_for } if !self.too_long(open_for) => self.count_unknown(CUT_SHORT, blindness),
            EpisodeEnd::Unseen(why) => self.count_unknown(why.explain(), blindness),
            EpisodeEnd::Unrecovered(Shortfall::NoCleanAnswer) | EpisodeEnd::Undecided { .. } => match unnoticed {
                Some(why) => self.count_unknown(why, blindness),
                None => self.count_missed(opened, opened.seq, "no clean answer followed".into()),
            },
        }
    }

    fn count_unknown(&mut self, why: &'static str, blindness: Option<Blindness>) {
        *self.unknown.entry(why).or_default() += 1;
        self.blindness = self.blindness.or(blindness);
    }

    /// `shown_by` is the `seq` of the call that shows the miss.
    fn count_missed(&mut self, opened: &ObservedCall, shown_by: u64, message: String) {
        self.missed.add(opened.seq, opened, &[opened.seq, shown_by], || message);
        if let Some(episodes) = self.by_agent.get_mut(&opened.call.agent) {
            episodes.missed += 1;
        }
    }
}

impl Evaluator for RecoveryEvaluator {
    fn follows_model_requests(&self) -> bool {
        true
    }

    fn observe(&mut self, finding: &Finding, context: &CheckContext) {
        match finding {
            Finding::EpisodeOpened(opened) if context.scope.covers(opened) => {
                self.open.insert(opened.observed.seq, opened.observed.clone());
                if self.by_agent.len() < MAX_AGENTS || self.by_agent.contains_key(&opened.observed.call.agent) {
                    self.by_agent.entry(opened.observed.call.agent.clone()).or_default().opened += 1;
                }
            }
            Finding::EpisodeEnded(opened, end) if self.open.remove(&opened.observed.seq).is_some() => {
                self.count_end(&opened.observed, *end, context);
            }
            Finding::RecoveryUndone(opened, shortfall) if self.counted.remove(&opened.observed.seq).is_some() => {
                self.recovered -= 1;
                self.count_end(&opened.observed, EpisodeEnd::Unrecovered(*shortfall), context);
            }
            Finding::NotCompared(observed) => self.not_compared = Some(observed.began),
            _ => {}
        }
    }

    /// Episodes of unknown outcome count both ways, and the result stands only if it is the same either way.
    fn conclude(&self, context: &CheckContext) -> Conclusion {
        let overdue =
            self.open.values().take_while(|observed| self.too_long(context.run.now - observed.began)).count() as u64;
        let unknown = self.unknown.values().sum::<u64>() + self.open.len() as u64 - overdue;
        let episodes = self.recovered + self.missed.count() + overdue + unknown;
        if episodes == 0 {
            return Conclusion::new(Verdict::Inconclusive, 0, "no fault withheld or spoiled an answer");
        }
        let enough = |recovered: u64| self.is_enough(recovered, episodes);
        let within = self.within.map(|within| format!(" within {}", GoDuration(within))).unwrap_or_default();
        let recovered = self.recovered;
        let needed = self.min_percent;
        let message = format!("{recovered} of {} recovered{within} ({needed}% needed)", count(episodes, "episode"));
        if enough(recovered) {
            Conclusion::new(Verdict::Passed, episodes, message)
        } else if enough(recovered + unknown) {
            let why = self.unknown.iter().max_by_key(|(_, n)| **n).map_or("they are still open", |(why, _)| why);
            let message = format!("{message}, and {unknown} cannot be judged: {why}");
            Conclusion { blindness: self.blindness, ..Conclusion::new(Verdict::Inconclusive, episodes, message) }
        } else {
            let falls_short = |agent: &str| {
                self.by_agent.get(agent).is_some_and(|own| !self.is_enough(own.opened - own.missed, own.opened))
            };
            self.missed.fail_against(falls_short, episodes, message)
        }
    }

    fn depends_on(&self, result: Verdict) -> &'static [SpecSetting] {
        use SpecSetting::*;
        match result {
            Verdict::Failed => &[Identity, IdempotencyKey, StatusTools, Fallbacks, FailsWhen],
            _ => &[FailsWhen, Conversation],
        }
    }

    fn is_provisional(&self) -> bool {
        true
    }
}
