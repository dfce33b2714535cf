//! All that Storm says to a shell bolt or spout, from the handshake on.

#![no_main]

use std::io::{Cursor, sink};

use microburst::multilang::Shell;
use microburst::prelude::*;
use microburst::{Values, values};

struct Forward;

impl Component for Forward {
    type Output = Values;
}

impl BasicBolt<Values> for Forward {
    fn execute(&mut self, input: Input<Values>, out: &mut Emitter<Values>) -> Result<(), Failure> {
        Ok(out.emit(input)?)
    }
}

impl Spout for Forward {
    type Id = ();

    fn next(&mut self, out: &mut SpoutEmitter<Values, ()>) -> Result<Next, Failure> {
        out.emit_tracked(values!["x"], ())?;
        Ok(Next::Emitted)
    }

    fn fail(&mut self, (): (), _: FailReason) {}
}

// The fuzzer aborts on any panic, also on one that the engine would catch.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let shell = || Shell::over(Cursor::new(input.to_vec()), sink());
    shell().and_then(|shell| shell.run_bolt(|_| Forward)).ok();
    shell().and_then(|shell| shell.run_spout(|_| Forward)).ok();
});
