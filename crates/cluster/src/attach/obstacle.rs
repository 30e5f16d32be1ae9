//! What stands between a run and its pods.

/// Why a pod is not attached: a condition's reason, and a message that says what to do.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub reason: &'static str,
    pub message: String,
}

impl Obstacle {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Obstacle {
        Obstacle { reason, message: message.into() }
    }

    /// `target_index` is the index in `spec.targets`, here and below.
    pub fn no_pods(target_index: usize, namespace: &str) -> Obstacle {
        Obstacle::new(
            "NoPods",
            format!("spec.targets[{target_index}].selector matches no pod in namespace {namespace}"),
        )
    }

    pub fn not_ready(target_index: usize) -> Obstacle {
        Obstacle::new("PodsNotReady", format!("no pod of spec.targets[{target_index}] is ready yet"))
    }

    pub fn selected_twice(pod: &str, first: usize, second: usize) -> Obstacle {
        let message = format!("pod {pod} is selected by spec.targets[{first}] and [{second}]: narrow one selector");
        Obstacle::new("OverlappingTargets", message)
    }

    pub fn not_listening(pod: &str, port: u16, target_index: usize) -> Obstacle {
        let message = format!("nothing in pod {pod} listens on port {port}: check spec.targets[{target_index}].port");
        Obstacle::new("ServerNotListening", message)
    }

    pub fn busy(pod: &str, experiment: &str) -> Obstacle {
        Obstacle::new(
            "PodBusy",
            format!("pod {pod} is serving experiment {experiment}; this one starts when that has ended"),
        )
    }

    pub fn starting(pod: &str) -> Obstacle {
        Obstacle::new("Starting", format!("the sidecar in pod {pod} is starting"))
    }
}
