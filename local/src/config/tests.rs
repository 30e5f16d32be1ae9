use serde_json::{Value, json};

use super::*;

fn parse(text: &str) -> anyhow::Result<Config> {
    let environment = [("HOME", "/home/a b"), ("TOKEN", "t-1"), ("EMPTY", ""), ("MCPFAULT_INPUT_API_KEY", "k-2")];
    let environment = environment.map(|(name, value)| (name.into(), value.into())).into();
    Config::parse(text.as_bytes(), Path::new("/my work/.vscode/mcp.json"), environment)
}

fn words(config: &Config) -> &[String] {
    let Transport::Stdio(program) = &config.servers[0].transport else { panic!("it is not stdio") };
    &program.words
}

#[test]
fn variables_are_filled_in_as_each_host_does() {
    for (written, wanted) in [
        ("${TOKEN}/${env:TOKEN}", "t-1/t-1"),
        ("${UNSET:-a b} ${EMPTY:-c}${EMPTY}", "a b c"),
        ("${workspaceFolder}${/}${workspaceFolderBasename}", "/my work/my work"),
        ("${userHome}${pathSeparator}", "/home/a b/"),
        ("${input:api-key} ${input:region}", "k-2 north"),
        ("Authorization:${OWN}", "Authorization:${OWN}"),
        ("$TOKEN ${1} ${a%b} ${", "$TOKEN ${1} ${a%b} ${"),
    ] {
        let server = json!({"command": "x", "args": [written], "env": {"OWN": "1"}});
        let text = json!({"inputs": [{"id": "region", "default": "north"}], "servers": {"s": server}});
        assert_eq!(words(&parse(&text.to_string()).unwrap()), ["x", wanted]);
    }
}

#[test]
fn the_copy_is_plain_json_with_all_else_in_its_place() {
    let text = "\u{feff}// Mine.\r\n{\"zed\": [1.5, null], \"mcpServers\": {\r\n\
        \"shop\": {\"command\": \"a//b\", /* why */ \"args\": [7,], \"autoApprove\": [\"${X}\"],},\r\n\
        \"off\": {\"command\": \"${UNSET}\", \"disabled\": true},\r\n\
        \"bank\": {\"type\": \"http\", \"url\": \"https://b/mcp\", \"headers\": {\"k\": \"${TOKEN}\"}},},}";
    let mut config = parse(text).unwrap();
    assert_eq!(words(&config), ["a//b", "7"]);
    let [shop, bank] = &config.servers.clone()[..] else { panic!("it has two that are enabled") };
    let Transport::Http(endpoint) = &bank.transport else { panic!("it is HTTP") };
    config.lead_to_command(shop, "us".into(), vec!["a//b".into()]);
    config.lead_to_url(bank, endpoint, "http://us/mcp".into());
    let copy = config.copy().unwrap();
    let servers = json!({
        "shop": {"command": "us", "args": ["a//b"], "autoApprove": ["${X}"]},
        "off": {"command": "${UNSET}", "disabled": true},
        "bank": {"type": "http", "url": "http://us/mcp", "headers": {"k": "t-1"}},
    });
    assert_eq!(serde_json::from_str::<Value>(&copy).unwrap(), json!({"zed": [1.5, null], "mcpServers": servers}));
    assert!(["zed", "shop", "off", "bank"].map(|key| copy.find(key)).is_sorted());
}

#[test]
fn a_refusal_names_the_server_and_the_key_and_no_value() {
    for (entry, wanted) in [
        (json!("SECRET"), ": must be an object"),
        (json!({}), ".command: is required, or else url"),
        (json!({"command": ["SECRET"]}), ".command: must be a string"),
        (json!({"command": " "}), ".command: is required"),
        (json!({"command": "x", "args": "SECRET"}), ".args: must be a list"),
        (json!({"command": "x", "args": ["a", {}]}), ".args[1]: must be a string"),
        (json!({"command": "x", "env": ["SECRET"]}), ".env: must be an object"),
        (json!({"command": "x", "env": {"K": "SECRET${UNSET}"}}), ".env.K: the variable UNSET is not set"),
        (json!({"command": "x", "env": {"K": "${input:pin}"}}), ".env.K: only an editor can ask for ${input:pin}"),
        (json!({"command": "x", "envFile": "none.env"}), ".envFile: /my work/none.env"),
        (json!({"command": "x", "url": "http://SECRET"}), ".type: is required"),
        (json!({"type": "pigeon"}), ".type: must be stdio, http or sse"),
        (json!({"type": "http"}), ".url: is required"),
        (json!({"url": "SECRET"}), ".url: must start with http://"),
        (json!({"url": "http://a", "headers": {"h": []}}), ".headers.h: must be a string"),
    ] {
        let refusal = format!("{:#}", parse(&json!({"mcpServers": {"shop": entry}}).to_string()).err().unwrap());
        assert!(refusal.starts_with(&format!("mcpServers.shop{wanted}")) && !refusal.contains("SECRET"), "{refusal}");
    }
    for (text, wanted) in [
        ("", "no stdio or HTTP server"),
        ("[]", "no stdio or HTTP server"),
        (r#"{"servers": []}"#, "servers: must be an object"),
        (r#"{"servers": {"..": {"command": "x"}}}"#, "a letter or a digit"),
        ("{\n\"a\": 1 \"b\": 2}", "line 2"),
    ] {
        assert!(format!("{:#}", parse(text).err().unwrap()).contains(wanted), "{text}");
    }
}
