//! The HTTP fuzz target's properties, on seeded inputs.

#[path = "../../../e2e/fuzz/against_hyper.rs"]
mod against_hyper;

const REQUESTS: [&str; 4] = [
    "POST /a HTTP/1.1\r\nHost: h\r\nContent-Length: 5\r\n\r\nhello",
    "POST /b HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;x=y\r\nab\r\nA\r\n0123456789\r\n0\r\nX-Sum: 7\r\n\r\n",
    "GET /c HTTP/1.1\r\n\r\n",
    "POST /d HTTP/1.0\r\nConnection: keep-alive\r\nContent-Length: 0\r\n\r\n",
];
const INSERTS: [&str; 14] = [
    "\r\n",
    "\n",
    "\r",
    " ",
    "\t",
    ";",
    ",",
    "0",
    "+",
    ":",
    "\0",
    "Content-Length: 3\r\n",
    "Transfer-Encoding: chunked\r\n",
    ", gzip",
];

#[test]
fn we_and_hyper_agree_on_where_each_damaged_request_ends() {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut compared = 0;
    for _ in 0..20_000 {
        let mut input: String = (0..3).map(|_| REQUESTS[rng.usize(..REQUESTS.len())]).collect();
        for _ in 0..rng.usize(..3) {
            let at = rng.usize(..input.len());
            input.replace_range(
                at..at + rng.usize(..2),
                if rng.bool() { INSERTS[rng.usize(..INSERTS.len())] } else { "" },
            );
        }
        compared += against_hyper::exercise(input.as_bytes());
    }
    assert!(compared > 30_000, "only {compared} requests were taken by both");
}
