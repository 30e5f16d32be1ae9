//! Runs each `prometheus` check's query, as the run would.

use anyhow::Context;
use kube::{Api, ResourceExt};
use mcpfault_analysis::QueryReadings;
use mcpfault_conductor::driver::PrometheusClient;
use mcpfault_crds::{checks, experiment::Check, file::Manifest};
use mcpfault_protocol::time::Time;

use super::{
    facts::{ClusterFacts, OperatorPod},
    findings::Findings,
};
use crate::{
    attach::{Obstacle, QUERY_PORT},
    client::forward::{self, PodResponse},
};

const TOPIC: &str = "safety";

/// The body of Prometheus's answer, or why the operator would get none.
type QueryAnswer = Result<String, String>;

pub async fn check(
    cluster: &ClusterFacts,
    manifest: &Manifest,
    prometheus: Option<&PrometheusClient>,
    findings: &mut Findings,
) {
    for check in &manifest.experiment.checks {
        let Some(settings) = check.prometheus() else { continue };
        let answer = match prometheus {
            Some(prometheus) => Ok(prometheus.query(&settings.query).await.map_err(|error| format!("{error:#}"))),
            None => ask_the_operator(cluster, &settings.query).await,
        };
        match answer {
            Ok(answer) => add_finding(check, settings, answer, findings),
            Err(error) => {
                let name = &check.name;
                findings.warn(
                    TOPIC,
                    format!("could not put the query of check {name} (--prometheus is another way): {error:#}"),
                );
            }
        }
        if check.aborts() && falls_back_on_a_constant(&settings.query) {
            let why = "so it passes even when nothing is scraped. With no value, it would hold the faults back";
            findings.warn(TOPIC, format!("the query of check {} falls back on a constant, {why}", check.name));
        }
    }
}

/// Whether the query has `or vector(...)` or `or on() vector(...)`.
fn falls_back_on_a_constant(query: &str) -> bool {
    let without_spaces: String = query.split_whitespace().collect();
    without_spaces.contains("orvector(") || without_spaces.contains("oron()vector(")
}

/// It is an error if the operator could not be asked, which says nothing of the query.
async fn ask_the_operator(cluster: &ClusterFacts, query: &str) -> anyhow::Result<QueryAnswer> {
    let OperatorPod { pod, namespace } = cluster.operator_pod.as_ref().context("no pod of the operator's was found")?;
    let pods = Api::namespaced(cluster.client.clone(), &namespace.name_any());
    let PodResponse { status, body } = forward::post(&pods, &pod.name_any(), QUERY_PORT, "/query", query).await?;
    Ok(if status == 200 { Ok(body) } else { Err(body) })
}

fn add_finding(check: &Check, settings: &checks::Prometheus, answer: QueryAnswer, findings: &mut Findings) {
    let name = &check.name;
    let mut readings = QueryReadings::new(settings, Time::now());
    readings.add(answer, "", Time::now());
    let values = readings.values_seen();
    let Some(shortcoming) = readings.shortcoming() else {
        return findings.ok(TOPIC, format!("check {name} reads {}, which is in range", values.unwrap_or_default()));
    };
    // Earlier stages may bring it into range.
    let is_for_some_stages = check.settings.stages.is_some() || check.settings.faults.is_some();
    if !check.aborts() || (values.is_some() && is_for_some_stages) {
        return findings.warn(TOPIC, format!("check {name} could not pass as things stand: {shortcoming}"));
    }
    let message = format!("check {name} has no good reading, so no fault would fire: {shortcoming}");
    findings.block(TOPIC, Obstacle::new("NoSafetyReading", message));
}
