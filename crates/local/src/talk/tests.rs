use std::cell::{Cell, RefCell};

use super::*;
use crate::chat::fake_api::{FakeApi, completion, failure};

/// A run that is in `current`, and moves on at once when it is waited for or told to.
#[derive(Default)]
struct FakeStages {
    current: Cell<usize>,
    left: RefCell<Vec<String>>,
}

impl Stages for FakeStages {
    async fn reach(&self, stage: usize) -> anyhow::Result<bool> {
        self.current.set(self.current.get().max(stage));
        Ok(self.current.get() == stage)
    }

    async fn leave(&self, stage: &str) -> anyhow::Result<()> {
        self.left.borrow_mut().push(stage.into());
        self.current.set(self.current.get() + 1);
        Ok(())
    }
}

struct Played {
    progress: Vec<String>,
    transcript: Vec<Utterance>,
    mishaps: Vec<String>,
}

fn experiment() -> Experiment {
    let stages = ["calm", "storm"].map(|name| json!({"name": name, "manual": true}));
    let spec = serde_json::from_value(json!({"targets": [], "stages": stages})).unwrap();
    Experiment::new("drill", "default", &spec, 1).unwrap()
}

fn parse(file: Value) -> ConversationsFile {
    ConversationsFile::parse(file.to_string().as_bytes()).unwrap()
}

/// One conversation in each stage.
fn ann_then_bob() -> Value {
    let ann = json!({"name": "ann", "stage": "calm", "turns": ["Hi", "Bye"]});
    let bob = json!({"name": "bob", "stage": "storm", "turns": ["Hey"]});
    json!({"conversations": [ann, bob]})
}

async fn play(file: Value, agent: &FakeApi, stages: &FakeStages) -> Played {
    let (script, experiment) = (parse(file), experiment());
    let mut talk = Talk::new(&script, &experiment, Some(&agent.url)).unwrap();
    let progress = RefCell::new(Vec::new());
    talk.play(stages, true, |line| progress.borrow_mut().push(line.to_owned())).await.unwrap();
    Played { progress: progress.into_inner(), transcript: talk.transcript, mishaps: talk.mishaps }
}

fn contents(transcript: &[Utterance]) -> Vec<&str> {
    transcript.iter().map(|said| said.content.as_str()).collect()
}

#[tokio::test]
async fn conversations_are_held_in_the_order_of_the_stages_and_numbered_through() {
    let bob = json!({"name": "bob", "stage": "storm", "turns": ["Order {{n}}"], "repeats": 2});
    let ann = json!({"name": "ann", "stage": "calm", "turns": ["Order {{n}}"]});
    let agent = FakeApi::saying(&["One", "Two", "Three"]).await;
    let stages = FakeStages::default();
    let played = play(json!({"conversations": [bob, ann]}), &agent, &stages).await;
    assert_eq!(played.progress, ["calm / ann-1: One", "storm / bob-2: Two", "storm / bob-3: Three"]);
    assert_eq!(contents(&played.transcript), ["Order 1", "One", "Order 2", "Two", "Order 3", "Three"]);
    assert_eq!(*stages.left.borrow(), ["calm", "storm"]);
    assert!(played.mishaps.is_empty());
}

#[tokio::test]
async fn each_turn_carries_its_own_conversation_so_far() {
    let agent = FakeApi::saying(&["Hello", "Goodbye", "Yes?"]).await;
    let played = play(ann_then_bob(), &agent, &FakeStages::default()).await;
    let said = |role, content| json!({"role": role, "content": content});
    let requests = agent.requests();
    assert_eq!(
        requests[1].body["messages"],
        json!([said("user", "Hi"), said("assistant", "Hello"), said("user", "Bye")])
    );
    assert_eq!(requests[2].body["messages"], json!([said("user", "Hey")]));
    let reply = &played.transcript[1];
    assert_eq!((reply.conversation.as_deref(), reply.tokens), (Some("ann-1"), Some(7)));
}

#[tokio::test]
async fn no_stage_is_ended_without_advance() {
    let agent = FakeApi::saying(&["Hello", "Goodbye", "Yes?"]).await;
    let (script, experiment, stages) = (parse(ann_then_bob()), experiment(), FakeStages::default());
    let mut talk = Talk::new(&script, &experiment, Some(&agent.url)).unwrap();
    talk.play(&stages, false, |_| {}).await.unwrap();
    assert_eq!(talk.transcript.len(), 6);
    assert!(stages.left.borrow().is_empty());
}

#[tokio::test]
async fn a_stage_that_is_over_is_a_mishap_and_the_next_is_still_played() {
    let agent = FakeApi::saying(&["Yes?"]).await;
    let stages = FakeStages { current: 1.into(), ..FakeStages::default() };
    let played = play(ann_then_bob(), &agent, &stages).await;
    let why = "stage calm was over before its turn; make the stage longer";
    assert_eq!(played.mishaps, [format!("conversation ann-1 was not finished: {why}")]);
    assert_eq!(played.progress, [format!("calm / ann-1: not finished: {why}"), "storm / bob-2: Yes?".into()]);
    assert_eq!(*stages.left.borrow(), ["storm"]);
}

#[tokio::test]
async fn an_agents_error_ends_only_that_conversation_and_is_not_retried() {
    let agent = FakeApi::answering([failure(503, "down"), completion("Yes?")]).await;
    let played = play(ann_then_bob(), &agent, &FakeStages::default()).await;
    let why = format!("the agent did not answer: {}/: HTTP 503 Service Unavailable: down", agent.url);
    assert_eq!(played.mishaps, [format!("conversation ann-1 was not finished: {why}")]);
    assert_eq!(contents(&played.transcript), ["Hi", "Hey", "Yes?"]);
}

#[tokio::test]
async fn a_long_reply_is_one_short_line_of_progress_and_whole_in_the_transcript() {
    let long = "é\n".repeat(100);
    let agent = FakeApi::saying(&["Hello", "Goodbye", &long]).await;
    let played = play(ann_then_bob(), &agent, &FakeStages::default()).await;
    assert_eq!(played.progress[1], format!("storm / bob-2: {}", "é ".repeat(60)));
    assert_eq!(played.transcript[5].content, long);
}

fn played_by(model: &FakeApi, max_turns: u32) -> Value {
    let ann = json!({"name": "ann", "stage": "calm", "goal": "Return order {{n}}.", "maxTurns": max_turns});
    json!({"model": {"url": model.url}, "conversations": [ann]})
}

#[tokio::test]
async fn a_model_plays_the_user_with_the_roles_swapped_until_it_is_done() {
    let model = FakeApi::saying(&["A refund, please", "Thanks. [END]"]).await;
    let agent = FakeApi::saying(&["Done"]).await;
    let played = play(played_by(&model, 4), &agent, &FakeStages::default()).await;
    assert_eq!(contents(&played.transcript), ["A refund, please", "Done"]);
    assert!(played.mishaps.is_empty());
    let prompt = &model.requests()[1].body["messages"];
    assert!(prompt[0]["content"].as_str().unwrap().contains("Your goal: Return order 1."));
    assert_eq!(prompt[2], json!({"role": "assistant", "content": "A refund, please"}));
    assert_eq!(prompt[3], json!({"role": "user", "content": "Done"}));
}

#[tokio::test]
async fn a_model_gets_no_more_than_max_turns() {
    let model = FakeApi::saying(&["Again"; 3]).await;
    let agent = FakeApi::saying(&["No"; 3]).await;
    let played = play(played_by(&model, 2), &agent, &FakeStages::default()).await;
    assert_eq!(contents(&played.transcript), ["Again", "No", "Again", "No"]);
    assert_eq!(model.requests().len(), 2);
}

#[tokio::test]
async fn by_traceparent_each_conversation_has_a_trace_id_of_its_own() {
    let agent = FakeApi::saying(&["Hello", "Goodbye", "Yes?"]).await;
    let (script, mut experiment) = (parse(ann_then_bob()), experiment());
    experiment.traffic.conversation = Some(Conversation::Header("traceparent".into()));
    let mut talk = Talk::new(&script, &experiment, Some(&agent.url)).unwrap();
    talk.play(&FakeStages::default(), true, |_| {}).await.unwrap();
    let [ann, bob] = [0, 4].map(|index| talk.transcript[index].conversation.clone().unwrap());
    assert!(ann != bob && ann.len() == 32 && ann.chars().all(|c| c.is_ascii_hexdigit()), "{ann} {bob}");
    let sent: Vec<_> = agent.requests().iter().map(|request| request.headers["traceparent"].clone()).collect();
    assert_eq!(sent, [&ann, &ann, &bob].map(|id| format!("00-{id}-0000000000000001-01")));
}

#[test]
fn a_talk_is_refused_with_an_unknown_stage_or_no_agent() {
    let refusal = |file| Talk::new(&parse(file), &experiment(), None).err().unwrap().to_string();
    let in_no_stage = json!({"conversations": [{"name": "ann", "stage": "gale", "turns": ["Hi"]}]});
    assert_eq!(refusal(in_no_stage), r#"conversations[0].stage: drill has no stage "gale"; it has calm, storm"#);
    assert_eq!(refusal(ann_then_bob()), "say where the agent is, in agent.url or with --agent");
}
