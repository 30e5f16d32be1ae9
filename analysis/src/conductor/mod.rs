//! Runs one experiment over its sidecars: notices and the time go in, orders come out.
//! The operator and `mcpfault run` differ only in how they carry those messages.

mod handover;
mod settle;
mod sharing;
mod steering;
mod vigil;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use mcpfault_crds::{
    digest::HashKey,
    experiment::Experiment,
    link::{
        Batch, FAULT_LEASE, GUARD_VERSION, Grant, LEASE, Lease, Notice, Order, Plan, PodPlan, Redirect, Sight,
        TurnedAway,
    },
    record::Remark,
    time::Time,
};

use self::handover::CatchUp;
pub use self::handover::Handover;
use crate::{
    Analysis, Ending, Origin,
    blind::{BlindSpot, Blindness},
    clock::Tick,
    facts::{Facts, Sharer},
    merge::{Item, Merge},
    turns::Turns,
};

const RENEW_EVERY: Duration = Duration::from_secs(1);
/// Once the run has ended, how long a sidecar may go without sending any of its last records.
const LAST_WORDS: Duration = Duration::from_secs(6);
/// A record that is older than this when its turn has passed is lost: moving it that far would invent a hasty retry.
const TOO_LATE: Duration = Duration::from_millis(50);

/// Chosen by whoever carries the messages. A sidecar that connects again keeps its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SidecarId(pub u64);

pub struct Conductor {
    run: String,
    key: HashKey,
    analysis: Analysis,
    turns: Turns,
    facts: Facts,
    merge: Merge,
    sidecars: BTreeMap<SidecarId, Sidecar>,
    /// Batches since the last analysis.
    unanalysed: usize,
    next_renewal: Time,
    orders: Vec<(SidecarId, Order)>,
    callers: Vec<IpAddr>,
    /// The sidecars that only record.
    spared: BTreeSet<SidecarId>,
    /// Since when faults have been off because nobody could stop them.
    out_of_touch: Option<Time>,
    catch_up: Option<CatchUp>,
    vigil: vigil::Vigil,
    /// The last stage is over, and the agent had yet to react to a fault.
    is_settling: bool,
}

struct Sidecar {
    origin: Arc<Origin>,
    pod: Option<PodPlan>,
    /// It has records to send.
    connected: bool,
    /// It can be spoken to. That outlasts its last records, since its guard does.
    linked: bool,
    /// Our clock minus theirs. None until they have answered a ping.
    offset: Option<i64>,
    through: Time,
    received: u64,
    /// How many records were waiting in it when it sent its latest batch, and when that came.
    backlog: u64,
    heard: Time,
    sight: Sight,
}

impl Conductor {
    pub fn new(run: String, experiment: Arc<Experiment>, key: HashKey) -> Conductor {
        Conductor {
            run,
            key,
            turns: Turns::new(experiment.clone()),
            facts: Facts::new(experiment.retry_window),
            analysis: Analysis::new(experiment),
            merge: Merge::default(),
            sidecars: BTreeMap::new(),
            unanalysed: 0,
            next_renewal: Time::default(),
            orders: Vec::new(),
            callers: Vec::new(),
            spared: BTreeSet::new(),
            out_of_touch: None,
            catch_up: None,
            vigil: vigil::Vigil::default(),
            is_settling: false,
        }
    }

    /// The experiment as the sidecars follow it now.
    pub fn experiment(&self) -> &Experiment {
        &self.turns.experiment
    }

    pub fn analysis(&self) -> &Analysis {
        &self.analysis
    }

    pub fn analysis_mut(&mut self) -> &mut Analysis {
        &mut self.analysis
    }

    pub fn take_orders(&mut self) -> Vec<(SidecarId, Order)> {
        std::mem::take(&mut self.orders)
    }

    /// What a connected sidecar last said of itself.
    pub fn sight(&self, id: SidecarId) -> Option<&Sight> {
        self.sidecars.get(&id).filter(|sidecar| sidecar.connected).map(|sidecar| &sidecar.sight)
    }

    /// Whether every sidecar has its plan, and would see a call.
    pub fn is_ready(&self) -> bool {
        self.sidecars.values().all(|sidecar| sidecar.offset.is_some() && sidecar.sight.redirect == Redirect::Active)
    }

    pub fn has_started(&self) -> bool {
        self.started_at().is_some()
    }

    pub fn started_at(&self) -> Option<Time> {
        self.analysis.run.stage_starts.first().copied()
    }

    /// When the last stage ended, if it has.
    pub fn stages_ended_at(&self) -> Option<Time> {
        self.analysis.run.stages_end()
    }

    pub fn has_ended(&self) -> bool {
        self.analysis.run.ending.is_some()
    }

    /// Whether the verdict is in.
    pub fn is_finished(&self) -> bool {
        self.analysis.finished
    }

    /// When [`Self::tick`] next has something to do.
    pub fn next_tick(&self) -> Time {
        let due = self.moves_on().or(self.settles_by());
        due.filter(|_| self.catch_up.is_none()).map_or(self.next_renewal, |due| due.min(self.next_renewal))
    }

    pub fn join(&mut self, id: SidecarId, origin: Origin, pod: Option<PodPlan>, now: Time) {
        if self.has_ended() {
            return;
        }
        let (received, sight) =
            self.sidecars.remove(&id).map(|known| (known.received, known.sight)).unwrap_or_default();
        let sight = Sight {
            unread: sight.unread,
            turned_away: sight.turned_away,
            unguarded: sight.unguarded,
            ..Sight::default()
        };
        self.analysis.add_server(&origin.server);
        let mut sidecar = Sidecar {
            origin: Arc::new(origin),
            pod,
            connected: true,
            linked: true,
            offset: None,
            through: now,
            received,
            backlog: 0,
            heard: now,
            sight,
        };
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.rewind(&mut sidecar);
        }
        let known = self.facts.known(&sidecar.origin.server, self.guards_span_servers(), self.sidecars.len(), now);
        let orders = [self.plan(&sidecar), Order::Ping(now)].into_iter().chain(known);
        self.orders.extend(orders.map(|order| (id, order)));
        self.sidecars.insert(id, sidecar);
    }

    /// Says that the link to a sidecar broke.
    pub fn leave(&mut self, id: SidecarId, now: Time) {
        let saw_calls = self.sight(id).is_some_and(|sight| sight.redirect == Redirect::Active);
        let from = self.sidecars.get(&id).map_or(now, |sidecar| sidecar.through);
        if self.disconnect(id) && saw_calls && self.has_started() {
            self.analysis.blind(BlindSpot { why: Blindness::UnattachedPod, source: None, from, until: now });
        }
        self.unlink(id, now);
    }

    /// Says that a selected pod is serving without a working sidecar just now.
    pub fn missing_a_pod(&mut self, now: Time) {
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.wait_for_a_pod(now);
        } else if !self.has_ended() {
            self.vigil.missing_a_pod(now);
            self.analysis.blind(BlindSpot { why: Blindness::UnattachedPod, source: None, from: now, until: now });
        }
    }

    /// Says that calls can reach a server past its sidecar just now.
    pub fn bypassed(&mut self, now: Time) {
        self.analysis.blind(BlindSpot { why: Blindness::BypassingConnection, source: None, from: now, until: now });
    }

    pub fn start(&mut self, now: Time) {
        let tick = self.analysis.run.clock.start(&self.turns.experiment.stages, now);
        self.follow(tick, now);
    }

    /// The place of the stage that is running.
    pub fn stage_number(&self) -> Option<usize> {
        self.analysis.run.clock.stage().filter(|_| !self.has_ended())
    }

    pub fn is_in_last_stage(&self) -> bool {
        self.stage_number() == self.analysis.run.experiment.stages.len().checked_sub(1)
    }

    pub fn end(&mut self, ending: Ending, at: Time) {
        if !self.has_ended() {
            self.analysis.end(at, ending);
            self.orders.extend(self.sidecars.iter().filter(|(_, s)| s.connected).map(|(id, _)| (*id, Order::Release)));
        }
    }

    pub fn tick(&mut self, now: Time) {
        self.check_caught_up(now);
        while self.catch_up.is_none() && self.moves_on().is_some_and(|due| due <= now) {
            let tick = self.analysis.run.clock.tick(&self.turns.experiment.stages, now);
            self.follow(tick, now);
        }
        if let Some(deadline) = self.settles_by().filter(|deadline| *deadline <= now && self.catch_up.is_none()) {
            self.end(Ending::Completed, deadline);
        }
        if now >= self.next_renewal {
            self.next_renewal = now + RENEW_EVERY;
            self.facts.tidy(now);
            for id in self.linked() {
                self.renew(id, now);
                self.orders.push((id, Order::Ping(now)));
            }
        }
        self.give_up_on_the_silent(now);
        self.analyse(now);
    }

    /// A sidecar that falls silent before its last batch has lost what it had left, which is one record at the least.
    fn give_up_on_the_silent(&mut self, now: Time) {
        let Some((ended, _)) = self.analysis.run.ending else { return };
        for id in self.connected() {
            let Some(sidecar) = self.sidecars.get_mut(&id) else { continue };
            if now - sidecar.heard.max(ended) > LAST_WORDS {
                sidecar.backlog = sidecar.backlog.max((sidecar.sight.redirect == Redirect::Active).into());
                self.leave(id, now);
            }
        }
    }

    pub fn receive(&mut self, id: SidecarId, notice: Notice, now: Time) {
        let Some(sidecar) = self.sidecars.get_mut(&id).filter(|sidecar| sidecar.linked) else { return };
        match notice {
            Notice::Share { id: theirs, fact } => self.share(Sharer { sidecar: id, id: theirs }, fact, now),
            Notice::Learned { id: fact, no_room } => self.orders.extend(self.facts.learned(fact, id, no_room)),
            _ if !sidecar.connected => {}
            Notice::Hello { .. } => {}
            Notice::Puzzled(error) => {
                sidecar.sight.redirect =
                    Redirect::Failed(format!("the sidecar is too old for this experiment ({error}); restart the pod"));
                // It will send no records, which must not hold up those of the others.
                sidecar.through = Time::MAX;
            }
            Notice::Pong { ping, now: theirs } => {
                // Their clock was read between the ping and now. Node clocks usually agree more closely than a round
                // trip can show, so the offset moves only as far as it is proven wrong.
                let (least, most) = (ping.0.saturating_sub(theirs.0), now.max(ping).0.saturating_sub(theirs.0));
                if sidecar.offset.replace(sidecar.offset.unwrap_or(0).clamp(least, most)).is_none() {
                    self.orders.push((id, Order::Collect { after: sidecar.received }));
                    self.renew(id, now);
                }
            }
            Notice::Batch(batch) if batch.run == self.run && sidecar.through < Time::MAX => self.accept(id, batch, now),
            Notice::Batch(_) => {}
            Notice::Claim { id: asked, claim } => {
                let grants = match self.catch_up {
                    Some(_) => vec![Grant::Pass(Remark::OperatorSilent); claim.faults.len()],
                    None => self.turns.grant(&claim),
                };
                self.orders.push((id, Order::Grant { id: asked, grants }));
            }
            Notice::Refund { claim, whole } => self.turns.refund(&claim, whole),
        }
    }

    fn accept(&mut self, id: SidecarId, batch: Batch, now: Time) {
        let Some(sidecar) = self.sidecars.get_mut(&id) else { return };
        let offset = sidecar.offset.unwrap_or(0);
        let mut lost = batch.made.saturating_sub(sidecar.received + batch.records.len() as u64);
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.recording_since(batch.since.shifted(offset));
        }
        for mut record in batch.records {
            if self.analysis.run.now - record.at.shifted(offset) > TOO_LATE {
                lost += 1;
                continue;
            }
            // Never before the last batch, whatever the offset has done since.
            record.at = record.at.shifted(offset).max(sidecar.through);
            self.merge.push(record.at, &sidecar.origin, Item::Record(record));
        }
        let from = sidecar.through;
        sidecar.received = batch.made;
        sidecar.through = sidecar.through.max(batch.through.shifted(offset).min(now));
        sidecar.backlog = batch.backlog;
        sidecar.heard = now;
        let until = sidecar.through;
        let earlier = std::mem::replace(&mut sidecar.sight, batch.sight);
        self.analysis.lose_records(lost, from, until);
        self.count_unseen(id, &earlier, from, until);
        if batch.last {
            self.disconnect(id);
        }
        // Finding the slowest sidecar looks at all of them, so a large fleet's batches are taken some at a time.
        self.unanalysed += 1;
        if batch.last || self.unanalysed > self.sidecars.len() / 16 {
            self.analyse(now);
        }
    }

    /// Takes in the traffic that a sidecar could not see between these times. `earlier` is what it had said before.
    fn count_unseen(&mut self, id: SidecarId, earlier: &Sight, from: Time, until: Time) {
        let Some(Sidecar { sight, origin, .. }) = self.sidecars.get(&id) else { return };
        // What a sidecar had counted before a takeover is in the stored totals.
        let more = |total: u64, before: Option<&u64>| match self.catch_up {
            Some(_) => 0,
            None => total.saturating_sub(before.copied().unwrap_or(0)),
        };
        for (reason, total) in &sight.unread {
            *self.analysis.unread.entry(*reason).or_default() += more(*total, earlier.unread.get(reason));
        }
        self.analysis.unguarded += more(sight.unguarded, Some(&earlier.unguarded));
        let unseen = [
            (Blindness::BypassingConnection, &sight.bypassing_sources),
            (Blindness::UnreadTraffic, &sight.unread_sources),
        ];
        for (why, sources) in unseen {
            for source in sources {
                self.analysis.blind(BlindSpot { why, source: Some(*source), from, until });
            }
        }
        if !self.has_started() {
            return;
        }
        for (why, total) in &sight.turned_away {
            let connections = more(*total, earlier.turned_away.get(why));
            if connections > 0 {
                self.analysis.turn_away(*why, connections, from, until);
            }
        }
        // While a server is not listening its connections go direct, and nobody counts those that it refuses.
        let serves = |other: &Sidecar| {
            other.connected && other.origin.server == origin.server && other.sight.redirect == Redirect::Active
        };
        if sight.redirect == Redirect::ServerNotListening && !self.sidecars.values().any(serves) {
            self.analysis.turn_away(TurnedAway::ServerDown, 0, from, until);
        }
    }

    fn disconnect(&mut self, id: SidecarId) -> bool {
        let Some(sidecar) = self.sidecars.get_mut(&id).filter(|sidecar| sidecar.connected) else { return false };
        sidecar.connected = false;
        let last = Some(sidecar.through).filter(|through| *through < Time::MAX).unwrap_or(self.analysis.run.now);
        self.merge.push(last, &sidecar.origin, Item::Gone);
        true
    }

    /// Analyses as far as every sidecar has reported.
    fn analyse(&mut self, now: Time) {
        if self.is_finished() || self.catch_up.is_some() {
            return;
        }
        self.unanalysed = 0;
        let slowest = self.sidecars.values().filter(|sidecar| sidecar.connected).map(|sidecar| sidecar.through).min();
        // A stage's end is known here only at the next tick, and the last one's is the end of the run.
        let next_change = self.moves_on().or(self.may_end_at());
        let through = slowest.unwrap_or(Time::MAX).min(next_change.map_or(Time::MAX, |due| due.shifted(-1)));
        while let Some((origin, item)) = self.merge.pop(through) {
            match item {
                Item::Record(record) => self.analysis.record(&origin, record),
                Item::Gone if self.has_ended() => {}
                Item::Gone => {
                    let unanswered = self.analysis.abandon(&origin);
                    self.analysis.lose_records(unanswered, self.analysis.run.now, now);
                }
            }
        }
        self.analysis.advance(through.min(now));
        self.recall_hits();
        self.analysis.look_for_unknown_names();
        self.keep_vigil(now);
        self.end_if_settled();
        if slowest.is_none() && self.has_ended() {
            let never_sent = self.sidecars.values().map(|sidecar| sidecar.backlog).sum();
            self.analysis.lose_records(never_sent, self.analysis.run.now, now);
            self.analysis.finish();
        }
    }

    fn follow(&mut self, tick: Option<Tick>, now: Time) {
        match tick {
            Some(Tick::Entered(stage, at)) => {
                self.analysis.enter_stage(stage, at);
                self.renew_all(now);
            }
            Some(Tick::RanOut(at)) => self.end_stages(at, now),
            None => {}
        }
    }

    fn moves_on(&self) -> Option<Time> {
        self.analysis.run.clock.moves_on().filter(|_| self.analysis.run.stages_end().is_none())
    }

    fn plan(&self, sidecar: &Sidecar) -> Order {
        Order::Plan(Box::new(Plan {
            run: self.run.clone(),
            experiment: self.experiment().clone(),
            key: self.key,
            server: sidecar.origin.server.clone(),
            pod: sidecar.pod.clone(),
            callers: self.callers.clone(),
            guard_version: self.experiment().may_hide_a_write().then_some(GUARD_VERSION),
        }))
    }

    fn renew_all(&mut self, now: Time) {
        self.connected().into_iter().for_each(|id| self.renew(id, now));
    }

    fn renew(&mut self, id: SidecarId, now: Time) {
        let sidecar = self.sidecars.get(&id).filter(|sidecar| sidecar.connected && !self.has_ended());
        let Some(offset) = sidecar.and_then(|sidecar| sidecar.offset) else { return };
        let clock = &self.analysis.run.clock;
        let off =
            clock.is_paused() || self.spared.contains(&id) || self.out_of_touch.is_some() || self.catch_up.is_some();
        let off = off || self.analysis.run.stages_over.is_some();
        // Long past, so that no error in the offset can leave a moment of faults.
        let faults_end = if off { Time::default() } else { clock.faults_end().min(now + FAULT_LEASE).shifted(-offset) };
        let lease = Lease { stage: clock.stage(), faults_end, expires: (now + LEASE).shifted(-offset) };
        self.orders.push((id, Order::Lease(lease)));
    }

    fn connected(&self) -> Vec<SidecarId> {
        self.sidecars.iter().filter(|(_, sidecar)| sidecar.connected).map(|(id, _)| *id).collect()
    }
}
