//! Serves as metrics the cells that sweeps have noted on their experiments, for as long as those exist.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use mcpfault_analysis::metrics::Exposition;
use mcpfault_cluster::sweep_marks::{self, GridCell};
use mcpfault_crds::spec::McpFaultExperiment;
use parking_lot::Mutex;

/// Anyone who may edit an experiment can write its cells, so each namespace has a share of the scrape.
const MAX_CELLS_EACH_NAMESPACE: usize = 10_000;
const MAX_NAME_BYTES: usize = 512;
const HELP: &str = "How a cell stood in its latest sweep: 0 Passed, 1 Passed but unfinished, 2 Inconclusive, 3 Failed.";

/// One experiment's cells. They are served until this is dropped.
pub struct NotedCells {
    namespace: String,
    experiment: String,
    created: Option<Time>,
    cells: Vec<GridCell>,
}

#[derive(Default)]
pub struct SweepGrid(Mutex<Vec<Weak<NotedCells>>>);

impl SweepGrid {
    /// None for an experiment that has no cells.
    pub fn add(&self, experiment: &McpFaultExperiment) -> Option<Arc<NotedCells>> {
        let mut cells = sweep_marks::cells_of(experiment);
        cells.retain(|cell| key_of(cell).iter().all(|name| name.len() <= MAX_NAME_BYTES));
        if cells.is_empty() {
            return None;
        }
        let noted = Arc::new(NotedCells {
            namespace: experiment.namespace().unwrap_or_default(),
            experiment: experiment.name_any(),
            created: experiment.creation_timestamp(),
            cells,
        });
        let mut all = self.0.lock();
        all.retain(|earlier| earlier.strong_count() > 0);
        all.push(Arc::downgrade(&noted));
        Some(noted)
    }

    pub fn add_metrics_to(&self, exposition: &mut Exposition) {
        let mut all = Vec::from_iter(self.0.lock().iter().filter_map(Weak::upgrade));
        all.sort_by(|one, other| other.created.cmp(&one.created));
        let mut latest: BTreeMap<&str, BTreeMap<_, _>> = BTreeMap::new();
        for noted in &all {
            let of_namespace = latest.entry(&noted.namespace).or_default();
            for cell in &noted.cells {
                if of_namespace.len() < MAX_CELLS_EACH_NAMESPACE {
                    of_namespace.entry(key_of(cell)).or_insert((noted, cell.result));
                }
            }
        }
        for ([agent, server, tool, fault], (noted, result)) in latest.into_values().flatten() {
            let labels = [
                ("target_namespace", noted.namespace.as_str()),
                ("experiment", &noted.experiment),
                ("agent", agent),
                ("server", server),
                ("tool", tool),
                ("fault", fault),
            ];
            exposition.gauge("sweep_cell", HELP, &labels, f64::from(result as u8));
        }
    }
}

fn key_of(cell: &GridCell) -> [&str; 4] {
    [&cell.agent, &cell.server, &cell.tool, &cell.fault]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn experiment(name: &str, day: u8, cells: &[(&str, &str)]) -> McpFaultExperiment {
        let cell = |(fault, result): &(&str, &str)| json!({"agent": "a\"", "server": "s", "tool": "t", "fault": fault, "result": result});
        let cells = json!(Vec::from_iter(cells.iter().map(cell))).to_string();
        let metadata = json!({
            "name": name, "namespace": "shop", "creationTimestamp": format!("2030-01-0{day}T00:00:00Z"),
            "annotations": {sweep_marks::CELLS_ANNOTATION: cells},
        });
        serde_json::from_value(json!({"metadata": metadata, "spec": {"targets": [], "stages": []}})).unwrap()
    }

    fn served(grid: &SweepGrid) -> Vec<String> {
        let mut exposition = Exposition::new("");
        grid.add_metrics_to(&mut exposition);
        let text = exposition.into_text();
        let series = text.lines().filter_map(|line| line.split_once(r#"agent="a\"",server="s",tool="t","#));
        series.map(|(_, rest)| rest.into()).collect()
    }

    #[test]
    fn each_cell_is_served_from_the_latest_experiment_that_still_exists() {
        let grid = SweepGrid::default();
        let later = grid.add(&experiment("later", 2, &[("error", "Passed")]));
        let _earlier = grid.add(&experiment("earlier", 1, &[("error", "Failed"), ("timeout", "Unfinished")]));
        assert!(grid.add(&experiment("unreadable", 3, &[("error", "Splendid")])).is_none());

        assert_eq!(served(&grid), [r#"fault="error"} 0"#, r#"fault="timeout"} 1"#]);
        drop(later);
        assert_eq!(served(&grid), [r#"fault="error"} 3"#, r#"fault="timeout"} 1"#]);
    }
}
