//! The rate of messages over time, and its chart.

use serde::Serialize;

use crate::units::{nanos, per_second};

const BUCKETS: usize = 4096;
const COLUMNS: usize = 60;
const ROWS: usize = 8;

/// Counts messages in buckets that double in width whenever the span outgrows them.
pub(super) struct Timeline {
    origin_ns: Option<u64>,
    /// A bucket is two to this power nanoseconds wide.
    width_log2: u32,
    counts: Vec<u64>,
}

#[derive(Serialize)]
pub(super) struct Series {
    interval_ns: u64,
    messages: Vec<u64>,
}

impl Timeline {
    pub(super) fn new() -> Self {
        Self { origin_ns: None, width_log2: 0, counts: vec![0; BUCKETS] }
    }

    pub(super) fn add(&mut self, time_ns: u64) {
        let since_ns = time_ns.saturating_sub(*self.origin_ns.get_or_insert(time_ns));
        while since_ns >> self.width_log2 >= BUCKETS as u64 {
            self.counts = self.counts.chunks(2).map(|pair| pair.iter().sum()).collect();
            self.counts.resize(BUCKETS, 0);
            self.width_log2 += 1;
        }
        self.counts[(since_ns >> self.width_log2) as usize] += 1;
    }

    /// `None` unless some time passed.
    pub(super) fn series(&self) -> Option<Series> {
        let last = self.counts.iter().rposition(|&count| count > 0).filter(|&last| last > 0)?;
        let merged = (last + 1).div_ceil(COLUMNS);
        Some(Series {
            interval_ns: (merged as u64) << self.width_log2,
            messages: self.counts[..=last].chunks(merged).map(|run| run.iter().sum()).collect(),
        })
    }
}

impl Series {
    pub(super) fn chart(&self, duration_ns: u64) -> String {
        const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
        let peak = self.messages.iter().copied().max().unwrap_or(1);
        let top = per_second(peak as f64 * 1e9 / self.interval_ns as f64);
        let margin = top.len();
        let mut chart = String::new();
        for row in (0..ROWS as u64).rev() {
            // Rounded up, so that a lone message is told from none.
            let height = |count: &u64| (count * 8 * ROWS as u64).div_ceil(peak);
            let cell = |count| EIGHTHS[height(count).saturating_sub(8 * row).min(8) as usize];
            let bars: String = self.messages.iter().map(cell).collect();
            let label = if row + 1 == ROWS as u64 { &top } else { "" };
            chart += &format!("{label:>margin$} │{}\n", bars.trim_end());
        }
        let (width, end) = (self.messages.len(), nanos(duration_ns));
        chart
            + &format!(
                "{0:>margin$} └{1}\n{2:margin$}  0{end:>3$}\n",
                0,
                "─".repeat(width),
                "",
                width - 1
            )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_stands_where_it_happened() {
        let mut timeline = Timeline::new();
        (0..=6000).for_each(|millis| timeline.add(millis * 1_000_000));
        (0..900).for_each(|_| timeline.add(3_050_000_000));
        let series = timeline.series().unwrap();
        assert_eq!(series.messages.iter().sum::<u64>(), 6901);
        let chart = series.chart(6_000_000_000);
        let (label, top_row) = chart.lines().next().unwrap().split_once('│').unwrap();
        assert_eq!((label, top_row), ("9.94 k/s ", &*format!("{:>31}", '█')));
    }
}
