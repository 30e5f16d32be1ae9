//! Carries the webhook's questions about pods to the runs of their namespace.

use futures::future::join_all;
use json_patch::PatchOperation;
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

const MAX_WAITING: usize = 256;

pub enum PodAdmission {
    /// A pod is about to be made. The answer is the changes that hold it.
    Creation { pod: Box<Pod>, is_dry_run: bool, answer: oneshot::Sender<Vec<PatchOperation>> },
    /// A pod is about to be deleted. The answer comes once it has sent its late commits.
    Deletion { pod_name: String, answer: oneshot::Sender<()> },
}

/// Each run's namespace, and the channel on which it is asked.
#[derive(Default)]
pub struct AdmissionRouter(Mutex<Vec<(String, mpsc::Sender<PodAdmission>)>>);

impl AdmissionRouter {
    /// A run is asked until it drops the receiver.
    pub fn subscribe(&self, namespace: &str) -> mpsc::Receiver<PodAdmission> {
        let (sender, receiver) = mpsc::channel(MAX_WAITING);
        let mut runs = self.0.lock();
        runs.retain(|(_, run)| !run.is_closed());
        runs.push((namespace.into(), sender));
        receiver
    }

    /// The changes that hold the pod until it has the guard. One run's hold serves every other run too.
    pub async fn on_creation(&self, namespace: &str, pod: &Pod, is_dry_run: bool) -> Vec<PatchOperation> {
        let holds =
            self.ask(namespace, |answer| PodAdmission::Creation { pod: Box::new(pod.clone()), is_dry_run, answer });
        holds.await.into_iter().find(|changes| !changes.is_empty()).unwrap_or_default()
    }

    pub async fn on_deletion(&self, namespace: &str, pod_name: &str) {
        self.ask(namespace, |answer| PodAdmission::Deletion { pod_name: pod_name.into(), answer }).await;
    }

    async fn ask<T>(&self, namespace: &str, question: impl Fn(oneshot::Sender<T>) -> PodAdmission) -> Vec<T> {
        let mut answers = Vec::new();
        for (run_namespace, run) in self.0.lock().iter() {
            if run_namespace != namespace {
                continue;
            }
            let (answer, answered) = oneshot::channel();
            drop(run.try_send(question(answer)));
            answers.push(answered);
        }
        join_all(answers).await.into_iter().flatten().collect()
    }
}
