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

    pub fn starting(pod: &str) -> Obstacle {
        Obstacle::new("Starting", format!("the sidecar in pod {pod} is starting"))
    }
}
