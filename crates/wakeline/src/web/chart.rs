//! One figure over time, as SVG. The drawing stretches to any width, and its labels stay outside the part that does.

use std::collections::VecDeque;

use maud::{Markup, html};
use wakeline_core::units::format_seconds;

use super::monitor::Sample;

const WIDTH: f64 = 600.0;
const HEIGHT: f64 = 100.0;
/// Leaves a band above the peak for a label.
const HEADROOM: f64 = 1.3;
/// The time axis covers at least this many seconds.
const SHORTEST_SPAN: f64 = 30.0;

pub struct Chart {
    pub title: &'static str,
    pub value: fn(&Sample) -> Option<f64>,
    pub format: fn(f64) -> String,
    /// The value axis reaches at least this high, so that noise looks like noise.
    pub least_top: f64,
}

impl Chart {
    pub fn draw(&self, samples: &VecDeque<Sample>) -> Markup {
        let end = samples.back().map_or(0.0, |last| last.at);
        let span = samples.front().map_or(0.0, |first| end - first.at).max(SHORTEST_SPAN);
        let peak = samples.iter().filter_map(self.value).max_by(f64::total_cmp);
        let top = peak.unwrap_or(0.0).max(self.least_top) * HEADROOM;
        let x = |sample: &Sample| WIDTH * (1.0 - (end - sample.at) / span);
        let point = |sample| Some((x(sample), HEIGHT * (1.0 - (self.value)(sample)? / top)));
        let points: Vec<_> = samples.iter().map(point).collect();

        // The line breaks where nothing was measured.
        let (mut line, mut area) = (String::new(), String::new());
        for run in points.split(Option::is_none) {
            let (Some(Some((left, _))), Some(Some((right, _)))) = (run.first(), run.last()) else { continue };
            let path: String = run.iter().flatten().map(|(x, y)| format!(" {x:.1},{y:.1}")).collect();
            line += &format!("M{path}h0");
            area += &format!("M{left:.1},{HEIGHT}{path} {right:.1},{HEIGHT}z");
        }
        let show = |value: Option<f64>| value.map_or("–".to_owned(), self.format);
        let (now, peak, span) = (show(samples.back().and_then(self.value)), show(peak), format_seconds(span));
        let failovers: Vec<_> = samples.iter().filter(|sample| sample.failed_over).map(x).collect();
        html! {
            figure {
                figcaption { span.label { (self.title) } span.peak { "peak " (peak) } strong { (now) } }
                svg role="img" aria-label={ (self.title) " over " (span) ": now " (now) ", peak " (peak) } {
                    svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" {
                        path.grid d={ "M0,0H" (WIDTH) "M0," (HEIGHT / 2.0) "H" (WIDTH) "M0," (HEIGHT) "H" (WIDTH) } {}
                        path.area d=(area) {}
                        path.line d=(line) {}
                        @for x in &failovers { path.failover d=(format!("M{x:.1},0V{HEIGHT}")) {} }
                    }
                    @if let Some(x) = failovers.last() {
                        @let (anchor, dx) = if *x > WIDTH / 5.0 { ("end", -5) } else { ("start", 5) };
                        text x=(format!("{:.1}%", x / WIDTH * 100.0)) y="12" dx=(dx) text-anchor=(anchor) { "failover" }
                    }
                }
                div.axis { span { (span) " ago" } span { "now" } }
            }
        }
    }
}
