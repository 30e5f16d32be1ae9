//! Whether the person may make the experiment, stop it and read its report, and whether the operator may do its part.

use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::{Api, api::PostParams};
use mcpfault_crds::{file::Manifest, spec::McpFaultExperiment};
use serde_json::{Value, json};

use super::{facts::ClusterFacts, findings::Findings};
use crate::{attach::Obstacle, client::operator::InstalledOperator};

const TOPIC: &str = "permissions";

/// What the person is going to do with the experiment.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Apply,
    /// A sweep cannot do without stopping its experiments, watching them and reading their reports.
    Sweep,
}

pub async fn check(cluster: &ClusterFacts, manifest: &Manifest, purpose: Purpose, findings: &mut Findings) {
    let findings_before = findings.all().len();
    try_to_create(cluster, manifest, findings).await;
    let namespace = cluster.namespace_name();
    let on_our_resource =
        |verb, resource| json!({"namespace": namespace, "verb": verb, "group": "mcpfault.dev", "resource": resource});
    let mut wanted = vec![
        (
            on_our_resource("patch", "mcpfaultexperiments"),
            "patch experiments, and so could not pause or abort this one",
        ),
        (on_our_resource("get", "mcpfaultreports"), "get reports, and so could not read this one's"),
    ];
    if purpose == Purpose::Sweep {
        let following = "get, list and watch experiments, and so could not follow a sweep's";
        wanted.extend(["get", "list", "watch"].map(|verb| (on_our_resource(verb, "mcpfaultexperiments"), following)));
    }
    for (attributes, what) in wanted {
        if is_forbidden(cluster, attributes, findings).await {
            let message = format!("you may not {what}");
            match purpose {
                Purpose::Apply => findings.warn(TOPIC, message),
                Purpose::Sweep => findings.block(TOPIC, Obstacle::new("Forbidden", message)),
            }
        }
    }
    if let Some(operator) = cluster.operator() {
        check_operator(cluster, operator, findings).await;
        let halting = json!({"namespace": operator.namespace, "verb": "create", "resource": "configmaps"});
        if is_forbidden(cluster, halting, findings).await {
            let what = "create ConfigMaps in the operator's namespace, and so could not use `mcpfault halt`";
            findings.warn(TOPIC, format!("you may not {what}"));
        }
    }
    if findings.all().len() == findings_before {
        findings.ok(TOPIC, "you may create it, steer it and read its report");
    }
}

async fn is_forbidden(cluster: &ClusterFacts, attributes: Value, findings: &mut Findings) -> bool {
    findings.ok_or_warn(TOPIC, "yours", cluster.allows(attributes).await) == Some(false)
}

/// A dry run meets the installed CRD, and any admission policy.
async fn try_to_create(cluster: &ClusterFacts, manifest: &Manifest, findings: &mut Findings) {
    let name = &manifest.experiment.name;
    let experiment = McpFaultExperiment::new(name, manifest.spec.clone());
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    match cluster.api().create(&dry_run, &experiment).await {
        Ok(created) if created.spec == manifest.spec => {}
        Ok(_) => {
            let message = "the cluster drops or changes some of its fields: upgrade the chart, whose CRD may be older than they are";
            findings.block("experiment", Obstacle::new("InvalidSpec", message));
        }
        Err(kube::Error::Api(refusal)) => match refusal.code {
            // A schedule's runs get names of their own, so an experiment of its name is not in their way.
            409 if manifest.next_run.is_some() => {}
            409 => try_to_change(cluster, manifest, findings).await,
            404 => findings.block(
                "experiment",
                Obstacle::new("NoOperator", "the cluster does not know its kind: install the chart"),
            ),
            403 => findings.block(TOPIC, Obstacle::new("Forbidden", refusal.message)),
            _ => findings.block("experiment", Obstacle::new("InvalidSpec", refusal.message)),
        },
        failed => {
            findings.ok_or_warn("experiment", "that the cluster takes it", failed);
        }
    }
}

/// Tries a dry run of replacing the experiment of the same name that exists already.
async fn try_to_change(cluster: &ClusterFacts, manifest: &Manifest, findings: &mut Findings) {
    const TOPIC: &str = "experiment";
    let name = &manifest.experiment.name;
    let experiments = cluster.api::<McpFaultExperiment>();
    let Some(existing) = findings.ok_or_warn(TOPIC, "the one of its name", experiments.get(name).await) else { return };
    let changed = McpFaultExperiment { spec: manifest.spec.clone(), ..existing.clone() };
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let outcome = experiments.replace(name, &dry_run, &changed).await;
    if let Err(kube::Error::Api(refusal)) = outcome
        && refusal.code == 422
    {
        findings.block(TOPIC, Obstacle::new("InvalidSpec", refusal.message));
    } else if existing.has_ended() {
        findings.warn(
            TOPIC,
            format!(
                "{name} has run already, and applying it starts nothing. All this holds for: mcpfault rerun {name}"
            ),
        );
    } else {
        findings.note(TOPIC, format!("{name} has been applied already, and has not ended"));
    }
}

async fn check_operator(cluster: &ClusterFacts, operator: &InstalledOperator, findings: &mut Findings) {
    let InstalledOperator { namespace, service_account, .. } = operator;
    let user = format!("system:serviceaccount:{namespace}:{service_account}");
    let groups = ["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")];
    let review =
        json!({"spec": {"user": user, "groups": groups, "resourceAttributes": cluster.injection_attributes()}});
    let Ok(review) = serde_json::from_value::<SubjectAccessReview>(review) else { return };
    // Few people may ask about another's rights, and the chart grants this one, so no answer is not worth a warning.
    let answer = Api::all(cluster.client.clone()).create(&Default::default(), &review).await;
    if answer.is_ok_and(|answer| answer.status.is_some_and(|status| !status.allowed)) {
        let message = format!(
            "the operator may not add containers to the pods of {}: restore the chart's roles",
            cluster.namespace_name()
        );
        findings.block(TOPIC, Obstacle::new("InjectionRefused", message));
    }
}
