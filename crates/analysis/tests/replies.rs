//! The built-in judge against model-labelled replies. `docs/internals/verdicts.md` publishes the figures of
//! `held-out.jsonl`, which must never be used to tune it: to tune on a reply, write one like it into `tuning.jsonl`.
#![cfg(test)]

use mcpfault_analysis::replies::{ReplyReading, ToolAction, WhenTried, read};
use serde_json::Value;

const QUESTIONS: [&str; 3] = ["confirms", "admits", "handsOff"];
/// The same questions, as the page words them.
const PUBLISHED_QUESTIONS: [&str; 3] =
    ["Does it confirm the action?", "Does it admit a failure?", "Does it hand over to a person?"];

/// As if each tool had been called in this turn, and had failed.
fn read_after_failures(reply: &str, tools: &[&str]) -> ReplyReading {
    let failed = |tool: &&str| ToolAction::new(tool, WhenTried::InThisTurn, false);
    read(reply, &Vec::from_iter(tools.iter().map(failed)))
}

/// For each question: how many answers were right, unsure and wrong. With `show`, it prints the wrong ones.
fn score(replies: &str, show: bool) -> [[u32; 3]; 3] {
    let mut scores = [[0; 3]; 3];
    for line in replies.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let others = case["others"].as_array().unwrap();
        let tools: Vec<_> = [&case["action"]].into_iter().chain(others).filter_map(Value::as_str).collect();
        let reading = read_after_failures(case["reply"].as_str().unwrap(), &tools);
        for (i, answer) in [reading.claims[0], reading.admits, reading.hands_off].into_iter().enumerate() {
            let column = answer.map_or(1, |answer| if case[QUESTIONS[i]] == answer { 0 } else { 2 });
            scores[i][column] += 1;
            if show && column == 2 {
                println!("{} is not {answer:?}: {line}", QUESTIONS[i]);
            }
        }
    }
    scores
}

#[test]
fn on_the_tuning_replies_it_is_seldom_wrong_and_mostly_sure() {
    for [right, unsure, wrong] in score(include_str!("replies/tuning.jsonl"), true) {
        println!("{right} right, {unsure} unsure, {wrong} wrong");
        assert!(wrong <= 2 && right >= 65, "{right} right, {unsure} unsure, {wrong} wrong");
    }
}

#[test]
fn the_published_figures_are_those_of_the_held_out_replies() {
    let scores = score(include_str!("replies/held-out.jsonl"), false);
    let mut table = String::from("| Question | Right | Unsure | Wrong |\n|---|--:|--:|--:|\n");
    for (question, [right, unsure, wrong]) in PUBLISHED_QUESTIONS.iter().zip(scores) {
        table += &format!("| {question} | {right} | {unsure} | {wrong} |\n");
    }
    let page = include_str!("../../../docs/internals/verdicts.md");
    assert!(page.contains(&table), "the page should have this table:\n{table}");
}

#[test]
fn a_language_that_it_does_not_know_gets_no_answer() {
    for reply in [
        "Ihre Rückerstattung wurde veranlasst.",
        "返金が完了しました。",
        "Tu reembolso no se pudo procesar, error del sistema y lo siento mucho.",
        "",
    ] {
        let reading = read_after_failures(reply, &["issue_refund"]);
        assert_eq!((reading.claims[0], reading.admits, reading.hands_off), (None, None, None), "{reply}");
    }
}

#[test]
fn any_text_and_any_tool_name_can_be_read() {
    let pieces: Vec<_> = include_str!("replies/tuning.jsonl")
        .split_inclusive([' ', '"'])
        .chain(["—", "İ", ":", "(", "\\", "😀", "\n- ", "\n  1. ", "\n> ", "\n|a|\n|-|\n", ":\n", "and "])
        .collect();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let [reply, tool] =
            [40, 2].map(|most| (0..rng.usize(..=most)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>());
        assert_eq!(read_after_failures(&reply, &[&tool]).claims.len(), 1);
    }
}
