//! Several sweeps side by side, and what has changed from the first to the last.

use std::collections::{BTreeMap, BTreeSet};

use maud::html;
use mcpfault_sweep::{CellResult, Changes, SweepResults};

use super::{markdown, page, plain_table, sweep::changes_section, sweep_markdown};
use crate::{
    sweep_summary,
    terminal::{one_line, table},
};

pub struct SweepComparison<'a> {
    names: &'a [String],
    sweeps: &'a [SweepResults],
    changes: Changes,
}

impl<'a> SweepComparison<'a> {
    /// There must be at least two.
    pub fn new(names: &'a [String], sweeps: &'a [SweepResults]) -> SweepComparison<'a> {
        let last = &sweeps[sweeps.len() - 1];
        let changes = Changes::between(&sweeps[0].cells, &mut last.cells.clone(), last.complete);
        SweepComparison { names, sweeps, changes }
    }

    fn heading(&self) -> Vec<&str> {
        [""].into_iter().chain(self.names.iter().map(String::as_str)).collect()
    }

    /// The totals, and then each cell that is not the same in all.
    fn rows(&self) -> Vec<Vec<String>> {
        let row = |name: &str, value: &dyn Fn(&SweepResults) -> String| {
            Vec::from_iter([name.to_owned()].into_iter().chain(self.sweeps.iter().map(value)))
        };
        let mut rows = vec![
            row("verdict", &|sweep| sweep.verdict.to_string()),
            row("findings", &|sweep| sweep.findings.len().to_string()),
            row("failed cells", &|sweep| format!("{} of {}", sweep.failures().count(), sweep.cells.len())),
        ];
        if self.sweeps.iter().any(|sweep| sweep.task_model_tokens.is_some()) {
            rows.push(row("model tokens of the task", &|sweep| {
                sweep.task_model_tokens.map_or("-".into(), |tokens| tokens.to_string())
            }));
        }
        let mut by_cell: BTreeMap<_, Vec<Option<&CellResult>>> = BTreeMap::new();
        for (index, sweep) in self.sweeps.iter().enumerate() {
            for cell in &sweep.cells {
                by_cell.entry(&cell.key).or_insert_with(|| vec![None; self.sweeps.len()])[index] = Some(cell);
            }
        }
        for cells in by_cell.into_values() {
            let standings = Vec::from_iter(cells.iter().map(|cell| cell.map_or("-".into(), sweep_summary::standing)));
            if BTreeSet::from_iter(&standings).len() > 1 {
                let name = cells.iter().flatten().next().map(|cell| cell.name());
                rows.push(name.into_iter().chain(standings).collect());
            }
        }
        rows
    }

    pub fn text(&self) -> String {
        let mut rows = vec![self.heading().into_iter().map(String::from).collect()];
        rows.extend(self.rows());
        let mut text = format!("{}\n\n{}", table(&rows), self.changes.summary());
        for (heading, changed) in self.changes.sections() {
            text += &format!("\n\n{heading}:");
            text.extend(changed.iter().map(|cells| format!("\n  {}", one_line(&sweep_summary::change(cells)))));
        }
        text
    }

    pub fn markdown(&self) -> String {
        let table = markdown::table(&self.heading(), self.rows().into_iter());
        format!("# Sweeps side by side\n\n{table}\n\n{}", sweep_markdown::changes(&self.changes))
    }

    pub fn page(&self) -> String {
        let body = html! {
            p.meta { "mcpfault" }
            h1 { (self.names.len()) " sweeps side by side" }
            (changes_section("From the first to the last", &self.changes))
            h2 { "Where they differ" }
            (plain_table(&self.heading(), self.rows().into_iter()))
        };
        page("mcpfault: sweeps side by side", body)
    }
}
