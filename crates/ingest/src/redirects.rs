//! Which redirects to follow with a user's headers.

use reqwest::{Url, redirect::Policy};

/// Follows only redirects that stay on the server, such as from `/mcp` to `/mcp/`. Any header may hold a key, and reqwest
/// keeps only `Authorization` and cookies from another server.
pub fn within_the_server() -> Policy {
    Policy::custom(|attempt| {
        if attempt.previous().iter().all(|from| is_same_server(from, attempt.url())) {
            return Policy::default().redirect(attempt);
        }
        let origin = attempt.url().origin().ascii_serialization();
        attempt.error(format!("it redirects to another server, {origin}: give that address instead"))
    })
}

fn is_same_server(from: &Url, to: &Url) -> bool {
    let is_on_default_ports = from.port().is_none() && to.port().is_none();
    let moves_to_https = from.host() == to.host() && is_on_default_ports && to.scheme() == "https";
    from.origin() == to.origin() || moves_to_https
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_its_origin_or_the_https_of_it() {
        for (from, to, is_same) in [
            ("http://a:8080/mcp", "http://a:8080/mcp/", true),
            ("http://a/mcp", "https://a/mcp", true),
            ("https://a/mcp", "http://a/mcp", false),
            ("http://a:8080/mcp", "http://a:9090/mcp", false),
            ("http://a/mcp", "https://a:9090/mcp", false),
            ("https://a/mcp", "https://b/mcp", false),
        ] {
            assert_eq!(is_same_server(&from.parse().unwrap(), &to.parse().unwrap()), is_same, "{from} to {to}");
        }
    }
}
