#![no_main]

mod against_hyper;

libfuzzer_sys::fuzz_target!(|input: &[u8]| _ = against_hyper::exercise(input));
