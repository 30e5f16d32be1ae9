//! Where a server keeps the airline's state: in its own memory, or in another demo server that replicas share.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    routing::{get, post},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::airline::{Airline, Operation};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const PROBE_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub enum Store {
    Own(Arc<Mutex<Airline>>),
    Shared { client: reqwest::Client, url: String },
}

impl Store {
    pub async fn apply<T: DeserializeOwned>(&self, operation: Operation) -> Result<T, String> {
        let answer: Result<Value, String> = match self {
            Store::Own(airline) => airline.lock().apply(operation),
            Store::Shared { client, url } => {
                let ask =
                    async { client.post(format!("{url}/operations")).json(&operation).send().await?.json().await };
                ask.await.map_err(|error: reqwest::Error| format!("the store at {url} cannot be reached: {error}"))?
            }
        };
        serde_json::from_value(answer?).map_err(|error| error.to_string())
    }

    /// A server that took calls before its store answers would time out, and the careless agent would pay twice with no fault on.
    pub async fn until_reachable(&self) {
        let Store::Shared { client, url } = self else { return };
        let probe = || client.get(format!("{url}/healthz")).timeout(PROBE_TIMEOUT).send();
        let Err(error) = probe().await else { return };
        eprintln!("waiting for the store at {url}: {error}");
        while probe().await.is_err() {
            tokio::time::sleep(PROBE_PAUSE).await;
        }
    }

    /// `GET /ledger`, and `POST /operations` for the servers that share this store.
    pub fn routes(&self) -> Router {
        let Store::Own(airline) = self else { return Router::new() };
        let reading = airline.clone();
        let writing = airline.clone();
        Router::new()
            .route("/ledger", get(async move || Json(reading.lock().ledger.clone())))
            .route("/operations", post(async move |Json(operation)| Json(writing.lock().apply(operation))))
    }
}
