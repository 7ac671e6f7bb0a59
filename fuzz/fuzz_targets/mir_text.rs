#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(module) = flagmir::parse(&String::from_utf8_lossy(bytes)) {
        flagmir_fuzz::exercise(module, bytes.len());
    }
});
