//! What a sweep has found that an earlier one had not, and the other way round.

use std::collections::BTreeMap;

use mcpfault_crds::status::Verdict;
use serde::{Deserialize, Serialize};

use crate::{
    cell_result::{CellResult, Change},
    findings,
};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Changes {
    /// Failed only for a new failure.
    pub verdict: Verdict,
    pub new: Vec<ChangedCells>,
    pub fixed: Vec<ChangedCells>,
    pub unchanged: Vec<ChangedCells>,
    pub unknown: Vec<ChangedCells>,
    pub unfinished: Vec<ChangedCells>,
    /// How many of the baseline's failed cells this sweep did not run.
    pub not_tried: usize,
}

/// Cells that changed for one cause.
#[derive(Clone, Serialize, Deserialize)]
pub struct ChangedCells {
    /// For those that are fixed, it is the baseline's.
    pub finding: String,
    pub cells: Vec<String>,
}

impl Change {
    fn of(before: Option<&CellResult>, now: &CellResult) -> Option<Change> {
        let was = |verdict| before.is_some_and(|before| before.verdict == verdict);
        let has_stopped_finishing =
            before.is_some_and(|before| before.finished == Some(true)) && now.finished == Some(false);
        match now.verdict {
            Verdict::Failed if was(Verdict::Failed) && before.is_some_and(|before| before.harm == now.harm) => {
                Some(Change::Unchanged)
            }
            Verdict::Failed => Some(Change::New),
            Verdict::Passed if was(Verdict::Failed) => Some(Change::Fixed),
            Verdict::Passed if has_stopped_finishing => Some(Change::Unfinished),
            Verdict::Inconclusive if !was(Verdict::Inconclusive) => Some(Change::Unknown),
            Verdict::Passed | Verdict::Inconclusive => None,
        }
    }
}

impl Changes {
    /// It sets each cell's `change` too.
    pub fn between(baseline: &[CellResult], cells: &mut [CellResult], is_complete: bool) -> Changes {
        let mut before =
            BTreeMap::from_iter(baseline.iter().filter(|cell| cell.runs > 0).map(|cell| (&cell.key, cell)));
        let mut fixed = Vec::new();
        for cell in cells.iter_mut().filter(|cell| cell.runs > 0) {
            let earlier = before.remove(&cell.key);
            cell.change = Change::of(earlier, cell);
            if cell.change == Some(Change::Fixed) {
                fixed.extend(earlier);
            }
        }
        let with = |change| cells.iter().filter(move |cell| cell.change == Some(change));
        let new = summed_up(findings::by_cause(with(Change::New)));
        let unknown = summed_up(CellResult::by_doubt(with(Change::Unknown)));
        let has_passed_any = cells.iter().any(|cell| cell.verdict != Verdict::Inconclusive);
        let verdict = if !new.is_empty() {
            Verdict::Failed
        } else if is_complete && has_passed_any && unknown.is_empty() {
            Verdict::Passed
        } else {
            Verdict::Inconclusive
        };
        let unfinished = |cell: &CellResult| ChangedCells {
            finding: format!("{} leaves the task undone.", cell.name()),
            cells: vec![cell.id.clone()],
        };
        Changes {
            verdict,
            new,
            fixed: summed_up(findings::by_cause(fixed.into_iter())),
            unchanged: summed_up(findings::by_cause(with(Change::Unchanged))),
            unknown,
            unfinished: with(Change::Unfinished).map(unfinished).collect(),
            not_tried: before.values().filter(|cell| cell.verdict == Verdict::Failed).count(),
        }
    }

    /// Each kind of change that there is, with its heading.
    pub fn sections(&self) -> Vec<(&'static str, &[ChangedCells])> {
        let all: [(_, &[ChangedCells]); 5] = [
            ("New", &self.new),
            ("No longer known", &self.unknown),
            ("No longer finished", &self.unfinished),
            ("Fixed", &self.fixed),
            ("Unchanged", &self.unchanged),
        ];
        all.into_iter().filter(|(_, changed)| !changed.is_empty()).collect()
    }

    /// One sentence.
    pub fn summary(&self) -> String {
        let cells = |changed: &[ChangedCells]| changed.iter().map(|group| group.cells.len()).sum::<usize>();
        let mut counts =
            format!("{} new, {} fixed, {} unchanged", cells(&self.new), cells(&self.fixed), cells(&self.unchanged));
        for (number, what) in [(cells(&self.unknown), "no longer known"), (self.not_tried, "not tried again")] {
            if number > 0 {
                counts += &format!(", {number} {what}");
            }
        }
        format!("Failed cells against the baseline: {counts}.")
    }
}

fn summed_up(groups: Vec<Vec<&CellResult>>) -> Vec<ChangedCells> {
    let changed = |cells: Vec<&CellResult>| ChangedCells {
        finding: cells[0].finding.clone().unwrap_or_else(|| cells[0].name()),
        cells: cells.iter().map(|cell| cell.id.clone()).collect(),
    };
    groups.into_iter().map(changed).collect()
}
