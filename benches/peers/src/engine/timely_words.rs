//! timely's word count, in the same three stages. Its lines enter by reference, and never leave their worker.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use microburst::tuple::Key;
use timely::Container;
use timely::container::{CapacityContainerBuilder as Builder, DrainContainer, PushInto};
use timely::dataflow::channels::pact::{Exchange, ExchangeCore, Pipeline};
use timely::dataflow::operators::{Operator, Probe};
use timely::dataflow::{InputHandle, ProbeHandle, Stream};
use timely::worker::Worker;

use super::THREADS;
use super::column::Column;
use super::text::{Counts, PackedTable, Table, Text, count, count_packed, pack};
use super::timely_driver::{self, Waiting, feed, on_workers, route};
use crate::harness::{Size, millions_per_second};
use crate::partner::Seat;

const LINES_PER_ROUND: usize = 1024;

type Lines<'s> = Stream<'s, usize, Vec<&'static str>>;
type Done<'s> = Stream<'s, usize, Vec<()>>;
pub(super) type Dataflow<C> = fn(Lines, Rc<RefCell<C>>) -> Done;

fn work<C: Counts>(
    worker: &mut Worker,
    waiting: Waiting,
    text: &'static Text,
    dataflow: Dataflow<C>,
) -> C {
    let mut input = InputHandle::<_, Builder<Vec<&'static str>>>::new();
    let (probe, table) = (ProbeHandle::new(), Rc::default());
    worker.dataflow(|scope| {
        _ = dataflow(input.to_stream(scope), Rc::clone(&table)).probe_with(&probe)
    });
    let rounds = text.share(worker.index(), THREADS).chunks(LINES_PER_ROUND);
    feed(worker, waiting, input, &probe, rounds, |input, lines| {
        lines.iter().for_each(|&line| input.send(line))
    });
    table.take()
}

pub(super) fn in_threads<C: Counts>(size: Size, dataflow: Dataflow<C>) -> f64 {
    let text = Text::of(size);
    let began = Instant::now();
    let tables = on_workers(move |worker| work(worker, Waiting::Spin, text, dataflow));
    let elapsed = began.elapsed();
    text.check(tables);
    millions_per_second(text.words(), elapsed)
}

/// One worker of two. Its time runs from when it is connected.
pub(super) fn as_process(seat: &Seat) -> (Table, Duration) {
    let text = Text::of(seat.size);
    timely_driver::as_process(seat.process, seat.addresses.clone(), move |worker| {
        let began = Instant::now();
        (work(worker, Waiting::Park, text, columnar), began.elapsed())
    })
}

fn split<'s, C: Container, W>(
    lines: Lines<'s>,
    make: impl Fn(&'static str) -> W + 'static,
) -> Stream<'s, usize, C>
where
    Builder<C>: timely::ContainerBuilder<Container = C> + PushInto<W>,
{
    lines.unary::<Builder<C>, _, _, _>(Pipeline, "split", |_, _| {
        move |input, output| {
            input.for_each(|time, lines| {
                let mut session = output.session_with_builder(&time);
                for line in lines.iter() {
                    line.split_ascii_whitespace().for_each(|word| session.give(make(word)));
                }
            });
        }
    })
}

pub(super) fn columnar(lines: Lines, table: Rc<RefCell<Table>>) -> Done {
    let by_word = ExchangeCore::<Builder<Column>, _>::new_core(|word: &&[u8]| {
        route(|it| it.write_bytes(word))
    });
    split::<Column, _>(lines, str::as_bytes).unary::<Builder<_>, _, _, _>(
        by_word,
        "count",
        |_, _| {
            move |input, _| {
                let table = &mut *table.borrow_mut();
                input.for_each(|_, words| words.drain().for_each(|word| count(table, word)));
            }
        },
    )
}

pub(super) fn packed(lines: Lines, table: Rc<RefCell<PackedTable>>) -> Done {
    let by_word = Exchange::new(|word: &u128| route(|it| word.hash_key(it)));
    split::<Vec<_>, _>(lines, pack).unary::<Builder<_>, _, _, _>(by_word, "count", |_, _| {
        move |input, _| {
            let table = &mut *table.borrow_mut();
            input.for_each(|_, words| words.drain(..).for_each(|word| count_packed(table, word)));
        }
    })
}
