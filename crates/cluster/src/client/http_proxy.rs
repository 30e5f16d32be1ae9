//! Chooses the HTTP proxy for the API server as kubectl does, where our Kubernetes library would choose otherwise.

use std::{net::IpAddr, os::unix::process::CommandExt, process::Command};

use kube::{Config, config::Kubeconfig};

/// `NO_PROXY=$NO_PROXY,host` often leaves an empty entry, for which the library refuses the whole list. The environment of
/// a running process cannot safely be changed, so the program is started again with a list that has none.
pub fn drop_empty_no_proxy_entries() {
    for name in ["NO_PROXY", "no_proxy"] {
        let list = std::env::var(name).unwrap_or_default();
        let entries: Vec<_> = list.split(',').filter(|entry| !entry.trim().is_empty()).collect();
        let cleaned = entries.join(",");
        if let Ok(program) = std::env::current_exe()
            && cleaned != list
        {
            // It returns only if it has failed, and the library's complaint then says what is wrong.
            _ = Command::new(program).args(std::env::args_os().skip(1)).env(name, cleaned).exec();
        }
    }
}

/// The kubeconfig's own `proxy-url` always holds. The environment's is not used for this machine, and may lack its scheme.
pub fn choose(config: &mut Config, kubeconfig: &Kubeconfig, context: Option<&str>) -> anyhow::Result<()> {
    let is_local = config.cluster_url.host().is_some_and(is_loopback);
    config.proxy_url = match (kubeconfig_proxy(kubeconfig, context), config.proxy_url.take()) {
        (Some(from_kubeconfig), _) => Some(from_kubeconfig.parse()?),
        (None, Some(_)) if is_local => None,
        (None, Some(bare)) if bare.scheme().is_none() => Some(format!("http://{bare}").parse()?),
        (None, from_environment) => from_environment,
    };
    Ok(())
}

/// `host` is written as in a URL, so an IPv6 address is in brackets.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn kubeconfig_proxy<'a>(kubeconfig: &'a Kubeconfig, context: Option<&str>) -> Option<&'a str> {
    let name = context.or(kubeconfig.current_context.as_deref())?;
    let context = kubeconfig.contexts.iter().find(|context| context.name == name)?.context.as_ref()?;
    let cluster = kubeconfig.clusters.iter().find(|cluster| cluster.name == context.cluster)?.cluster.as_ref()?;
    cluster.proxy_url.as_deref().filter(|url| !url.is_empty())
}
