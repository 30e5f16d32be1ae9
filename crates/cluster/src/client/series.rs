//! Runs that belong together: those of one schedule, an experiment and its reruns, or those started from one file.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use kube::{Api, Client, ResourceExt, api::ObjectMeta};
use mcpfault_crds::{file::Manifest, schedule, spec::McpFaultExperiment, steering};

use super::connection::readable_error;

/// On a rerun: the name of its series. A label could not hold every name.
const SERIES_ANNOTATION: &str = "mcpfault.dev/rerun-of";
/// On a run that `start` made, so that old ones can be found and deleted.
const STARTED_LABEL: &str = "mcpfault.dev/started";
pub const NOT_INSTALLED: &str = "mcpfault is not installed in this cluster";
/// The API server cuts a longer `generateName` short.
const MAX_PREFIX_CHARS: usize = 57;
const MAX_NAME_CHARS: usize = 253;
/// With one of these on it, a GitOps tool would take a copy for its own, and prune it.
const GITOPS_LABELS: [&str; 5] = [
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "argoproj.io/",
    "fluxcd.io/",
    "applyset.kubernetes.io/",
];

/// The name of an experiment's series: that of its schedule, or of the experiment that it reruns, or else its own.
pub fn name_of(experiment: &McpFaultExperiment) -> String {
    let named = experiment.annotations().get(SERIES_ANNOTATION).or(experiment.labels().get(schedule::LABEL));
    named.cloned().unwrap_or_else(|| experiment.name_any())
}

/// The experiments of the client's namespace, oldest first.
pub async fn all(client: &Client) -> anyhow::Result<Vec<McpFaultExperiment>> {
    let api = Api::<McpFaultExperiment>::default_namespaced(client.clone());
    let mut all = match api.list(&Default::default()).await {
        Err(kube::Error::Api(refusal)) if is_unknown_kind(&refusal) => bail!(NOT_INSTALLED),
        listed => listed.map_err(readable_error)?.items,
    };
    // Creation times are in whole seconds. Within one, a rerun's name is the longer.
    all.sort_by_key(|experiment| (experiment.creation_timestamp(), experiment.name_any().len(), experiment.name_any()));
    Ok(all)
}

/// Whether a 404 means that the CRD is not installed. One for a missing namespace names the namespace.
pub fn is_unknown_kind(refusal: &kube::core::Status) -> bool {
    refusal.code == 404 && refusal.details.as_ref().is_none_or(|details| details.name.is_empty())
}

/// A second run would wait for the first one's pods, and then start with nobody watching.
pub fn ensure_all_have_ended(all: &[McpFaultExperiment], series: &str) -> anyhow::Result<()> {
    for experiment in all.iter().filter(|experiment| name_of(experiment) == series) {
        ensure!(
            experiment.has_ended(),
            "experiment {} has not ended yet: wait for it, or abort it",
            experiment.name_any()
        );
    }
    Ok(())
}

/// The next run of `earlier`'s series: the same spec, to start now, with none of its steering.
pub fn rerun(earlier: &McpFaultExperiment, seed: Option<u64>, all: &[McpFaultExperiment]) -> McpFaultExperiment {
    let series = name_of(earlier);
    let mut rerun = McpFaultExperiment::new(&next_free_name(&series, all), earlier.spec.clone());
    rerun.spec.start_at = None;
    rerun.spec.seed = seed.or(earlier.spec.seed).or(earlier.status.as_ref().and_then(|status| status.seed));
    rerun.metadata.labels = Some(without_owner_labels(earlier.labels().clone()));
    rerun.annotations_mut().insert(SERIES_ANNOTATION.into(), series);
    rerun
}

/// `SERIES-N`, where N is above the number of every rerun so far. The first run counts as 1.
fn next_free_name(series: &str, all: &[McpFaultExperiment]) -> String {
    let is_rerun =
        |other: &&McpFaultExperiment| other.annotations().get(SERIES_ANNOTATION).is_some_and(|name| name == series);
    let number_of = |other: &McpFaultExperiment| other.name_any().rsplit_once('-')?.1.parse::<u64>().ok();
    let highest = all.iter().filter(is_rerun).filter_map(number_of).max().unwrap_or(1);
    let name_with = |number: u64| {
        let suffix = format!("-{number}");
        format!("{}{suffix}", stem(series, MAX_NAME_CHARS - suffix.len()))
    };
    let is_free = |name: &String| all.iter().all(|other| other.name_any() != *name);
    (highest.saturating_add(1)..).map(name_with).find(is_free).unwrap_or_default()
}

/// A file's experiment, for the API server to name.
pub fn started_from(manifest: &Manifest) -> anyhow::Result<McpFaultExperiment> {
    let series = &manifest.experiment.name;
    let string_map = |field: &str| {
        let map: Option<BTreeMap<String, String>> = serde_json::from_value(manifest.metadata[field].clone())
            .with_context(|| format!("metadata.{field} must have a string for each key"))?;
        anyhow::Ok(map.unwrap_or_default())
    };
    let mut labels = without_owner_labels(string_map("labels")?);
    labels.insert(STARTED_LABEL.into(), "true".into());
    // Any other annotations are about the file's own resource, or about a run that is over.
    let mut annotations = string_map("annotations")?;
    annotations.retain(|key, _| key == steering::PAUSED || key == steering::TOGGLES);
    annotations.insert(SERIES_ANNOTATION.into(), series.clone());
    let metadata = ObjectMeta {
        generate_name: Some(format!("{}-", stem(series, MAX_PREFIX_CHARS))),
        labels: Some(labels),
        annotations: Some(annotations),
        ..ObjectMeta::default()
    };
    Ok(McpFaultExperiment { metadata, spec: manifest.spec.clone(), status: None })
}

fn without_owner_labels(mut labels: BTreeMap<String, String>) -> BTreeMap<String, String> {
    labels.retain(|key, _| key != schedule::LABEL && !GITOPS_LABELS.iter().any(|part| key.contains(part)));
    labels
}

/// The start of a name, cut so that a suffix can follow it.
fn stem(name: &str, max_chars: usize) -> String {
    name.chars().take(max_chars).collect::<String>().trim_end_matches(['.', '-']).into()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn ended(metadata: Value) -> McpFaultExperiment {
        let spec = json!({"targets": [], "stages": [], "startAt": "2030-01-01T00:00:00Z"});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": {"phase": "Aborted", "seed": 5}}))
            .unwrap()
    }

    #[test]
    fn a_rerun_keeps_the_seed_and_drops_the_steering_the_time_and_the_owners() {
        let labels = json!({"team": "a", "argocd.argoproj.io/instance": "b", schedule::LABEL: "weekly"});
        let earlier =
            ended(json!({"name": "weekly-31", "labels": labels, "annotations": {"mcpfault.dev/abort": "true"}}));

        let next = rerun(&earlier, None, std::slice::from_ref(&earlier));

        let wanted = json!({"name": "weekly-2", "labels": {"team": "a"}, "annotations": {SERIES_ANNOTATION: "weekly"}});
        assert_eq!((json!(next.metadata), next.spec.seed, next.spec.start_at), (wanted, Some(5), None));
        assert_eq!(rerun(&earlier, Some(9), &[]).spec.seed, Some(9));
    }

    #[test]
    fn a_started_run_keeps_the_files_own_labels_and_what_holds_its_faults_back() {
        let started = |metadata: Value| {
            let spec = json!({"targets": [{"selector": {"matchLabels": {"a": "b"}}}], "stages": [{"name": "s", "duration": "1s"}]});
            let file = json!({"apiVersion": "mcpfault.dev/v1alpha1", "kind": "McpFaultExperiment", "metadata": metadata, "spec": spec});
            started_from(&mcpfault_crds::file::parse(file.to_string().as_bytes(), 0).unwrap()[0])
        };
        let labels = json!({"team": "a", "app.kubernetes.io/managed-by": "Helm"});
        let annotations = json!({steering::PAUSED: "true", steering::ABORT: "true", "helm.sh/hook": "test"});

        let run = started(json!({"name": "day", "uid": "1", "labels": labels, "annotations": annotations})).unwrap();

        let wanted = json!({
            "generateName": "day-",
            "labels": {"team": "a", STARTED_LABEL: "true"},
            "annotations": {steering::PAUSED: "true", SERIES_ANNOTATION: "day"},
        });
        assert_eq!(json!(run.metadata), wanted);
        let long = started(json!({"name": format!("{}.b", "a".repeat(56))})).unwrap();
        assert_eq!(long.metadata.generate_name.unwrap(), format!("{}-", "a".repeat(56)));
        let error = started(json!({"name": "day", "labels": {"version": 1}})).unwrap_err();
        assert_eq!(error.to_string(), "metadata.labels must have a string for each key");
    }

    #[test]
    fn a_rerun_gets_the_next_number_that_is_free() {
        let rerun_of = |name: &str| ended(json!({"name": name, "annotations": {SERIES_ANNOTATION: "day"}}));
        let first = ended(json!({"name": "day"}));
        for (others, wanted) in
            [(vec![], "day-2"), (vec![rerun_of("day-9")], "day-10"), (vec![ended(json!({"name": "day-2"}))], "day-3")]
        {
            assert_eq!(rerun(&first, None, &others).name_any(), wanted);
        }
        assert_eq!(rerun(&rerun_of("day-2"), None, &[rerun_of("day-2")]).name_any(), "day-3");
        assert_eq!(rerun(&ended(json!({"name": "a".repeat(253)})), None, &[]).name_any().len(), 253);
    }
}
