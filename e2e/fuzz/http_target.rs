#![no_main]

mod against_hyper;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    against_hyper::exercise(input);
});
