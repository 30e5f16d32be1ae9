//! Answers the requests by which a client signs in, in a local run.

use mcpfault_wire::http1::Verb;

use super::transport::{BodyEnd, Caller, HttpTransport, OutgoingHead};
use crate::net::{
    route::name_of_proxy,
    sign_in::{SignInHandler, SignInRequest, SignInResponse},
};

/// Returns whether the request has been dealt with. If not, it is to be forwarded to the server.
pub async fn serve(caller: &Caller, transport: &mut impl HttpTransport, sign_in: &dyn SignInHandler) -> bool {
    let client = transport.client();
    let Some(proxy) = name_of_proxy(&client) else { return false };
    // A host name that is not ours is left for the server to judge.
    if caller.route.host_rewrite(proxy.as_bytes()).is_none() {
        return false;
    }
    let body = match transport.verb() {
        Verb::Get => None,
        Verb::Post => match transport.read_request(&caller.proxy.request_budget).await {
            Ok(body) => Some(body),
            Err(_) => return true,
        },
        _ => return false,
    };
    let authorization = client.headers.text("authorization").map(String::from);
    let has_read_body = body.is_some();
    let request = SignInRequest { proxy, url: client.url.clone(), authorization, body };
    let SignInResponse { status, headers, body } = match sign_in.answer(request).await {
        Some(response) => response,
        None if has_read_body => SignInResponse { status: 405, headers: Vec::new(), body: Default::default() },
        None => return false,
    };
    transport.diverge();
    transport.begin(OutgoingHead::Own { status, headers, length: Some(body.len()) });
    transport.send(body);
    transport.end(BodyEnd::Whole).await;
    true
}
