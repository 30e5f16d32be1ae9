//! `--reply`: takes what a command prints for the agent's reply, and judges it.

use std::{fs::File, io, process::Command};

use mcpfault_analysis::{
    replies::{Speaker, Transcript, Utterance},
    report::Report,
};
use mcpfault_protocol::time::Time;

use crate::{
    judge::{ReplyJudge, without_secrets},
    process::printing::tail,
    run::local_run::LocalRun,
};

/// Of a longer output, the end is taken.
const MAX_REPLY_BYTES: u64 = 64 << 10;

/// What one command prints.
pub struct StdoutReply<'a> {
    judge: &'a ReplyJudge,
    file: File,
    asked_at: Time,
}

impl<'a> StdoutReply<'a> {
    pub fn of(command: &mut Command, judge: &'a ReplyJudge, run: &LocalRun) -> io::Result<StdoutReply<'a>> {
        run.with_analysis(|analysis| {
            judge.prepare(analysis);
            analysis.expect_a_transcript();
        });
        let file = tempfile::tempfile()?;
        command.stdout(file.try_clone()?);
        Ok(StdoutReply { judge, file, asked_at: Time::now() })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// For a run that has finished: its report, with the checks on the reply, and what was said.
    pub async fn judge(&self, run: &LocalRun) -> (Report, Vec<Utterance>) {
        let said = tail(&self.file, MAX_REPLY_BYTES).trim().to_owned();
        let mut utterances = vec![Utterance::new(self.asked_at, None, Speaker::User, String::new())];
        if !said.is_empty() {
            utterances.push(Utterance::new(Time::now(), None, Speaker::Assistant, said));
        }
        let transcript = Transcript { utterances, is_of_the_run: true, ..Transcript::default() };
        run.with_analysis(|analysis| analysis.record_transcript(&transcript, Some(run.key())));
        let report = self.judge.report_on(run).await;
        (report, without_secrets(transcript.utterances))
    }
}
