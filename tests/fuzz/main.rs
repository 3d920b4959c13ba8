#![no_main]

libfuzzer_sys::fuzz_target!(
    init: {
        // tests/fuzz/run sets `BECKON_CORPUS` to the directory of the initial corpus.
        for (index, seed) in beckon_fuzz::build_seeds().iter().enumerate() {
            let corpus = std::env::var("BECKON_CORPUS").expect("use tests/fuzz/run");
            std::fs::write(format!("{corpus}/seed-{index}"), seed).expect("the corpus can be written");
        }
    },
    |input: &[u8]| beckon_fuzz::fuzz_input(input)
);
