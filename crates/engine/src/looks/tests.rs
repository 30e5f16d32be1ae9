//! From a write, its reply and a later read, to whether that read is a look and whether it shows the write.

use std::sync::Arc;

use mcpfault_protocol::{
    digest::HashKey,
    hidden::SignStrength,
    sameness::{
        looks::{ComparedCall, Relevance, relevance},
        names::ToolName,
    },
    time::Time,
};
use serde_json::json;

use super::{
    records::{ReadCall, ResultRecords},
    signs::{self, WriteCall},
    weigh,
};
use crate::{access::CallOperation, context::recent::RecentResult, fingerprint::tests::fingerprint_with};

/// A call is written `TOOL ARGUMENTS => RESULT`.
fn parts(call: &str) -> (&str, &str, String) {
    let (request, text) = call.split_once(" => ").unwrap_or((call, ""));
    let (tool, arguments) = request.split_once(' ').unwrap();
    (tool, arguments, json!({"content": [{"type": "text", "text": text}]}).to_string())
}

fn bearing_of(write: &str, read: &str) -> Relevance {
    let [(write_tool, written), (read_tool, asked)] = [write, read].map(|call| {
        let (tool, arguments, _) = parts(call);
        (ToolName::new(tool), fingerprint_with(tool, arguments, "", None).input)
    });
    relevance(
        &ComparedCall { tool: &write_tool, input: &written },
        &ComparedCall { tool: &read_tool, input: &asked },
        false,
    )
}

fn is_shown(earlier: Option<&str>, write: &str, read: &str) -> bool {
    weight(earlier, write, read).is_some()
}

fn weight(earlier: Option<&str>, write: &str, read: &str) -> Option<SignStrength> {
    let key = HashKey::from_seed(1);
    let earlier = Vec::from_iter(earlier.map(|call| {
        let (tool, arguments, result) = parts(call);
        Arc::new(RecentResult::new(tool, arguments, &format!(r#"{{"result": {result}}}"#), Time(0)))
    }));
    let (tool, arguments, result) = parts(write);
    let operation = CallOperation::of(tool, arguments);
    let signs = signs::of(
        &WriteCall { tool, operation: operation.as_ref(), arguments, result: &result, earlier: &earlier },
        key,
    );
    let (tool, arguments, result) = parts(read);
    weigh(&signs, &ResultRecords::of(ReadCall { tool, arguments, result: &result }, key), || bearing_of(write, read))
}

#[test]
fn a_look_shares_a_value_or_reads_the_same_kind_of_thing() {
    use Relevance::*;
    for (write, read, wanted) in [
        (r#"create_event {"title": "Lunch"}"#, r#"get_events {"day": "2031-01-05"}"#, SameKind),
        (r#"reserve_desk {"desk": "By the window"}"#, "list_reservations {}", SameKind),
        (r#"add_entry {"text": "Fed the cat"}"#, "list_entries {}", SameKind),
        (r#"renew {"loan_id": "L-1"}"#, r#"whats_due {"loan_id": "L-1"}"#, Related),
        (r#"renew {"loan_id": "L-1"}"#, "list_loans {}", Related),
        (r#"file_bug {"title": "Printer on fire"}"#, r#"search {"query": "printer fire"}"#, Related),
        (r#"save {"path": "./notes/a.md"}"#, r#"ls {"path": "notes/"}"#, Related),
        (r#"renew {"loan_id": "L-1", "days": 7}"#, r#"get_weather {"limit": 7}"#, Unknown),
        (r#"acme_send_mail {"text": "Hello all"}"#, "acme_list_rooms {}", Unknown),
        (r#"renew_loan {"loan_id": "L-1"}"#, r#"get_loan {"loan_id": "L-2"}"#, Elsewhere),
        (r#"renew {"loan_id": "L-1", "user_id": 5}"#, r#"get {"loan_id": "L-2", "user_id": 5}"#, Elsewhere),
    ] {
        assert_eq!(bearing_of(write, read), wanted, "{write} / {read}");
    }
}

#[test]
fn a_result_shows_a_write_by_what_only_that_write_could_have_put_there() {
    let renew = r#"renew {"loan_id": "L-1"} => {"status": "ok", "receipt_id": "RC-77", "user_id": "U-5"}"#;
    let fine = r#"pay_fine {"loan_id": "L-1", "amount": 50} => Thank you."#;
    let count = r#"remind {"loan_id": "L-1"} => {"ok": true, "loan_id": "L-1", "reminders": 1}"#;
    let note = r#"append_line {"path": "notes/a.md", "text": "Order the blue ink today"} => Done."#;
    let cancel = r#"cancel_hold {"hold_id": "H-1"} => OK"#;
    let update = r#"update_loan {"loan_id": "L-1", "state": "lost"} => OK"#;
    let insert = r#"execute_sql {"sql": "INSERT INTO fines VALUES ('L-1', 50)"} => 1 row"#;
    for (write, read, wanted) in [
        (renew, r#"day_sheet {} => Receipts: RC-76, RC-77."#, true),
        (renew, r#"day_sheet {} => Receipts: RC-76, RC-770."#, false),
        (renew, r#"get_loan {"loan_id": "L-1"} => {"loan_id": "L-1", "user_id": "U-5", "status": "ok"}"#, false),
        (renew, r#"get_loan {"loan_id": "L-1"} => {"renewed": true}"#, true),
        (renew, r#"get_loan {"loan_id": "L-1"} => {"renewed": false}"#, false),
        (renew, r#"get_loan {"loan_id": "L-1"} => It has not been renewed."#, false),
        (renew, r#"list_loans {} => [{"id": "L-1", "state": "due"}, {"id": "L-2", "state": "renewed"}]"#, false),
        (renew, "list_loans {} => | L-1 | renewed |\n| L-2 | due |", true),
        (renew, "list_loans {} => | L-1 | due |\n| L-2 | renewed |", false),
        (r#"open_case {"topic": "x"} => Opened case #12."#, "list_cases {} => 11. Noise\n12. x", true),
        (count, r#"tally {"loan_id": "L-1"} => {"loan_id": "L-1", "reminders": 1}"#, true),
        (count, r#"tally {"loan_id": "L-1"} => {"ok": true, "loan_id": "L-1", "reminders": 0}"#, false),
        (fine, r#"get_loan {"loan_id": "L-1"} => {"loan_id": "L-1", "amount": 50}"#, false),
        (fine, r#"list_fines {} => [{"loan_id": "L-1", "amount": 50.0}]"#, true),
        (fine, r#"list_fines {} => [{"loan_id": "L-1", "amount": 20}, {"loan_id": "L-2", "amount": 50}]"#, false),
        (note, r#"read_file {"path": "notes/a.md"} => Buy milk. Order the blue ink today"#, true),
        (note, r#"get_file_info {"path": "notes/a.md"} => {"path": "notes/a.md", "kind": "file"}"#, false),
        (note, r#"search {"query": "Order the blue ink today"} => Nothing for "Order the blue ink today""#, false),
        (cancel, r#"list_holds {} => [{"id": "H-2"}]"#, true),
        (cancel, r#"list_holds {} => [{"id": "H-1"}]"#, false),
        (cancel, "get_weather {} => Rain.", false),
        (update, r#"get_loan {"loan_id": "L-1"} => State: Lost"#, true),
        (update, r#"get_loan {"loan_id": "L-1"} => State: Out"#, false),
        (insert, r#"execute_sql {"sql": "SELECT * FROM fines WHERE loan = 'L-1'"} => [["L-1", 50]]"#, true),
        (insert, r#"execute_sql {"sql": "SELECT * FROM fines WHERE loan = 'L-1'"} => []"#, false),
        (
            &insert.replace("execute_sql", "write_query"),
            r#"read_query {"sql": "SELECT * FROM fines"} => [["L-1", 50]]"#,
            true,
        ),
    ] {
        assert_eq!(is_shown(None, write, read), wanted, "{write} / {read}");
    }
}

#[test]
fn what_a_result_held_before_the_write_shows_nothing() {
    let write = r#"charge {"loan_id": "L-1"} => Charged to card CARD-42."#;
    let read = r#"get_loan {"loan_id": "L-1"} => {"card": "CARD-42"}"#;
    assert_eq!([is_shown(None, write, read), is_shown(Some(read), write, read)], [true, false]);
}

#[test]
fn a_read_may_give_only_a_writes_own_new_values_or_the_columns_that_it_set() {
    let payees = r#"list_payees {} => [{"id": "p_1", "name": "Ink Ltd"}]"#;
    let pay = r#"pay {"account": "a_1", "payee_id": "p_1", "cents": 84760, "reference": "KP-9"} => {"id": "pay_4"}"#;
    let rows = "execute_sql {\"sql\": \"SELECT * FROM loans\"} => | 51 | open |\n| 52 | lost |";
    let update = r#"execute_sql {"sql": "UPDATE loans SET state = 'lost' WHERE id = 51 AND state = 'open'"} => OK"#;
    let stock = "execute_sql {\"sql\": \"SELECT * FROM shelves\"} => | 51 | 14 |\n| 52 | 26 |";
    let restock = r#"execute_sql {"sql": "UPDATE shelves SET books = books + 12 WHERE id = 51"} => OK"#;
    for (earlier, write, read, wanted) in [
        (stock, restock, r#"execute_sql {"sql": "SELECT books FROM shelves WHERE id = 51"} => [[26]]"#, true),
        (stock, restock, stock, false),
        (payees, pay, r#"activity {"account": "a_1"} => [{"to": "Ink Ltd", "cents": -84760, "ref": "KP-9"}]"#, true),
        (payees, pay, r#"activity {"account": "a_1"} => [{"to": "Ink Ltd", "cents": -84760, "ref": "KP-8"}]"#, false),
        (rows, update, r#"execute_sql {"sql": "SELECT * FROM loans"} => | 51 | lost |"#, true),
        (rows, update, rows, false),
    ] {
        assert_eq!(is_shown(Some(earlier), write, read), wanted, "{write} / {read}");
    }
}

#[test]
fn only_its_own_content_or_the_id_of_what_it_made_is_a_sure_sign() {
    use SignStrength::*;
    let fine = r#"issue_fine {"loan_id": "L-1"} => {"fine_id": "FN-7", "card_id": "CARD-42"}"#;
    let renew = r#"renew {"loan_id": "L-1"} => Charged to card CARD-42."#;
    let cancel = r#"cancel_hold {"hold_id": "H-1"} => OK"#;
    let debit = r#"execute_sql {"sql": "UPDATE cards SET credit = credit - 50 WHERE id = 'C-1'"} => OK"#;
    for (write, read, wanted) in [
        (fine, r#"get_loan {"loan_id": "L-1"} => {"fines": ["FN-7"]}"#, Some(Shows)),
        (fine, r#"get_loan {"loan_id": "L-1"} => {"card_id": "CARD-42"}"#, None),
        (renew, r#"get_loan {"loan_id": "L-1"} => {"card_id": "CARD-42"}"#, Some(Suggests)),
        (renew, r#"get_loan {"loan_id": "L-1"} => {"state": "renewed"}"#, Some(Suggests)),
        (renew, r#"get_loan {"loan_id": "L-1"} => {"renewed": "no"}"#, None),
        (renew, r#"get_loan {"loan_id": "L-1"} => It hasn't been renewed."#, None),
        (renew, r#"get_rules {"loan_id": "L-1"} => A loan can be renewed twice."#, None),
        (cancel, r#"get_hold {"hold_id": "H-1"} => {}"#, Some(Suggests)),
        (cancel, r#"get_hold {"hold_id": "H-1"} => {"state": "open"}"#, None),
        (
            r#"desk_create {"name": "oak-2", "floor_id": "F-1", "from": "plan-3"} => OK"#,
            r#"get {"floor_id": "F-1"} => oak-2"#,
            Some(Suggests),
        ),
        (cancel, "get_cancellation_rules {} => Free until noon.", None),
        (debit, r#"execute_sql {"sql": "SELECT id, plan FROM cards"} => [["C-1", 50]]"#, None),
    ] {
        assert_eq!(weight(None, write, read), wanted, "{write} / {read}");
    }
}

#[test]
fn a_read_of_its_object_that_has_changed_suggests_it() {
    let (shelf, restack) = ("shelves {} => S-1, tidied in May", r#"restack {"shelf_id": "S-1"} => OK"#);
    let weather = "weather {} => Rain";
    for (earlier, read, wanted) in [
        (shelf, "shelves {} => S-1, tidied in June", Some(SignStrength::Suggests)),
        (shelf, shelf, None),
        (shelf, r#"shelves {"floor": 2} => S-1, tidied in June"#, None),
        (weather, "weather {} => Sun", None),
    ] {
        assert_eq!(weight(Some(earlier), restack, read), wanted, "{read}");
    }
}

#[test]
fn parameters_are_read_into_their_sql_and_rows_are_split_at_commas() {
    let write = r#"query {"sql": "INSERT INTO loans VALUES (?, ?)", "params": [39001, 362]} => OK"#;
    let read = |row: &str| {
        format!(
            r#"query {{"sql": "SELECT * FROM loans"}} => book,member
{row}"#
        )
    };
    assert_eq!([is_shown(None, write, &read("39001,362")), is_shown(None, write, &read("39001,363"))], [true, false]);
}
