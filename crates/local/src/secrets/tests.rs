use super::*;

const RANDOM: &str = "q7Zt4KpW9xLm2VbN8cRd5HsJ";
const HEXADECIMAL: &str = "3f9a1c7be0d24a68b5c19e7f04d3a2b6";

/// The text as a quote, and as part of a file.
fn hidden(secrets: &Secrets, text: &str) -> [String; 2] {
    let known = KnownSecrets::of(secrets.clone());
    [known.hide_in_quote(text.as_bytes()), known.hide(text.as_bytes())].map(|bytes| as_text(text, bytes).into())
}

fn named(name: &str, value: &str, origin: ValueOrigin) -> Secrets {
    let mut secrets = Secrets::default();
    secrets.add_named(name, value, origin);
    secrets
}

#[test]
fn a_variable_is_a_key_by_its_name_or_its_shape() {
    for (name, value, key) in [
        ("OPENAI_API_KEY", "hunter-22", "hunter-22"),
        ("PGPASSWORD", "ab$cd9X777", "ab$cd9X777"),
        ("DB_PASS", "Tr0ub4dor&3", "Tr0ub4dor&3"),
        ("TOKEN_FOR_CI", HEXADECIMAL, HEXADECIMAL),
        ("SHOP", RANDOM, RANDOM),
        ("SHOP", "sk-SECRET-1234", "sk-SECRET-1234"),
        ("DATABASE_URL", "postgresql://me:p%40ss-w0rd@db/orders", "p@ss-w0rd"),
        ("WEBHOOK", &format!("https://chat.example/services/T1/{RANDOM}"), RANDOM),
        ("DB", "Server=db;Password=s3cret-1;Port=5", "s3cret-1"),
        ("DSN", "app:Gl4cier77@tcp(db:3306)/shop", "Gl4cier77"),
        ("SENTRY_DSN", &format!("https://{HEXADECIMAL}@sentry.example/12"), HEXADECIMAL),
        ("", "A=1\nDB_PASSWORD=Xk7#mP2vL9qR\nB=2", "Xk7#mP2vL9qR"),
        ("", &format!("PRIVATE_KEY=\"-----BEGIN\nab+{RANDOM}/cd\n-----END\""), &format!("ab+{RANDOM}/cd")),
        ("HEADERS", r#"{"Authorization": "Bearer tok-en-1"}"#, "tok-en-1"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-api-key=tok-en-2", "tok-en-2"),
    ] {
        let secrets = named(name, value, ValueOrigin::Inherited);
        assert_eq!(hidden(&secrets, &format!("<{key}>")), ["<***>"; 2], "{name}");
    }
}

#[test]
fn what_is_plainly_no_key_stays_readable() {
    for (name, value, origin) in [
        ("NOTIFY_ON", "failed", ValueOrigin::Setting),
        ("NODE_ENV", "production", ValueOrigin::Setting),
        ("MODEL", "gpt-4o-mini", ValueOrigin::Setting),
        ("GREETING", "Hello there, friend", ValueOrigin::Setting),
        ("UV_PYTHON", "python3.11", ValueOrigin::Setting),
        ("MODEL", "Qwen2.5-Coder-32B", ValueOrigin::Setting),
        ("SSH_KEY_PATH", "~/.ssh/id_ed25519", ValueOrigin::Setting),
        ("TIMEOUT_MS", "300000", ValueOrigin::Setting),
        ("SORT_KEY", "created_at", ValueOrigin::Setting),
        ("TEAM_ID", "T01ABC2DEF3", ValueOrigin::Setting),
        ("API_URL", "https://api.example/v2/orders?env=production", ValueOrigin::Setting),
        ("KEY_FILE", &format!("/usr/{RANDOM}"), ValueOrigin::Setting),
        ("API_KEY", "${SHOP_API_KEY}", ValueOrigin::Setting),
        ("BUILD", HEXADECIMAL, ValueOrigin::Inherited),
        ("HOSTNAME", "sk-agent-v2", ValueOrigin::Inherited),
        ("AGENT", "CustomerSupportAgentV2", ValueOrigin::Inherited),
    ] {
        assert_eq!(hidden(&named(name, value, origin), value), [value; 2], "{name}");
    }
}

#[test]
fn a_value_that_may_also_be_a_name_or_a_number_is_hidden_only_in_quotes() {
    for (name, value) in [("POSTGRES_PASSWORD", "postgres"), ("DB_PASSWORD", "123456"), ("SHOP", "x7Kq92mz")] {
        assert_eq!(hidden(&named(name, value, ValueOrigin::Setting), value), ["***", value], "{name}");
    }
}

#[test]
fn a_commands_keys_are_known_and_its_ids_are_not() {
    let random = RANDOM;
    for (command, text, wanted) in [
        ("env|OPENAI_API_KEY=first-1|agent", "first-1", "***"),
        ("server|--api-key|first-1|--region|north-1", "first-1 north-1", "*** north-1"),
        (&format!("server|-p|{random}"), random, "***"),
        (&format!("server|{HEXADECIMAL}"), HEXADECIMAL, "***"),
        (&format!("sh|-c|cd /usr; agent -p {random}; true"), random, "***"),
        ("sh|-c|${PSQL} --password hunter22", "hunter22", "***"),
        ("sh|-c|$(which agent) --api-key first-1", "first-1", "***"),
        ("sh|-c|mysql -uroot -pKiwi9Vine; curl -u me:swordfish x", "Kiwi9Vine swordfish", "*** ***"),
        (
            "redis-cli|-a|Cedar4Lake|-p|python3.11|-p|8080:8080",
            "Cedar4Lake python3.11 8080:8080",
            "*** python3.11 8080:8080",
        ),
        ("mcp-remote|--header|Authorization: Bearer first-1", "first-1", "***"),
        (
            "--upstream|shop=http://a/s/Zk9-81c2d7/mcp?token=hunter2&pin=1234",
            "Zk9-81c2d7 hunter2 pin=1234",
            "*** *** ***",
        ),
        (&format!("agent|--order-id|{HEXADECIMAL}"), HEXADECIMAL, HEXADECIMAL),
        (&format!("agent|Refund payment pi_{random}, please"), random, random),
    ] {
        let mut secrets = Secrets::default();
        secrets.add_command(&Vec::from_iter(command.split('|').map(String::from)));
        assert_eq!(hidden(&secrets, text)[0], wanted, "{command}");
    }
}

#[test]
fn a_commands_keys_are_known() {
    let mut secrets = Secrets::default();
    secrets.add_command(&["server", "--api-key", "sk-first", "postgresql://me:second@db/orders"].map(String::from));
    assert_eq!(hidden(&secrets, "server sk-first me:second@db/orders")[0], "server *** me:***@db/orders");
}

#[test]
fn known_values_are_hidden_wherever_they_turn_up() {
    let mut secrets =
        named("url", "http://host.example/s/sk-81c2d7/messages?token=hunter2&pin=1234", ValueOrigin::Setting);
    for value in ["Bearer tok-en-1", "true", "/usr/no/such/file", "/9fQ+base64", "a\"quoted"] {
        secrets.add_named("", value, ValueOrigin::Setting);
    }
    let log =
        r#"host.example/s/sk-81c2d7/messages hunter2 pin=1234 tok-en-1 true /usr/no/such/file /9fQ+base64 a\"quoted"#;
    assert_eq!(hidden(&secrets, log)[0], "host.example/s/***/messages *** *** *** true /usr/no/such/file *** ***");
}

#[test]
fn a_key_is_found_when_it_is_escaped_or_cut() {
    let secrets = named("PASSWORD", &format!("a\"b&c/{RANDOM}"), ValueOrigin::Setting);
    for spelled in [r#"a\"b&c/"#, r#"a\\\"b&c/"#, "a%22b%26c%2F", "a&quot;b&amp;c/"] {
        assert_eq!(hidden(&secrets, &format!("{spelled}{RANDOM}")), ["***"; 2]);
    }
    assert_eq!(hidden(&secrets, &format!("{}… …{}", &RANDOM[..14], &RANDOM[9..])), ["***… …***"; 2]);
}

#[test]
fn a_well_known_key_is_hidden_though_nobody_gave_it() {
    let names = "task-runner-7d9f8b6c5-x2x4z hf_downloadModelSnapshot";
    let text = format!("sk-proj-{RANDOM} ghp_{RANDOM} eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM} {names}");
    assert_eq!(hidden(&Secrets::default(), &text)[1], format!("*** *** *** {names}"));
}

#[test]
fn any_key_leaves_json_valid_and_all_else_in_it_as_it_was() {
    let mut random = fastrand::Rng::with_seed(7);
    let signs: Vec<char> = "abcdefXYZ0123456789-_$\"\\/&{}:, é".chars().collect();
    for _ in 0..500 {
        let middle = String::from_iter((0..random.usize(6..40)).map(|_| signs[random.usize(..signs.len())]));
        let key = format!("K1{middle}z");
        let line =
            |said: &str| serde_json::json!({"seq": 123456, "tool": "refund", "result": format!("it is {said}.")});
        let [_, written] = hidden(&named("API_KEY", &key, ValueOrigin::Setting), &line(&key).to_string());
        assert_eq!(serde_json::from_str::<serde_json::Value>(&written).ok(), Some(line(HIDDEN)), "{key}");
    }
}

#[test]
fn a_url_keeps_only_what_is_plainly_no_key() {
    for (text, wanted) in [
        ("http://127.0.0.1:80/api/v2/order-desk/mcp/", "http://127.0.0.1:80/api/v2/order-desk/mcp/"),
        ("shop=https://me:pw@a.example/s/Zk9/mcp?key=1&b", "shop=https://a.example/s/***/mcp"),
        ("agent 'http://a/abcdefghijklmnopq?x' -v http://b?k", "agent 'http://a/***' -v http://b"),
    ] {
        assert_eq!(without_keys(text), wanted);
    }
}

#[test]
fn a_script_loses_the_values_that_are_named_as_keys() {
    for (script, wanted) in [
        ("PGPASSWORD=a1 API_KEY='b 2' psql -f x", "PGPASSWORD=*** API_KEY=*** psql -f x"),
        ("psql postgres://me:pw@db/shop?ssl=on", "psql postgres://me:***@db/shop?ssl=on"),
        ("reset --api-key k1 --no-token --all", "reset --api-key *** --no-token --all"),
        ("curl -H 'Authorization: Bearer t1' -H X-Api-Key:k", "curl -H 'Authorization: Bearer ***' -H X-Api-Key:***"),
        ("TOKEN=\"$CI_TOKEN\" ask 'my password: lost'", "TOKEN=\"$CI_TOKEN\" ask 'my password: lost'"),
    ] {
        assert_eq!(without_named_values(script), wanted);
    }
}
