//! From a pod and a target to the next step, or to the obstacle.

use mcpfault_protocol::link::PodPlan;
use serde_json::{Value, json};

use super::*;

fn step(spec: Value, status: Value, target: Value) -> Result<AttachStep, Obstacle> {
    let merged = |mut base: Value, more: Value| {
        base.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
        base
    };
    let pod = json!({
        "metadata": {"name": "tools-7d9", "uid": "u"},
        "spec": merged(json!({"containers": [{"name": "a", "ports": [{"containerPort": 8080, "name": "mcp"}]}]}), spec),
        "status": merged(json!({"phase": "Running", "podIP": "127.0.0.1"}), status),
    });
    let target = serde_json::from_value(merged(json!({"selector": {}}), target)).unwrap();
    let settings = SidecarSettings { image: "sidecar:2".into(), ..SidecarSettings::default() };
    next_step(
        &serde_json::from_value(pod).unwrap(),
        &target,
        0,
        &settings,
        &TrustedAuthorities { current: "newer", known: &["ours".into(), "newer".into()] },
    )
}

fn with_sidecar(authorities: &str, image: &str, state: Value, target: Value) -> Result<AttachStep, Obstacle> {
    let volume = json!({"name": "certs", "mountPath": "/etc/tls"});
    let spec = json!({
        "containers": [{"name": "a", "ports": [{"containerPort": 8080, "name": "mcp"}], "volumeMounts": [volume]}],
        "ephemeralContainers": [{"name": "mcpfault-1", "image": image, "env": [{"name": AUTHORITIES_VARIABLE, "value": authorities}]}],
    });
    let status =
        json!({"name": "mcpfault-1", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    step(spec, json!({"ephemeralContainerStatuses": [status]}), target)
}

fn limited(limits: &[&str]) -> Value {
    let container = |limit: &&str| json!({"name": "a", "ports": [{"containerPort": 80}], "resources": {"limits": {"memory": limit}}});
    json!({"containers": limits.iter().map(container).collect::<Vec<_>>()})
}

#[test]
fn obstacles_say_what_to_do() {
    let two_ports = json!({"containers": [{"name": "a", "ports": [{"containerPort": 9090}, {"containerPort": 8080}, {"containerPort": 53, "protocol": "UDP"}]}]});
    for (spec, target, reason, message) in [
        (two_ports, json!({}), "AmbiguousPort", "pod tools-7d9 declares ports 8080 and 9090: set spec.targets[0].port"),
        (json!({"containers": [{"name": "a"}]}), json!({}), "AmbiguousPort", "declares no TCP port"),
        (json!({}), json!({"port": "web"}), "UnknownPort", "give its number"),
        (json!({}), json!({"port": 17411}), "PortTaken", "17411"),
        (json!({"hostNetwork": true}), json!({}), "HostNetwork", "select other pods"),
        (limited(&["16Mi", "20M"]), json!({}), "PodTooSmall", "limited to 35Mi"),
        (json!({}), json!({"tls": {"certFile": "/a", "keyFile": "/b"}}), "TlsNotMounted", "at /a"),
    ] {
        let obstacle = step(spec, json!({}), target).unwrap_err();
        assert!(obstacle.reason == reason && obstacle.message.contains(message), "{obstacle:?}");
    }
}

#[test]
fn a_pod_with_little_memory_gets_a_small_sidecar() {
    for (limits, args) in [
        (&["64Mi"][..], json!(["--small", "--memory=32"])),
        (&["256Mi"], json!(["--small", "--memory=64"])),
        (&["256Mi", "0.25Gi"], json!(["--held-calls=2048", "--memory=256"])),
        (&["1e9"], json!(["--held-calls=3814", "--memory=477"])),
    ] {
        let Ok(AttachStep::Inject { container, .. }) = step(limited(limits), json!({}), json!({})) else {
            panic!("{limits:?}")
        };
        assert_eq!(container["args"], args);
    }
}

#[test]
fn a_running_sidecar_is_used_again_and_a_dead_one_replaced() {
    let running = json!({"running": {}});
    let none = json!({});
    let connect = with_sidecar("ours", "sidecar:1", running.clone(), json!({"port": "mcp"}));
    assert!(matches!(connect, Ok(AttachStep::Connect { plan: PodPlan { port: 8080, .. }, .. })), "{connect:?}");
    assert_eq!(with_sidecar("theirs", "sidecar:2", running, none.clone()).unwrap_err().reason, "ForeignSidecar");
    let Ok(AttachStep::Inject { container, previous_failure }) =
        with_sidecar("ours", "sidecar:2", json!({"terminated": {"exitCode": 137, "reason": "Error"}}), none)
    else {
        panic!()
    };
    assert_eq!(
        (&container["name"], previous_failure.unwrap().as_str()),
        (&json!("mcpfault-2"), "exit code 137, Error")
    );
}

#[test]
fn an_image_that_cannot_be_pulled_is_reported_until_it_is_corrected() {
    let stuck = |image| with_sidecar("ours", image, json!({"waiting": {"reason": "ImagePullBackOff"}}), json!({}));
    assert_eq!(stuck("sidecar:2").unwrap_err().reason, "SidecarNotStarted");
    assert!(matches!(stuck("typo:2"), Ok(AttachStep::Inject { .. })));
}

#[test]
fn a_sidecar_that_lacks_the_tls_volume_makes_way() {
    let tls = json!({"tls": {"certFile": "/etc/tls/tls.crt", "keyFile": "/etc/tls/tls.key"}});
    let Ok(AttachStep::Retire { successor, .. }) = with_sidecar("ours", "sidecar:2", json!({"running": {}}), tls)
    else {
        panic!()
    };
    assert_eq!(successor["volumeMounts"], json!([{"name": "certs", "mountPath": "/tls/certs", "readOnly": true}]));
}

#[test]
fn tls_files_are_found_through_sub_paths_but_never_beside_a_token() {
    let mounts = json!([{"name": "all", "mountPath": "/etc/"}, {"name": "key", "mountPath": "/etc/server.key", "subPath": "tls.key"}, {"name": "token", "mountPath": "/run"}]);
    let volumes = json!([{"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]}}]);
    let spec =
        serde_json::from_value(json!({"containers": [{"name": "a", "volumeMounts": mounts}], "volumes": volumes}))
            .unwrap();
    let find = |cert: &str| {
        mounts::for_tls(
            "p",
            &spec,
            80,
            &mcpfault_crds::spec::Tls { cert_file: cert.into(), key_file: "/etc/server.key".into() },
            0,
        )
    };
    let (files, _) = find("/etc/x/server.crt").unwrap();
    assert_eq!((files.cert_file.as_str(), files.key_file.as_str()), ("/tls/all/x/server.crt", "/tls/key/tls.key"));
    assert!(find("/run/ca.crt").is_err() && find("/etc/../run/ca.crt").is_err());
}

#[test]
fn a_tls_file_is_found_however_its_mount_is_spelled() {
    let tls = mcpfault_crds::spec::Tls { cert_file: "/etc/tls/a".into(), key_file: "/etc//tls/b".into() };
    for mount_path in ["/etc/tls", "/etc//tls/", "/etc/./././tls"] {
        let mounts = json!([{"name": "certs", "mountPath": mount_path}]);
        let spec = serde_json::from_value(json!({"containers": [{"name": "a", "volumeMounts": mounts}]})).unwrap();
        let (files, _) = mounts::for_tls("p", &spec, 80, &tls, 0).unwrap();
        assert_eq!([files.cert_file, files.key_file], ["/tls/certs/a", "/tls/certs/b"], "{mount_path}");
    }
}

#[test]
fn a_resident_sidecar_is_used_as_it_is_and_known_again_after_a_restart() {
    let with = |restarts: u32, target: Value| {
        let sidecar = json!({
            "name": "mcpfault", "args": ["--resident=8080"], "ports": [{"containerPort": 17410, "name": "mcp"}],
            "env": [{"name": AUTHORITIES_VARIABLE, "value": "ours"}],
        });
        let status = json!({"name": "mcpfault", "image": "", "imageID": "", "ready": true, "restartCount": restarts, "state": {"running": {}}});
        step(json!({"initContainers": [sidecar]}), json!({"initContainerStatuses": [status]}), target)
    };
    for port in [json!(null), json!("mcp"), json!(8080)] {
        assert!(matches!(
            with(0, json!({"port": port})),
            Ok(AttachStep::Connect { plan: PodPlan { port: 8080, .. }, .. })
        ));
    }
    assert_ne!(with(0, json!({})), with(1, json!({})));
    assert!(with(0, json!({"port": 9090})).unwrap_err().message.contains("in front of port mcp (8080)"));
}

#[test]
fn a_gateway_is_told_whom_to_trust_by_a_container_with_no_privilege_and_then_dialled() {
    let settings = gateway::GatewaySettings {
        name: "front",
        namespace: None,
        upstream: "https://tools.example",
        image: "its-own",
        pull_secrets: &[],
        replicas: 1,
        port: 8080,
        ca_config_map: None,
    };
    let next_step = |told: Option<(&str, Value)>| {
        let mut spec = settings.deployment()["spec"]["template"]["spec"].take();
        let mut status = json!({"containerStatuses": [{"name": "mcpfault-gateway", "state": {"running": {}}}]});
        if let Some((authority, state)) = told {
            spec["ephemeralContainers"] =
                json!([{"name": "mcpfault-1", "env": [{"name": AUTHORITIES_VARIABLE, "value": authority}]}]);
            status["ephemeralContainerStatuses"] = json!([{"name": "mcpfault-1", "state": state}]);
        }
        step(spec, status, json!({"port": 8080, "existingConnections": "drain"}))
    };
    let done = json!({"terminated": {"exitCode": 0}});

    let Ok(AttachStep::Inject { container, .. }) = next_step(None) else { panic!() };
    assert_eq!(
        (&container["image"], &container["securityContext"]["capabilities"]),
        (&json!("its-own"), &json!({"drop": ["ALL"]}))
    );
    assert_eq!(next_step(Some(("ours", json!({"running": {}})))).unwrap_err().reason, "Starting");
    assert!(
        matches!(next_step(Some(("ours", done.clone()))), Ok(AttachStep::Connect { sidecar, .. }) if sidecar.authority == "ours")
    );
    assert!(matches!(next_step(Some(("forgotten", done))), Ok(AttachStep::Inject { previous_failure: None, .. })));
}
