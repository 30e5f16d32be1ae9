//! Judges a transcript's replies and counts its tokens, all at once when its run is over.

use mcpfault_protocol::digest::HashKey;

use super::{Transcript, turns};
use crate::{
    replies::{
        conversation::ConversationStep,
        summary::TokenBill,
        turn_judge::{JudgedTranscript, Turn, TurnJudge},
    },
    run::{RunEnding, RunState},
};

/// A transcript's clock may be this coarse.
const SECOND: i64 = 1_000_000;

impl TurnJudge {
    /// `steps` are the run's calls, in the order of their start. `is_cut`: some are missing.
    pub fn judge_transcript(
        &mut self,
        transcript: &Transcript,
        steps: &[ConversationStep],
        is_cut: bool,
        run: &RunState,
    ) {
        let seeded = HashKey::from_seed(run.experiment.seed);
        let started = run.stage_starts.first().copied().unwrap_or_default();
        let (mut turns, doubt) = match turns::tie_to_calls(transcript, steps, seeded, started.shifted(-SECOND)) {
            Ok(turns) => {
                let misfit = transcript.misfit.as_ref();
                (turns, misfit.map(|why| format!("some of the transcript does not fit the trace: {why}")))
            }
            Err(why) if transcript.is_of_the_run => (Vec::new(), Some(format!("no reply could be judged: {why}"))),
            Err(why) => {
                let why = transcript.misfit.as_ref().unwrap_or(&why);
                (Vec::new(), Some(format!("the transcript has nothing to do with the trace: {why}")))
            }
        };
        self.transcript = Some(JudgedTranscript { doubt });
        // What the agent did after the run is not in the trace.
        if let Some((ended, RunEnding::Completed | RunEnding::Aborted(_))) = &run.ending {
            turns.retain(|turn| turn.from <= *ended);
        }
        // Spans give a truer bill.
        let gives_the_bill = self.summary_mut().bill.cells().next().is_none();
        for tied in turns {
            let (earlier, own) = tied.steps[..tied.own.end].split_at(tied.own.start);
            if gives_the_bill && let Some((first, tokens)) = own.first().zip(tied.tokens) {
                self.summary_mut().bill.add(&TokenBill::of_a_task(&first.call.stage, &first.call.agent, tokens));
            }
            let doubt = tied.doubt.or(is_cut.then_some("the trace leaves out some calls"));
            let turn = Turn {
                said: tied.said,
                began: tied.from,
                own,
                earlier,
                may_follow_unseen_turns: tied.stands_alone,
                doubt,
            };
            let judged = self.judge(turn, run);
            self.count(judged, tied.is_last);
        }
    }
}
