//! Names in pictures of a topology stay text.

use microburst::Topology;
use microburst::prelude::*;

/// A component and a stream have `name`, and so has the topology, which may have no backslash.
fn named(name: &str) -> Topology {
    let mut topology = TopologyBuilder::new(name.replace('\\', ""));
    let side = topology.feed::<u64>(name, 1).1.stream(StreamId::<u64>::new(name));
    topology.output("output", &side, 1);
    topology.build().unwrap()
}

#[test]
fn no_control_character_reaches_a_drawing() {
    for control in ('\0'..'\u{a0}').filter(|c| c.is_control()) {
        let topology = named(&format!("a{control}b"));
        for (drawing, lines) in [(topology.to_graphviz(), 6), (topology.to_mermaid(), 4)] {
            assert!(
                drawing.chars().filter(|c| c.is_control()).eq(vec!['\n'; lines]),
                "{drawing:?}"
            );
        }
    }
}

#[test]
fn control_characters_and_markup_are_shown_as_typed() {
    let topology = named("\r\x1b\0 &lt; \\N %%{x}%% $$");
    let (graphviz, mermaid) = (topology.to_graphviz(), topology.to_mermaid());
    assert!(
        graphviz.contains(r#"[label="\\r\\u{1b}\\0 &amp;lt; \\N %%{x}%% $$ ×1""#),
        "{graphviz}"
    );
    let label = r##"(["#92;r#92;u{1b}#92;0 #38;lt; #92;N #37;#37;{x}#37;#37; #36;#36; ×1"])"##;
    assert!(mermaid.contains(label), "{mermaid}");
}
