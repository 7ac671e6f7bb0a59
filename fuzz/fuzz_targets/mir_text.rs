#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(module) = flagmir::parse(&String::from_utf8_lossy(bytes)) {
        flagmir_fuzz::exercise(module, bytes.len());
    }
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    flagmir_fuzz::mutate(data, size, max_size, seed)
});
