//! A transcript as a source of replies and tokens. It is heard whole, once its run is over.

use mcpfault_protocol::digest::HashKey;

use super::{Replies, Turn, transcript_turns};
use crate::{
    conversation::{Step, Transcript},
    heard::Bill,
    run::{Ending, Run},
};

/// A transcript's clock may be this coarse.
const SECOND: i64 = 1_000_000;

impl Replies {
    /// `steps` are the run's calls, in the order of their start. `is_cut`: some are missing.
    pub fn hear_transcript(&mut self, transcript: &Transcript, steps: &[Step], is_cut: bool, run: &mut Run) {
        let seeded = HashKey::from_seed(run.experiment.seed);
        let started = run.stage_starts.first().copied().unwrap_or_default();
        let (mut turns, doubt) = match transcript_turns::of(transcript, steps, seeded, started.shifted(-SECOND)) {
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
        self.of_a_transcript = Some(doubt);
        // What the agent did after the run is not in the trace.
        if let Some((ended, Ending::Completed | Ending::Aborted(_))) = &run.ending {
            turns.retain(|turn| turn.from <= *ended);
        }
        // Spans give a truer bill.
        let gives_the_bill = run.task_facts().bill.cells().next().is_none();
        for tied in turns {
            let (earlier, own) = tied.steps[..tied.own.end].split_at(tied.own.start);
            if gives_the_bill && let Some((first, tokens)) = own.first().zip(tied.tokens) {
                run.task_facts().bill.add(&Bill::of_a_task(&first.call.stage, &first.call.agent, tokens));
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
            self.count(judged, tied.is_last, run.task_facts());
        }
    }
}
