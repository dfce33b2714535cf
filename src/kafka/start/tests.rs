use super::Reason::*;
use super::StartOffset::*;
use super::*;
use crate::kafka::StaticHosts;

fn bare(offset: i64) -> Position {
    Position { offset, ..Position::default() }
}

fn log(offsets: Range<i64>, start: i64) -> Log {
    Log { lineage: Lineage::default(), high_watermark: offsets.end, offsets, start }
}

/// The log holds 100..1000, and the timestamp falls on 600.
fn decide(
    stored: Option<(i64, bool)>,
    configure: impl FnOnce(&mut KafkaConfig),
) -> Result<(i64, Reason), KafkaError> {
    let mut config = KafkaConfig::new(StaticHosts::default(), "topic");
    configure(&mut config);
    let start = match config.start_offset_time {
        Earliest => 100,
        Latest => 1000,
        TimestampMillis(_) => 600,
    };
    let stored = stored
        .map(|(offset, by_this_deployment)| Stored { position: bare(offset), by_this_deployment });
    let start = super::start(&config, 0, stored, &log(100..1000, start))?;
    Ok((start.position.offset, start.reason))
}

#[test]
fn without_progress_no_limit_applies() {
    assert_eq!(decide(None, |it| it.max_offset_behind = Some(1)).unwrap(), (100, NoProgress));
}

#[test]
fn force_spares_this_deployments_progress() {
    let force = |config: &mut KafkaConfig| config.force_from_start = true;
    assert_eq!(decide(Some((500, false)), force).unwrap(), (100, Forced));
    assert_eq!(decide(Some((500, true)), force).unwrap(), (500, Resumed));
}

#[test]
fn both_ends_of_the_log_are_in_range() {
    let from = |offset| decide(Some((offset, false)), |_| ()).unwrap();
    assert_eq!(from(99), (100, OutOfRange { from: 99 }));
    assert_eq!(from(100), (100, Resumed));
    assert_eq!(from(1000), (1000, Resumed));
    assert_eq!(from(1001), (100, OutOfRange { from: 1001 }));
}

#[test]
fn the_limit_must_be_exceeded_and_land_in_the_log() {
    let from = |offset, max_behind, start| {
        let limit = |config: &mut KafkaConfig| {
            config.max_offset_behind = Some(max_behind);
            config.start_offset_time = start;
        };
        decide(Some((offset, true)), limit).unwrap()
    };
    assert_eq!(from(950, 50, Latest), (950, Resumed));
    assert_eq!(from(949, 50, Latest), (950, TooFarBehind { from: 949 }));
    assert_eq!(from(949, 50, Earliest), (950, TooFarBehind { from: 949 }));
    assert_eq!(from(200, 50, TimestampMillis(1)), (550, TooFarBehind { from: 200 }));
    assert_eq!(from(0, 50, Earliest), (950, TooFarBehind { from: 0 }));
    assert_eq!(from(0, 950, Earliest), (100, OutOfRange { from: 0 }));
    assert_eq!(from(100, u64::MAX, Latest), (100, Resumed));
}

#[test]
fn a_stored_zero_is_progress() {
    let mut config = KafkaConfig::new(StaticHosts::default(), "topic");
    config.start_offset_time = Latest;
    let stored = Some(Stored { position: bare(0), by_this_deployment: false });
    let start = start(&config, 0, stored, &log(0..9, 9)).unwrap();
    assert_eq!(start, Start { position: bare(0), reason: Resumed });
}
