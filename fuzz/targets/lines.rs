//! Message lines, in any encoding.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (piece, file) = input;
    let messages = microburst_fuzz::read_lines(file, usize::MAX);
    assert_eq!(microburst_fuzz::read_lines(file, 1 + usize::from(piece)), messages);
    assert_eq!(microburst_fuzz::read_lines(&microburst_fuzz::print_lines(&messages), 99), messages);
});
