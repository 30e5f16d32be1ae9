//! One verdict from those of several runs.

use mcpfault_crds::status::Verdict;

use super::{CheckReport, Report};

/// How many runs had each verdict. A run that has none, since no fault fired in it, says nothing either way.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Verdicts {
    pub passed: u64,
    pub failed: u64,
    pub inconclusive: u64,
}

impl Verdicts {
    pub fn worst(self) -> Verdict {
        match self {
            Verdicts { failed: 1.., .. } => Verdict::Failed,
            Verdicts { passed: 1.., inconclusive: 0, .. } => Verdict::Passed,
            _ => Verdict::Inconclusive,
        }
    }

    /// While runs are left to do, a failure stands but a pass does not.
    pub fn worst_so_far(self, is_complete: bool) -> Verdict {
        match self.worst() {
            Verdict::Passed if !is_complete => Verdict::Inconclusive,
            verdict => verdict,
        }
    }
}

impl FromIterator<Option<Verdict>> for Verdicts {
    fn from_iter<I: IntoIterator<Item = Option<Verdict>>>(runs: I) -> Verdicts {
        let mut verdicts = Verdicts::default();
        for verdict in runs.into_iter().flatten() {
            match verdict {
                Verdict::Passed => verdicts.passed += 1,
                Verdict::Failed => verdicts.failed += 1,
                Verdict::Inconclusive => verdicts.inconclusive += 1,
            }
        }
        verdicts
    }
}

impl Report {
    /// None for a run that met no fault, and did not fail.
    pub fn verdict_if_hit(&self) -> Option<Verdict> {
        self.verdict.filter(|verdict| self.overall.totals.faults > 0 || *verdict == Verdict::Failed)
    }

    pub fn failed_checks(&self) -> impl Iterator<Item = &CheckReport> {
        self.checks.iter().filter(|check| check.result == Verdict::Failed)
    }
}

#[cfg(test)]
mod tests {
    use Verdict::*;

    use super::*;

    #[test]
    fn one_failure_fails_and_a_pass_needs_evidence() {
        for (runs, wanted) in [
            (&[Some(Passed), None][..], Passed),
            (&[Some(Passed), Some(Inconclusive)], Inconclusive),
            (&[Some(Inconclusive), Some(Failed), Some(Passed)], Failed),
            (&[None], Inconclusive),
        ] {
            assert_eq!(runs.iter().copied().collect::<Verdicts>().worst(), wanted);
        }
    }

    #[test]
    fn an_unfinished_series_can_fail_but_cannot_pass() {
        for (run, is_complete, wanted) in
            [(Passed, true, Passed), (Passed, false, Inconclusive), (Failed, false, Failed)]
        {
            assert_eq!(Verdicts::from_iter([Some(run)]).worst_so_far(is_complete), wanted);
        }
    }
}
