//! Cargo leaves out the tests of a feature that is off without a word. These stand in for them, so that
//! a run shows them as ignored.

macro_rules! left_out {
    ($($name:ident unless $features:meta => $reason:literal,)*) => {$(
        #[cfg(not($features))]
        #[test]
        #[ignore = $reason]
        fn $name() {
            panic!($reason);
        }
    )*};
}

left_out! {
    kafka unless all(feature = "kafka", feature = "zookeeper") => "needs the features `kafka` and `zookeeper`, and servers: run .ci/kafka",
    zookeeper unless feature = "zookeeper" => "needs the feature `zookeeper`, and a server: run .ci/kafka",
    cluster unless feature = "cluster" => "needs the feature `cluster`: run .ci/cluster",
    gzip unless feature = "gzip" => "needs the feature `gzip`: run .ci/trident",
    http unless feature = "http" => "needs the feature `http`: run .ci/monitor and .ci/trident",
    recording unless feature = "recording" => "needs the feature `recording`",
    tls unless feature = "tls" => "needs the feature `tls`: run .ci/transport",
}

#[test]
#[ignore = "the tool is no default member of the workspace: run `cargo test -p microburst-cli`"]
fn tool() {
    panic!("run `cargo test -p microburst-cli`");
}
