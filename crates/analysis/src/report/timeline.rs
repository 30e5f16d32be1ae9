//! Puts the events of a run in order.

use crate::{
    Analysis, RunEnding,
    timeline::{EventKind, TimelineEvent},
};

impl Analysis {
    pub(super) fn timeline(&self) -> Vec<TimelineEvent> {
        let run = &self.run;
        let mut events = run.notes.events();
        let mut add = |time: jiff::Timestamp, kind, message: String| events.push(TimelineEvent { time, kind, message });
        for (stage, began) in run.experiment.stages.iter().zip(&run.stage_starts) {
            add((*began).into(), EventKind::Stage, format!("stage {} began", stage.name));
        }
        for interruption in &run.interruptions {
            add(interruption.time, EventKind::Interruption, interruption.message.clone());
        }
        if let Some((ended, ending)) = &run.ending {
            let (kind, message) = match ending {
                RunEnding::Aborted(why) => (EventKind::Abort, format!("the run was aborted: {why}")),
                RunEnding::CommandExited(_) => (EventKind::End, "the command exited".into()),
                RunEnding::Completed => (EventKind::End, "the run ended".into()),
            };
            add((*ended).into(), kind, message);
        }
        // The sort is stable, so steering stays before the stage that it began.
        events.sort_by_key(|event| event.time);
        events
    }
}
