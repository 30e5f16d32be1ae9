//! What a person can ask of a run, on this machine or in a cluster.

#[derive(Clone, Debug, PartialEq)]
pub enum SteeringAction {
    Pause,
    Resume,
    Next,
    Toggle { fault: String, on: bool },
    Abort { reason: String },
}
