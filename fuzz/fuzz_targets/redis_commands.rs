#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| mayhold::testing::fuzz_import::redis_commands(input));
