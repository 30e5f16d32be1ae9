//! The operator's flags that decide what a run may do. `preflight` reads them from the operator's Deployment.

use clap::{Args, Command, FromArgMatches};

use crate::attach::{limits::Limits, sidecar::SidecarSettings};

/// Where the operator puts a query to its Prometheus, for `preflight`. It is on loopback, so it takes a port-forward.
pub const QUERY_PORT: u16 = 8081;

#[derive(Args)]
pub struct InstallSettings {
    #[command(flatten)]
    pub sidecar: SidecarSettings,
    /// Work only in this namespace, and any others that are named. Default: in all.
    #[arg(long = "namespace")]
    pub namespaces: Vec<String>,
    /// Serve the webhook, and keep the certificates in the MutatingWebhookConfiguration of this name current.
    #[arg(long)]
    pub webhook: Option<String>,
    #[command(flatten)]
    pub limits: Limits,
}

impl InstallSettings {
    /// From arguments as the chart writes them: `--flag` or `--flag=value`. Other flags than ours are passed over.
    pub fn from_arguments(arguments: &[String]) -> Result<InstallSettings, clap::Error> {
        let command = InstallSettings::augment_args(Command::new("operator").no_binary_name(true));
        let is_ours = |argument: &&String| {
            let flag = argument.trim_start_matches('-').split('=').next();
            command.get_arguments().any(|known| known.get_long() == flag)
        };
        let ours: Vec<_> = arguments.iter().filter(is_ours).collect();
        InstallSettings::from_arg_matches(&command.clone().try_get_matches_from(ours)?)
    }

    pub fn works_in(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|own| own == namespace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_that_are_not_ours_are_passed_over() {
        let arguments = ["--name=a", "--sidecar-image=r/i:1", "--newer", "--namespace=shop", "--forbidden-namespace=b"];
        let install = InstallSettings::from_arguments(&arguments.map(String::from)).unwrap();
        assert_eq!(install.sidecar.image, "r/i:1");
        assert!(install.works_in("shop") && !install.works_in("b") && install.limits.forbids("b"));
    }
}
