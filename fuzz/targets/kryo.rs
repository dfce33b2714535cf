//! Storm's tuples. What can be read can be written, and then reads the same.

#![no_main]

use microburst::kryo::StormTuple;

libfuzzer_sys::fuzz_target!(|payload: &[u8]| {
    if let Ok(tuple) = StormTuple::decode(payload) {
        let again = StormTuple::decode(&tuple.encode().unwrap()).unwrap();
        // As text, a NaN equals itself.
        assert_eq!(format!("{again:?}"), format!("{tuple:?}"));
    }
});
