#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let target = flagmir::find_target("x86_64", None).unwrap();
    if let Ok(program) = flagmir::frontends::post::lower(&String::from_utf8_lossy(bytes), &*target) {
        flagmir_fuzz::exercise(program.module, bytes.len());
    }
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    flagmir_fuzz::mutate(data, size, max_size, seed)
});
