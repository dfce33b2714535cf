//! Both ends of a segment of shared memory, while a faulty peer overwrites any part of it.

#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    microburst::transport::shm::testbed::play_faulty_peer(script);
});
