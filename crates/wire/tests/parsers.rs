//! The fuzz target's properties, on seeded inputs.

#[path = "../../../e2e/fuzz/parsers.rs"]
mod parsers;

#[test]
fn the_parsers_hold_up_under_scrambled_protocol_text() {
    let pieces: Vec<_> =
        "{|}|[|]|,|:|\"a\"|\"\\u0061\"|\"|\\|1|0.5|h|ms| |\n|\r|data|event|id|é|\u{feff}".split('|').collect();
    let mut rng = fastrand::Rng::with_seed(11);
    for _ in 0..20_000 {
        let input: String = (0..rng.usize(..10)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        parsers::exercise(input.as_bytes());
    }
}
