//! Signs a person in by their browser, so that we can ask a server for its tools. The token is not stored.

use std::{net::Ipv4Addr, sync::LazyLock, time::Duration};

use anyhow::{Context, bail, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use axum::{Router, http::Uri};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use regex::Regex;
use reqwest::{StatusCode, Url, redirect::Policy};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc, task::JoinSet, time::timeout};

use super::{
    browsers::{self, Parameters},
    discovery::{self, AUTHORIZE, FORM, REGISTER, RealServer, TOKEN},
};
use crate::secrets;

const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(180);
const ANY_PORT: &str = "http://127.0.0.1:0/callback";

static SCOPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"[ ,]scope="([^"]*)""#).expect("the pattern is fixed"));

/// What a config or a flag says of the client. With no `id`, we register one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClientSettings {
    pub id: Option<String>,
    pub secret: Option<String>,
    pub scope: Option<String>,
    pub redirect_uri: Option<String>,
}

/// Gives a token, or None if the server does not ask for OAuth. `announce` gets the URL that the browser is sent to.
pub async fn sign_in(
    server: &str,
    mut client: ClientSettings,
    announce: impl Fn(&str),
) -> anyhow::Result<Option<String>> {
    let server: Url = server.parse()?;
    let Some(challenge) = challenge_of(&server).await else { return Ok(None) };
    let Some(real) = RealServer::of(&server, discovery::metadata_url_in(&challenge)).await? else { return Ok(None) };
    let (listener, redirect_uri) = listen(client.redirect_uri.as_deref().unwrap_or(ANY_PORT)).await?;
    if client.id.is_none() {
        register(&real, &redirect_uri, &mut client).await?;
    }
    let (state, verifier) = (random_text()?, random_text()?);
    let shared = [
        ("client_id", client.id.as_deref().unwrap_or_default()),
        ("redirect_uri", redirect_uri.as_str()),
        ("resource", &real.resource),
    ];
    let mut url = real.endpoint(AUTHORIZE)?;
    ensure!(["http", "https"].contains(&url.scheme()), "the authorization server's endpoint is not a web page");
    url.query_pairs_mut()
        .extend_pairs(shared)
        .extend_pairs([("response_type", "code"), ("state", &state), ("code_challenge_method", "S256")])
        .append_pair("code_challenge", &URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes())))
        .extend_pairs(client.scope.clone().or_else(|| scope_of(&real, &challenge)).map(|scope| ("scope", scope)));
    announce(url.as_str());
    // `open` blocks while a browser runs in the terminal, so it gets a thread. If there is no browser, the person has
    // the URL.
    std::thread::spawn(move || webbrowser::open(url.as_str()));
    let answer = timeout(SIGN_IN_TIMEOUT, wait_for_browser(listener, state)).await;
    let answer = answer.ok().flatten().context("nobody signed in within 3 minutes; give a token with --header")?;
    real.check_iss(browsers::value(&answer, "iss"))?;
    let Some(code) = browsers::value(&answer, "code") else {
        let why = browsers::value(&answer, "error_description").or(browsers::value(&answer, "error"));
        bail!("the authorization server said no: {}", why.unwrap_or("it gave no code"));
    };
    let grant = [("grant_type", "authorization_code"), ("code", code), ("code_verifier", &verifier)];
    let form = shared.into_iter().chain(grant).map(|(name, value)| (name.into(), value.into())).collect();
    token(&real, form, &client).await.map(Some)
}

/// The `WWW-Authenticate` of a server that refuses a request with no token. It may be empty.
async fn challenge_of(server: &Url) -> Option<String> {
    let request = discovery::client(server, Policy::default()).ok()?.post(server.clone());
    let request = request.header("accept", "application/json, text/event-stream");
    let response = request.json(&json!({"jsonrpc": "2.0", "id": 1, "method": "ping"})).send().await.ok()?;
    let challenge = response.headers().get("www-authenticate").and_then(|value| value.to_str().ok());
    if response.status() != StatusCode::UNAUTHORIZED {
        return None;
    }
    Some(challenge.unwrap_or_default().into())
}

/// As the MCP specification has it: what the refusal asks for, or else all that the server lists.
fn scope_of(real: &RealServer, challenge: &str) -> Option<String> {
    if let Some(asked) = SCOPE.captures(challenge) {
        return Some(asked[1].into());
    }
    let listed = real.resource_metadata.as_ref()?.get("scopes_supported")?.as_array()?;
    let scope = Vec::from_iter(listed.iter().filter_map(Value::as_str)).join(" ");
    if scope.is_empty() { None } else { Some(scope) }
}

/// Gives the URI with the port that it got.
async fn listen(redirect_uri: &str) -> anyhow::Result<(TcpListener, Url)> {
    let mut url: Url = redirect_uri.parse().context("the redirect URI")?;
    ensure!(browsers::is_loopback(&url), "the redirect URI must be at http://localhost or http://127.0.0.1");
    let port = url.port().unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot listen for the browser on port {port}"))?;
    _ = url.set_port(Some(listener.local_addr()?.port()));
    Ok((listener, url))
}

async fn register(real: &RealServer, redirect_uri: &Url, client: &mut ClientSettings) -> anyhow::Result<()> {
    ensure!(
        real.issuer_metadata.contains_key(REGISTER),
        "its authorization server takes only clients that it knows: give --client-id, or a token with --header"
    );
    let asked = json!({
        "client_name": "mcpfault",
        "application_type": "native",
        "redirect_uris": [redirect_uri.as_str()],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    });
    let registered = json_answer(real.post(REGISTER, "application/json", asked.to_string(), None).await?).await?;
    client.id = Some(registered["client_id"].as_str().context("the registration has no client_id")?.into());
    client.secret = registered["client_secret"].as_str().map(String::from);
    Ok(())
}

/// Gives the parameters of the first request that has our `state`.
async fn wait_for_browser(listener: TcpListener, state: String) -> Option<Parameters> {
    let (sender, mut answers) = mpsc::unbounded_channel();
    let page = move |uri: Uri| async move {
        let answer = browsers::parse_query(&uri.to_string());
        if browsers::value(&answer, "state") != Some(&state) {
            return (StatusCode::BAD_REQUEST, "This is not the sign-in that mcpfault is waiting for.");
        }
        _ = sender.send(answer);
        (StatusCode::OK, "You can close this page, and go back to mcpfault.")
    };
    let mut serving = JoinSet::new();
    serving.spawn(axum::serve(listener, Router::new().fallback(page)).into_future());
    let answer = answers.recv().await;
    // The connection has a task of its own, which goes on. The port is freed for the next sign-in.
    serving.shutdown().await;
    answer
}

async fn token(real: &RealServer, mut form: Parameters, client: &ClientSettings) -> anyhow::Result<String> {
    let methods = real.issuer_metadata.get("token_endpoint_auth_methods_supported").and_then(Value::as_array);
    let takes_it_in_the_form = methods.is_some_and(|methods| methods.contains(&"client_secret_post".into()));
    let mut authorization = None;
    match &client.secret {
        Some(secret) if takes_it_in_the_form => browsers::set(&mut form, "client_secret", secret.clone()),
        Some(secret) => {
            let encoded = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
            let both = format!("{}:{}", encoded(client.id.as_deref().unwrap_or_default()), encoded(secret));
            authorization = Some(format!("Basic {}", STANDARD.encode(both)));
        }
        None => {}
    }
    let granted =
        json_answer(real.post(TOKEN, FORM, browsers::as_form(&form), authorization.as_deref()).await?).await?;
    Ok(granted["access_token"].as_str().context("the authorization server gave no token")?.into())
}

async fn json_answer(response: reqwest::Response) -> anyhow::Result<Value> {
    let status = response.status();
    let answer: Value = serde_json::from_slice(&discovery::body_of(response).await?).unwrap_or_default();
    secrets::learn_setting("", &answer.to_string());
    let why = answer["error_description"].as_str().or(answer["error"].as_str()).unwrap_or_default();
    ensure!(status.is_success(), "the authorization server answered {status} {why}");
    Ok(answer)
}

fn random_text() -> anyhow::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)?;
    Ok(URL_SAFE_NO_PAD.encode(bytes))
}
