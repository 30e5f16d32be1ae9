//! Keeps a run's report and trace in an McpFaultReport, which outlives the operator and the pods.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use k8s_openapi::ByteString;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use mcpfault_analysis::{
    archive::Archive,
    report::Report,
    trace::{self, RunFacts, TraceLine},
};
use mcpfault_conductor::Handover;
use mcpfault_crds::{
    spec::McpFaultExperiment,
    stored::{McpFaultReport, Stored, unzip},
};

use crate::experiment_api::FIELD_MANAGER;

/// Report, trace and handover together, compressed. As base64 that is 1 MiB, well within what etcd takes.
const MAX_BYTES: usize = 768 << 10;

/// Packing takes a core and some megabytes, so runs take turns.
static PACKING_LOCK: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

#[derive(Clone)]
pub struct ReportSnapshot {
    pub report: Report,
    pub archive: Archive,
    pub facts: Box<RunFacts>,
    pub handover: Option<Handover>,
}

/// What an earlier operator stored of a run.
pub struct StoredRun {
    pub report: Report,
    pub lines: Vec<TraceLine>,
    pub handover: Option<Handover>,
}

/// None if nothing of this run is stored, or it cannot be read.
pub async fn load(client: &Client, experiment: &McpFaultExperiment) -> kube::Result<Option<StoredRun>> {
    let reports = Api::<McpFaultReport>::namespaced(client.clone(), &experiment.namespace().unwrap_or_default());
    let Some(stored) = reports.get_opt(&experiment.name_any()).await? else { return Ok(None) };
    // An earlier experiment of the same name may have left it.
    let is_of_this_experiment =
        stored.owner_references().iter().any(|owner| Some(&owner.uid) == experiment.meta().uid.as_ref());
    if !is_of_this_experiment {
        return Ok(None);
    }
    match unpack(&stored.spec) {
        Ok(run) => Ok(Some(run)),
        Err(error) => {
            tracing::warn!(name = experiment.name_any(), "cannot read the stored run: {error:#}");
            Ok(None)
        }
    }
}

/// Gives the size of what it stored.
pub async fn save(
    client: Client,
    experiment: McpFaultExperiment,
    mut snapshot: ReportSnapshot,
) -> anyhow::Result<usize> {
    let name = experiment.name_any();
    let namespace = experiment.namespace().unwrap_or_default();
    snapshot.report.reproduce_with(&format!("mcpfault rerun -n {namespace} {name}"));
    let packing = PACKING_LOCK.lock().await;
    let packed = tokio::task::spawn_blocking(|| pack(snapshot, MAX_BYTES)).await??;
    drop(packing);
    let mut stored = McpFaultReport::new(&name, packed);
    stored.metadata.owner_references = experiment.owner_ref(&()).map(|owner| vec![owner]);
    let bytes = stored.spec.report.0.len() + stored.spec.trace.0.len();
    Api::<McpFaultReport>::namespaced(client, &namespace)
        .patch(&name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(stored))
        .await?;
    Ok(bytes)
}

fn unpack(stored: &Stored) -> anyhow::Result<StoredRun> {
    let report = serde_json::from_str(&unzip(&stored.report)?)?;
    let lines = trace::json_lines(&unzip(&stored.trace)?, |_| None)?;
    let handover = match &stored.handover {
        Some(handover) => Some(serde_json::from_str(&unzip(handover)?)?),
        None => None,
    };
    Ok(StoredRun { report, lines, handover })
}

/// Compresses the snapshot, and leaves out lines of its trace until it fits.
fn pack(
    ReportSnapshot { mut report, archive, facts, handover }: ReportSnapshot,
    max_bytes: usize,
) -> std::io::Result<Stored> {
    let zip = |text: &[u8]| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(text).and_then(|()| encoder.finish())
    };
    let handover = handover.map(|handover| zip(&serde_json::to_vec(&handover)?)).transpose()?;
    let mut lines = archive.len();
    loop {
        let (trace, left_out) = archive.trace(lines, facts.clone());
        report.trace_left_out = left_out;
        let zipped_report = zip(&serde_json::to_vec(&report)?)?;
        let trace = zip(trace.as_bytes())?;
        let bytes = zipped_report.len() + trace.len() + handover.as_ref().map_or(0, Vec::len);
        if bytes <= max_bytes || lines == 0 {
            return Ok(Stored {
                is_final: report.phase.is_final(),
                report: ByteString(zipped_report),
                trace: ByteString(trace),
                handover: handover.map(ByteString),
            });
        }
        // A little fewer than should fit, since lines differ in size.
        lines = lines * max_bytes / bytes * 19 / 20;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn past_the_cap_evidence_stays_then_trouble_and_the_rest_is_counted() {
        let line = |seq: u64| -> TraceLine {
            let outcome = if seq % 100 == 50 { "no_reply" } else { "ok" };
            let request = format!("{:x}", seq.wrapping_mul(0x9e37_79b9_7f4a_7c15));
            let line = json!({"seq": seq, "time": "2030-01-01T00:00:00Z", "server": "s", "pod": "p", "durationMs": 1, "outcome": outcome, "request": request});
            serde_json::from_value(line).unwrap()
        };
        let evidence = json!([{"message": "", "tool": "", "agent": "", "calls": [3, 4]}]);
        let check =
            json!({"name": "c", "kind": "c", "result": "Failed", "message": "", "samples": 1, "evidence": evidence});
        let report: Report = serde_json::from_value(json!({"checks": [check]})).unwrap();
        let mut archive = Archive::default();
        archive.add((1..=3000).map(line).collect(), &report, usize::MAX);
        let facts = json!({"formatVersion": 1, "seed": 0, "stageStarts": [], "blindSpots": [], "lostRecords": 0, "unread": {}, "calls": 3000});
        let stored = pack(
            ReportSnapshot { report, archive, facts: serde_json::from_value(facts).unwrap(), handover: None },
            8000,
        )
        .unwrap();

        let unzip = |bytes: &ByteString| unzip(bytes).unwrap();
        let kept: Vec<u64> =
            unzip(&stored.trace).lines().map(|line| serde_json::from_str::<TraceLine>(line).unwrap().seq).collect();
        let left_out = serde_json::from_str::<Report>(&unzip(&stored.report)).unwrap().trace_left_out;
        assert!(stored.report.0.len() + stored.trace.0.len() <= 8000 && left_out > 2000);
        assert_eq!((&kept[..4], kept.len() as u64 + left_out), (&[3, 4, 50, 150][..], 3000));
    }
}
