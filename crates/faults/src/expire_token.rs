//! 401 for the call's bearer token, until the stage ends. The caller's next token works.

use mcpfault_crds::faults::ExpireToken;
use mcpfault_protocol::record::Remark;
use mcpfault_wire::client::Client;

use crate::{ApplyResult, Ban, CallContext, Fault, FaultProperties, FaultRole, Rejection, Reply, TransportFailure};

/// RFC 6750, section 3.
const EXPIRED: Rejection = Rejection {
    challenge: Some(r#"Bearer error="invalid_token", error_description="The access token expired""#),
    ..Rejection::status(401)
};

impl Fault for ExpireToken {
    fn role(&self, call: &CallContext) -> Result<FaultRole, Remark> {
        if bearer_token(&call.request.client).is_none() {
            return Err(Remark::NoBearerToken);
        }
        Ok(FaultRole::Breaks { runs: false, by_status: true })
    }

    fn apply(&self, _: &CallContext, reply: &mut Reply) -> ApplyResult {
        reply.transport = Some(TransportFailure::Status(EXPIRED));
        Ok(())
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties {
            stops_the_tool: true,
            works_on_handshake: true,
            needs_http: true,
            lets_calls_succeed: true,
            ..FaultProperties::default()
        }
    }

    fn ban<'a>(&self, client: &'a Client) -> Option<Ban<'a>> {
        Some(Ban { subject: bearer_token(client)?, rejection: EXPIRED, is_a_credential: true })
    }
}

fn bearer_token(client: &Client) -> Option<&[u8]> {
    let (scheme, token) = client.headers.get("authorization")?.split_at_checked("Bearer ".len())?;
    if scheme.eq_ignore_ascii_case(b"Bearer ") { Some(token.trim_ascii()) } else { None }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::*;

    #[test]
    fn only_a_bearer_token_can_expire() {
        for (authorization, wanted) in
            [("bearer  abc", Ok(Some(TransportFailure::Status(EXPIRED)))), ("Basic YTpi", Err(Remark::NoBearerToken))]
        {
            let headers = [("authorization", authorization.as_bytes())].into_iter().collect();
            let message = json!({"id": 1, "method": "tools/call", "params": {"name": "tool"}});
            let test_call =
                TestCall { request: mcpfault_wire::request::Request::example(&message, headers).unwrap(), ..call() };
            assert_eq!(test_call.reply(json!({"expireToken": {}}), json!({})).map(|reply| reply.transport), wanted);
        }
    }
}
