use serde_json::{Value, json};

use super::*;

const VS_CODE: &str = "/my work/.vscode/mcp.json";
const CLAUDE: &str = "/my work/.mcp.json";
const GEMINI: &str = "/my work/.gemini/settings.json";

fn parse(path: &str, text: &str) -> anyhow::Result<HostConfig> {
    let environment =
        [("HOME", "/home/a b"), ("PATH", "/bin"), ("TOKEN", "t-1"), ("EMPTY", ""), ("MCPFAULT_INPUT_API_KEY", "k-2")];
    let environment = environment.map(|(name, value)| (name.into(), value.into())).into();
    HostConfig::parse(text.as_bytes(), Path::new(path), Path::new("/my work/src"), environment)
}

fn config(path: &str, document: &Value) -> HostConfig {
    parse(path, &document.to_string()).unwrap()
}

fn program(config: &HostConfig) -> &StdioProgram {
    let ServerTransport::Stdio(program) = &config.servers[0].transport else { panic!("it is not stdio") };
    program
}

fn names(config: &HostConfig) -> Vec<&str> {
    config.servers.iter().map(|server| server.name.as_str()).collect()
}

/// The copy, with each server led through `us`.
fn routed(mut config: HostConfig) -> String {
    for server in config.servers.clone() {
        match &server.transport {
            ServerTransport::Stdio(program) => config.route_through_command(&server, program, &["us".into()]).unwrap(),
            ServerTransport::Http(endpoint) => config.route_to_url(&server, endpoint, "http://us").unwrap(),
        }
    }
    config.copy().unwrap()
}

fn routed_json(config: HostConfig) -> Value {
    serde_json::from_str(&routed(config)).unwrap()
}

#[test]
fn variables_are_filled_in_as_each_host_does() {
    for (path, section, written, wanted) in [
        (VS_CODE, "servers", "${TOKEN}/${env:TOKEN}", "t-1/t-1"),
        (VS_CODE, "servers", "${workspaceFolder}${/}${workspaceFolderBasename}", "/my work/my work"),
        (VS_CODE, "servers", "${userHome}${pathSeparator}", "/home/a b/"),
        (VS_CODE, "servers", "${input:api-key} ${input:region} ${input:pin}", "k-2 north ${input:pin}"),
        (VS_CODE, "servers", "$TOKEN ${1} ${a%b} ${command:x} ${", "$TOKEN ${1} ${a%b} ${command:x} ${"),
        (VS_CODE, "servers", "<${env:UNSET}> ${UNSET}", "<> ${UNSET}"),
        (VS_CODE, "servers", "~/data", "/home/a b/data"),
        (CLAUDE, "mcpServers", "~/data $TOKEN ${UNSET}", "~/data $TOKEN ${UNSET}"),
        (CLAUDE, "mcpServers", "${UNSET:-a b} ${EMPTY:-c}${EMPTY}", "a b c"),
        (CLAUDE, "mcpServers", "${CLAUDE_PLUGIN_ROOT} ${CLAUDE_PROJECT_DIR}", "/my work /my work/src"),
        (GEMINI, "mcpServers", "$TOKEN ${TOKEN} $UNSET", "t-1 t-1 $UNSET"),
        ("/a/cline_mcp_settings.json", "mcpServers", "${env:TOKEN} ${env:UNSET}", "t-1 ${env:UNSET}"),
        ("/a/mcp_config.json", "mcpServers", "${env:TOKEN}<${env:UNSET}>", "t-1<>"),
        ("/a/settings.json", "context_servers", "${TOKEN} $TOKEN", "${TOKEN} $TOKEN"),
        ("/a/opencode.json", "mcp", "{env:TOKEN}<{env:UNSET}> ${TOKEN}", "t-1<> ${TOKEN}"),
    ] {
        let server = json!({"command": "x", "args": [written]});
        let document = json!({"inputs": [{"id": "region", "default": "north"}], section: {"s": server}});
        assert_eq!(program(&config(path, &document)).words, ["x", wanted], "{path}");
    }
}

#[test]
fn a_variable_with_no_value_is_named_unless_the_server_sets_it() {
    let server = json!({"command": "x", "args": ["Authorization:${OWN}", "$GONE"], "env": {"OWN": "$UNSET"}});
    let config = config(GEMINI, &json!({"mcpServers": {"s": server}}));
    assert_eq!(program(&config).words[1], "Authorization:${OWN}");
    assert_eq!(program(&config).environment, [("OWN".into(), String::new())]);
    let wanted = ["env.OWN: the variable UNSET is not set", "args[1]: the variable GONE is not set"];
    assert_eq!(config.warnings, wanted.map(|warning| format!("mcpServers.s.{warning}")));
}

#[test]
fn a_shell_is_left_its_variables_and_is_given_those_that_the_host_has() {
    let script = "d=1; run ${d} $d ${TOKEN} ${d:-x} ${workspaceFolder}";
    let server = json!({"command": "/bin/bash", "args": ["-lc", script, "${TOKEN}"]});
    let config = config(GEMINI, &json!({"mcpServers": {"s": server}}));
    assert!(config.warnings.is_empty());
    let words = ["/bin/bash", "-lc", "d=1; run ${d} $d ${TOKEN} ${d:-x} /my work", "t-1"];
    assert_eq!(
        routed_json(config)["mcpServers"]["s"],
        json!({"command": "us", "args": words, "env": {"TOKEN": "t-1"}})
    );
}

#[test]
fn vs_code_starts_a_server_in_the_workspace_and_extends_the_path() {
    for (path, cwd, wanted) in [
        (VS_CODE, Value::Null, Some("/my work")),
        (VS_CODE, "tools".into(), Some("/my work/tools")),
        (VS_CODE, "~".into(), Some("/home/a b")),
        ("/my work/conf/mcp.json", Value::Null, None),
    ] {
        let config = config(path, &json!({"servers": {"s": {"command": "x", "cwd": cwd, "env": {"PATH": "/opt"}}}}));
        assert_eq!(program(&config).directory.as_deref(), wanted.map(Path::new));
        assert_eq!(program(&config).environment, [("PATH".into(), "/bin:/opt".into())]);
        assert_eq!(routed_json(config)["servers"]["s"]["cwd"].as_str(), wanted);
    }
}

#[test]
fn each_hosts_entries_are_led_through_us_in_their_own_shape() {
    let (own, ours) = (json!({"command": "x", "args": ["y"]}), json!({"command": "us", "args": ["x", "y"]}));
    let nested = |path, arguments| json!({"command": {"path": path, "args": arguments}, "settings": {}});
    for (keys, entry, wanted) in [
        (&[][..], own.clone(), ours.clone()),
        (
            &[],
            json!({"transport": "streamable_http", "url": "http://a"}),
            json!({"transport": "streamable_http", "url": "http://us"}),
        ),
        (&["mcpServers"], json!({"command": "x 'y'"}), ours.clone()),
        (&["mcpServers"], json!({"serverUrl": "http://a"}), json!({"serverUrl": "http://us"})),
        (
            &["mcpServers"],
            json!({"url": "http://b", "httpUrl": "http://a"}),
            json!({"url": "http://us", "httpUrl": "http://us"}),
        ),
        (&["mcpServers"], json!({"transport": own}), json!({"transport": ours})),
        (&["projects", "/my work", "mcpServers"], own.clone(), ours.clone()),
        (&["settings", "mcp", "servers"], own.clone(), ours.clone()),
        (&["context_servers"], nested("x", json!(["y"])), nested("us", json!(["x", "y"]))),
        (
            &["mcp"],
            json!({"type": "local", "command": ["x", "y"]}),
            json!({"type": "local", "command": ["us", "x", "y"]}),
        ),
        (&["mcp"], json!({"type": "remote", "url": "http://a"}), json!({"type": "remote", "url": "http://us"})),
    ] {
        let document = |entry| keys.iter().rfold(json!({"shop": entry}), |inside, key| json!({*key: inside}));
        let config = config("/a/file.json", &document(entry));
        assert_eq!((names(&config), &config.unproxied), (vec!["shop"], &Vec::new()), "{keys:?}");
        assert_eq!(routed_json(config), document(wanted), "{keys:?}");
    }
}

#[test]
fn a_server_at_the_top_may_have_a_sections_name() {
    let config = config(CLAUDE, &json!({"mcp": {"url": "http://a"}, "servers": {"command": "x"}, "version": 1}));
    assert_eq!((names(&config), config.unproxied.len()), (vec!["mcp", "servers"], 0));
}

#[test]
fn the_copy_of_json_is_plain_with_all_else_in_its_place() {
    let text = "\u{feff}// Mine.\r\n{\"zed\": [1.5, null], \"mcpServers\": {\r\n\
        \"shop\": {\"command\": \"a//b\", /* why */ \"args\": [7,], \"autoApprove\": [\"${X}\"],},\r\n\
        \"off\": {\"command\": \"${UNSET}\", \"disabled\": true},\r\n\
        \"bank\": {\"type\": \"http\", \"url\": \"https://b/mcp\", \"headers\": {\"k\": \"${TOKEN}\"}},},}";
    let copy = routed(parse(CLAUDE, text).unwrap());
    let servers = json!({
        "shop": {"command": "us", "args": ["a//b", "7"], "autoApprove": ["${X}"]},
        "off": {"command": "${UNSET}", "disabled": true},
        "bank": {"type": "http", "url": "http://us", "headers": {"k": "t-1"}},
    });
    assert_eq!(serde_json::from_str::<Value>(&copy).unwrap(), json!({"zed": [1.5, null], "mcpServers": servers}));
    assert!(["zed", "shop", "off", "bank"].map(|key| copy.find(key)).is_sorted());
}

#[test]
fn the_copy_of_toml_differs_only_in_where_its_servers_are() {
    let text = |command, arguments, url| {
        format!(
            "# Mine.\nsince = 2030-01-31\n\n[mcp_servers.shop]\ncommand = \"{command}\"\nargs = {arguments}\n\n\
            [mcp_servers.shop.env]\nA = '${{TOKEN}}'\n\n[mcp_servers.bank]\nurl = \"{url}\"\n\
            bearer_token_env_var = \"TOKEN\"\nenv_http_headers = {{ x-home = \"HOME\", x-none = \"UNSET\" }}\n"
        )
    };
    let config = parse("/a/config.TOML", &text("x", r#"["y"]"#, "https://b")).unwrap();
    let ServerTransport::Http(endpoint) = &config.servers[1].transport else { panic!("it is not HTTP") };
    assert_eq!(
        endpoint.headers,
        [("x-home".into(), "/home/a b".into()), ("authorization".into(), "Bearer t-1".into())]
    );
    assert_eq!(routed(config), text("us", r#"["x", "y"]"#, "http://us"));
}

#[test]
fn a_file_that_opencode_reads_is_still_found_from_the_copy() {
    let document = json!({"prompt": "{file:./build.txt}", "mcp": {"s": {"type": "local", "command": ["x"]}}});
    assert_eq!(routed_json(config("/a/opencode.json", &document))["prompt"], "{file:/a/./build.txt}");
}

#[test]
fn a_server_that_its_host_has_turned_off_is_neither_led_nor_named() {
    let server = json!({"command": "x"});
    let servers = json!({"a": server, "b": server, "c": server});
    for (path, more, wanted) in [
        (GEMINI, json!({"mcp": {"allowed": ["a", "b"], "excluded": ["b"]}}), &["a"][..]),
        ("/a/.claude.json", json!({"projects": {"/my work": {"disabledMcpServers": ["b"]}}}), &["a", "c"]),
    ] {
        let mut document = more;
        document["mcpServers"] = servers.clone();
        let config = config(path, &document);
        assert_eq!((&names(&config)[..], config.unproxied.len()), (wanted, 0));
    }
}

#[test]
fn a_server_that_is_somewhere_else_in_the_file_is_named() {
    let shop = |command| json!({"mcpServers": {"shop": {"command": command}}});
    let mut document = shop("users");
    document["projects"] = json!({"/": shop("roots"), "/my work": shop("ours"), "/other": {"mcpServers": {}}});
    document["amp.mcpServers"] = json!({"bank": {"url": "http://a"}});
    document["mcp"] = json!({"defined-elsewhere": {"enabled": true}});
    let config = config("/a/.claude.json", &document);
    assert_eq!(program(&config).words, ["ours"]);
    let mut places: Vec<_> = config.unproxied.iter().filter_map(|why| why.split(':').next()).collect();
    places.sort_unstable();
    assert_eq!(
        places,
        ["amp.mcpServers.bank", "mcp.defined-elsewhere.command", "mcpServers.shop", "projects./.mcpServers.shop"]
    );
}

#[test]
fn a_server_that_cannot_be_led_is_left_as_it_is_and_named_with_no_value() {
    for (entry, wanted) in [
        (json!("SECRET"), ": must be an object"),
        (json!({"settings": {}}), ".command: is missing, and so is url"),
        (json!({"command": " "}), ".command: is required"),
        (json!({"command": "x", "args": "SECRET"}), ".args: must be a list"),
        (json!({"command": "x", "args": ["a", {}], "env": {"K": "${TOKEN}"}}), ".args[1]: must be a string"),
        (json!({"command": "x", "env": ["SECRET"]}), ".env: must be an object"),
        (json!({"command": "x", "envFile": "none.env"}), ".envFile: /my work/none.env"),
        (json!({"command": "x", "url": "http://SECRET"}), ".type: is required"),
        (json!({"type": "sdk"}), ".type: is not stdio, http or sse"),
        (json!({"type": "http"}), ".url: is required"),
        (json!({"url": "wss://SECRET"}), ".url: is a WebSocket's"),
        (json!({"url": "SECRET"}), ".url: must start with http://"),
        (json!({"url": "http://a", "headers": {"h": []}}), ".headers.h: must be a string"),
    ] {
        let config = config(CLAUDE, &json!({"mcpServers": {"odd": entry, "shop": {"command": "x"}}}));
        let [why] = &config.unproxied[..] else { panic!("{entry}: {:?}", config.unproxied) };
        assert!(why.starts_with(&format!("mcpServers.odd{wanted}")) && !why.contains("SECRET"), "{why}");
        assert_eq!(names(&config), ["shop"]);
        assert_eq!(routed_json(config)["mcpServers"]["odd"], entry);
    }
}

#[test]
fn a_warning_names_the_key_and_no_value() {
    for (written, wanted) in [
        ("SECRET${UNSET}", "the variable UNSET is not set"),
        ("${input:pin}", "only an editor can ask for ${input:pin}"),
    ] {
        let config = config(VS_CODE, &json!({"mcpServers": {"shop": {"command": "x", "env": {"K": written}}}}));
        let [warning] = &config.warnings[..] else { panic!("{written}: {:?}", config.warnings) };
        assert!(
            warning.starts_with(&format!("mcpServers.shop.env.K: {wanted}")) && !warning.contains("SECRET"),
            "{warning}"
        );
    }
}

#[test]
fn a_file_with_no_server_to_lead_says_why() {
    for (text, wanted) in [
        ("", "no stdio or HTTP server"),
        ("[]", "no stdio or HTTP server"),
        (r#"{"servers": []}"#, "no stdio or HTTP server"),
        (r#"{"servers": {"..": {"command": "x"}}}"#, "a letter or a digit"),
    ] {
        let config = parse(VS_CODE, text).unwrap();
        assert!(config.servers.is_empty() && no_server_message(&config.unproxied).contains(wanted), "{text}");
    }
}

#[test]
fn a_file_that_cannot_be_parsed_is_refused_with_its_line_and_no_value() {
    for (path, text) in [(CLAUDE, "{\n\"a\": \"SECRET\" \"b\": 2}"), ("/a/config.toml", "a = 1\nkey = SECRET\n")] {
        let refusal = format!("{:#}", parse(path, text).err().unwrap());
        assert!(refusal.contains("line 2") && !refusal.contains("SECRET"), "{refusal}");
    }
}
