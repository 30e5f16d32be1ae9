//! Answers one run's requests to a model: with a recorded answer to the same request, or else with the real model's.

use std::time::{Duration, Instant};

use axum::{
    body::Bytes,
    http::{Request, StatusCode, header::CONTENT_TYPE},
};
use backon::{ExponentialBuilder, Retryable};
use mcpfault_wire::{
    encoding::{BodyFormat, Encoding},
    model::{AnswerReader, format_of},
};

use super::{
    real::{budget, whole_body},
    run::{RunState, Stop},
};
use crate::recording::{ModelAnswer, ModelExchange, ModelRequest, ReadRequest, shortened};

/// Runs that are side by side may meet the provider's own rate limit, which is no fault of the agent's.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new().with_min_delay(Duration::from_secs(1)).with_max_times(4);
const BYTES_PER_TOKEN: usize = 4;
const MAX_ERROR_CHARS: usize = 200;

struct ModelFailure {
    is_passing: bool,
    why: String,
}

impl RunState {
    pub async fn ask_model(&self, api: usize, request: Request<Bytes>) -> Result<ModelAnswer, Stop> {
        let read = ReadRequest::new(request.uri().path(), request.body());
        let (earlier_requests, repeat) = {
            let mut sent = self.model_requests.lock();
            let earlier_requests: usize = sent.values().sum();
            let times = sent.entry(read.request.clone()).or_default();
            *times += 1;
            (earlier_requests, *times - 1)
        };
        let is_before_its_fault = self.rules.is_the_task || earlier_requests < self.rules.model_requests_before_fault;
        let seed = if self.rules.is_the_task { None } else { Some(self.rules.seed) };

        let turn = self.shared.model_requests_under_way.lock().entry((read.request.clone(), seed)).or_default().clone();
        let _its_turn = turn.lock().await;
        if let Some(answer) = self.recorded_answer(api, &read.request, repeat, is_before_its_fault) {
            return Ok(answer);
        }
        let maker = self.shared.servers[api].maker.unwrap_or_default();
        if self.shared.is_replay() {
            let playback = self.shared.playback.lock();
            let recorded = playback.recording.models.get(maker).into_iter().flatten().map(|exchange| &exchange.request);
            let difference = read.difference_from(recorded);
            return Err(Stop::unrecorded(format!(
                "the agent sends the model a request that was not recorded; {difference}"
            )));
        }

        let began = Instant::now();
        let send = || self.send(api, request.clone());
        let sent = send.retry(RETRIES).when(|failure| failure.is_passing).await;
        let answer = sent.map_err(|failure| Stop::because(format!("the model's API {}", failure.why)))?;
        let mut spending = self.shared.spending.lock();
        spending.model_tokens += tokens_of(&request, &answer);
        let mut playback = self.shared.playback.lock();
        let exchanges = playback.recording.models.entry(maker.into()).or_default();
        if self.rules.is_the_task {
            spending.task_model_requests += 1;
            spending.task_model_time += began.elapsed();
            self.model_steps.lock().insert((api, exchanges.len()));
        }
        exchanges.push(ModelExchange { seed, repeat, request: read.request, answer: answer.clone() });
        Ok(answer)
    }

    fn recorded_answer(
        &self,
        api: usize,
        request: &ModelRequest,
        repeat: usize,
        is_before_its_fault: bool,
    ) -> Option<ModelAnswer> {
        let playback = self.shared.playback.lock();
        let exchanges = playback.recording.models.get(self.shared.servers[api].maker?)?;
        let mut steps = self.model_steps.lock();
        let is_replay = self.shared.is_replay();
        let own_seed = Some(self.rules.seed);

        let is_for_this_run = |exchange: &ModelExchange| {
            exchange.seed.is_none() || is_replay || (exchange.seed == own_seed && !self.rules.is_the_task)
        };
        let equal = exchanges.iter().enumerate().filter(|(_, exchange)| {
            exchange.request.conversation == request.conversation
                && (&exchange.request, exchange.repeat) == (request, repeat)
                && is_for_this_run(exchange)
        });
        let mut found = equal.min_by_key(|(_, exchange)| (exchange.seed.is_some(), exchange.seed != own_seed));
        // A prompt may have something new in each run, such as a random id. A run must reach its call all the same. In a
        // replay the agent may have changed, so there a new prompt gets no old answer.
        if found.is_none() && is_before_its_fault && !is_replay {
            found = exchanges.iter().enumerate().find(|(index, exchange)| {
                exchange.seed.is_none()
                    && exchange.request.is_at_the_step_of(request)
                    && !steps.contains(&(api, *index))
            });
        }
        let (index, exchange) = found?;
        steps.insert((api, index));
        Some(exchange.answer.clone())
    }

    async fn send(&self, api: usize, request: Request<Bytes>) -> Result<ModelAnswer, ModelFailure> {
        let unreached =
            |error: anyhow::Error| ModelFailure { is_passing: true, why: format!("gave no answer: {error:#}") };
        let (head, body) = self.shared.servers[api].real.forward(request).await.map_err(unreached)?.into_parts();
        let body = whole_body(body).await.map_err(unreached)?;
        let Ok(text) = str::from_utf8(&body) else {
            return Err(ModelFailure { is_passing: false, why: "answered with something other than text".into() });
        };
        let status = head.status;
        let is_passing =
            status.is_server_error() || [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&status);
        if is_passing || [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status) {
            let why = format!("answered with HTTP {status}: {}", shortened(text.trim(), MAX_ERROR_CHARS));
            return Err(ModelFailure { is_passing, why });
        }
        let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let body = text.split_inclusive("\n\n").map(String::from).collect();
        Ok(ModelAnswer { status: status.as_u16(), content_type: content_type.into(), body })
    }
}

/// As the provider says, or else by the bytes.
fn tokens_of(request: &Request<Bytes>, answer: &ModelAnswer) -> u64 {
    let Some(format) = format_of(request.uri().path()).filter(|_| answer.status < 300) else { return 0 };
    let body = BodyFormat::of(answer.content_type.as_bytes());
    let Ok(mut reader) = AnswerReader::new(format, body, Encoding::Identity, &budget()) else { return 0 };
    _ = reader.push(answer.body.concat().as_bytes(), |_, _| {});
    _ = reader.finish();
    match reader.answer.usage {
        Some(usage) => usage.input + usage.output,
        None => ((request.body().len() + reader.answer.text.len()) / BYTES_PER_TOKEN) as u64,
    }
}
