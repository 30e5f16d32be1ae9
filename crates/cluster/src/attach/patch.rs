//! Builds the operations of a JSON Patch on a pod.

use json_patch::{AddOperation, PatchOperation, jsonptr::PointerBuf};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

pub(crate) fn add(path: &[&str], value: Value) -> PatchOperation {
    PatchOperation::Add(AddOperation { path: PointerBuf::from_tokens(path.iter().copied()), value })
}

/// Adds to a list in the pod's spec, or makes the list.
pub(crate) fn append(list: &str, exists: bool, item: Value) -> PatchOperation {
    if exists { add(&["spec", list, "-"], item) } else { add(&["spec", list], json!([item])) }
}

pub fn add_annotation(pod: &ObjectMeta, key: &str, value: &str) -> PatchOperation {
    match pod.annotations {
        Some(_) => add(&["metadata", "annotations", key], value.into()),
        None => add(&["metadata", "annotations"], json!({key: value})),
    }
}
