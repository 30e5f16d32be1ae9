//! An HTTP error status.

use std::time::Duration;

use mcpfault_crds::faults::HttpError;
use mcpfault_protocol::{digest::Digest, record::Remark};
use mcpfault_wire::model::ModelError;

use crate::{
    ApplyResult, CallContext, Fault, FaultProperties, FaultRole, ModelEffect, ModelFailure, Rejection, Reply,
    TransportFailure,
};

impl Fault for HttpError {
    fn role(&self, _: &CallContext) -> Result<FaultRole, Remark> {
        Ok(FaultRole::Breaks { runs: self.after_execution.unwrap_or(false), by_status: true })
    }

    fn apply(&self, _: &CallContext, reply: &mut Reply) -> ApplyResult {
        if reply.begun {
            return Err(Remark::ReplyBegun);
        }
        reply.transport = Some(TransportFailure::Status(rejection(self)));
        Ok(())
    }

    fn on_model(&self, _: Digest) -> Option<ModelEffect> {
        let Rejection { code, retry_after, .. } = rejection(self);
        let message = match code {
            401 => "The API key is not valid.",
            429 => "Rate limit reached. Please try again later.",
            503 | 529 => "The model is overloaded. Please try again later.",
            500.. => "The server had an error while processing your request.",
            _ => "The request was refused.",
        };
        let error = ModelError { status: code, retry_after, message: message.into() };
        Some(ModelEffect::Fails {
            failure: ModelFailure::Error(error),
            after_execution: self.after_execution == Some(true),
        })
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties {
            stops_the_tool: self.after_execution != Some(true),
            works_on_handshake: true,
            needs_http: true,
            ..FaultProperties::default()
        }
    }
}

fn rejection(error: &HttpError) -> Rejection {
    // `Retry-After` takes whole seconds.
    let retry_after = error.retry_after.map(|wait| Duration::from_secs(wait.0.as_secs_f64().ceil() as u64));
    let code = error.status.unwrap_or(503);
    let challenge = if code == 401 { Some(r#"Bearer error="invalid_token""#) } else { None };
    Rejection { code, retry_after, challenge }
}
