//! Letting go when the conductor is slow, silent or gone.

use mcpfault_engine::*;
use mcpfault_protocol::{link::*, record::*};
use serde_json::json;

use crate::pod::{Pod, Routing, call, done};

#[test]
fn with_no_word_from_the_conductor_faults_end_and_then_the_run() {
    let mut pod = Pod::new(json!([{"timeout": {"afterExecution": true}}]));
    pod.lease(0, 6000, 25_000);
    let channel = pod.post(call(1, "lookup", 1));
    pod.reply(channel, done(1));
    pod.wait(5999);
    assert_eq!(pod.shown(channel), None);
    pod.wait(1);
    assert_eq!(pod.shown(channel), Some(done(1)));
    let later = pod.post(call(2, "lookup", 1));
    assert_eq!(pod.reply(later, done(2)), MessageDisposition::Passes);
    assert_eq!((pod.outcomes().len(), pod.is_recording), (2, true));
    pod.wait(19_000);
    assert_eq!((pod.is_recording, pod.is_gone, pod.engine.is_reading()), (false, true, false));
}

#[test]
fn a_call_whose_claim_is_not_answered_goes_on_with_no_fault() {
    for is_lost in [true, false] {
        let mut pod = Pod::new(json!([{"when": {"times": 1}, "error": {}}]));
        let channel = pod.post(call(1, "lookup", 1));
        assert_eq!(pod.routing(channel), Routing::Undecided);
        let claim = pod.notices[0].clone();
        if is_lost {
            pod.drive(|engine| engine.notice_lost(&claim))
        } else {
            pod.wait(500)
        }
        assert_eq!(pod.routing(channel), Routing::Forwarded);
        // A grant that comes late changes nothing.
        pod.grant_all();
        assert_eq!(pod.reply(channel, done(1)), MessageDisposition::Passes);
        assert_eq!(pod.remarks(), [Remark::OperatorSilent]);
    }
}

#[test]
fn a_grant_that_comes_after_the_fault_has_ended_is_given_back() {
    let mut pod = Pod::new(json!([{"when": {"times": 1}, "error": {}}]));
    let channel = pod.post(call(1, "lookup", 1));
    pod.lease(1, 60_000, 60_000);
    pod.grant_all();
    assert_eq!(pod.reply(channel, done(1)), MessageDisposition::Passes);
    assert!(matches!(pod.notices[..], [Notice::Refund { no_fault_fired: true, .. }]));
}

#[test]
fn a_call_that_outlasts_its_run_keeps_the_records_open_only_a_moment() {
    let mut pod = Pod::new(json!([]));
    let channel = pod.post(call(1, "lookup", 1));
    pod.obey(Order::Release);
    assert!(pod.is_recording);
    pod.wait(300);
    assert!(!pod.is_recording);
    assert_eq!((pod.reply(channel, done(1)), pod.outcomes()), (MessageDisposition::Passes, vec![]));
}

#[test]
fn a_ban_ends_with_its_stage_and_spares_the_callers_next_token() {
    let mut pod = Pod::new(json!([{"expireToken": {}}]));
    let routing_with = |pod: &mut Pod, token| {
        pod.headers = vec![("authorization", token)];
        let channel = pod.post(call(1, "lookup", 1));
        pod.drive(|engine| engine.answer_stopped_calls(channel, EditScope::Status));
        pod.routing(channel)
    };
    let routings = ["Bearer old", "Bearer new", "Bearer old"].map(|token| routing_with(&mut pod, token));
    assert_eq!(routings, [Routing::Stopped, Routing::Forwarded, Routing::Stopped]);
    assert_eq!(pod.engine.rejection(&pod.client()).map(|rejection| rejection.code), Some(401));

    let mut other = Pod::new(json!([{"expireToken": {}}]));
    assert_eq!(pod.notices.len(), 1);
    let Notice::Share { id, fact } = pod.notices[0].clone() else { panic!("no ban was shared") };
    other.obey(Order::Learn { id, fact });
    assert_eq!(
        ["Bearer new", "Bearer old"].map(|token| routing_with(&mut other, token)),
        [Routing::Forwarded, Routing::Stopped]
    );

    pod.lease(1, 60_000, 60_000);
    assert_eq!(routing_with(&mut pod, "Bearer old"), Routing::Forwarded);
}

#[test]
fn a_run_that_gave_cursors_stays_in_the_path_for_the_last_pages_unless_it_is_halted() {
    let ends: [fn(&mut Pod); 2] = [|pod| pod.wait(1), |pod| pod.obey(Order::EmptyGuard)];
    for end in ends {
        let mut pod = Pod::new(json!([{"paginate": {"pageSize": 1}}]));
        pod.obey(Order::Release);
        pod.wait(9999);
        assert!(!pod.is_gone);
        end(&mut pod);
        assert!(pod.is_gone && pod.engine.is_reading());
    }
}
