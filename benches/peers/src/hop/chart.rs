//! Draws one hop's latency against the load that is offered.

use std::error::Error;
use std::path::Path;

use plotters::prelude::*;

use super::paced::{self, Load};
use crate::harness::{Size, median, quantiles};

/// In tuples per second.
const LOADS: [u64; 8] = [1_000, 5_000, 20_000, 100_000, 500_000, 2_000_000, 10_000_000, 20_000_000];
const SHARES: [f64; 2] = [0.5, 0.99];

/// Each point is the median of `runs` runs of a quarter of a second, in microseconds.
fn measure(runs: usize, size: Size) -> Vec<[[f64; 2]; 2]> {
    let at = |per_second| {
        let load = Load { per_second, tuples: size.of(per_second / 4) };
        let run = |_| [paced::ours, paced::bare].map(|side| quantiles(side(load), SHARES));
        let runs: Vec<_> = (0..runs).map(run).collect();
        [0, 1].map(|side| [0, 1].map(|share| median(runs.iter().map(|it| it[side][share])) / 1e3))
    };
    LOADS.map(at).into()
}

pub(crate) fn draw(path: &Path, runs: usize, size: Size) -> Result<(), Box<dyn Error>> {
    let points = measure(runs, size);
    let highest = points.iter().flatten().flatten().copied().fold(100.0, f64::max);
    let canvas = SVGBackend::new(path, (760, 420)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .margin(20)
        .x_label_area_size(45)
        .y_label_area_size(60)
        .build_cartesian_2d((1e3..2e7).log_scale(), (0.03..4.0 * highest).log_scale())?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 16))
        .x_desc("offered load, tuples per second")
        .y_desc("latency, µs")
        .x_label_formatter(&|load| match *load {
            1e6.. => format!("{:.0} M", load / 1e6),
            _ => format!("{:.0} k", load / 1e3),
        })
        .y_label_formatter(&|latency| format!("{}", (latency * 100.0).round() / 100.0))
        .draw()?;

    let sides =
        [("Microburst, acked", RGBColor(0, 90, 181)), ("bare rtrb", RGBColor(130, 130, 130))];
    for (side, (name, colour)) in sides.into_iter().enumerate() {
        for (share, (quantile, width)) in [("p50", 3), ("p99", 1)].into_iter().enumerate() {
            let style = colour.stroke_width(width);
            let line = LOADS.iter().zip(&points).map(|(&load, at)| (load as f64, at[side][share]));
            chart
                .draw_series(LineSeries::new(line, style).point_size(2))?
                .label(format!("{name}, {quantile}"))
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperMiddle).label_font(("sans-serif", 16));
    legend.background_style(WHITE).border_style(BLACK).draw()?;
    Ok(canvas.present()?)
}
