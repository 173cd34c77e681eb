//! Line charts, as inline SVG. The style sheet recolours them for a dark page.

use anyhow::Result;
use maud::{Markup, PreEscaped};
use plotters::prelude::*;

const SIZE_PIXELS: (u32, u32) = (560, 190);
const SERIES_COLOURS: [RGBColor; 2] = [RGBColor(232, 89, 12), RGBColor(28, 126, 214)];
const GREY: RGBColor = RGBColor(134, 142, 150);
/// The axes reach at least this far, so that a new or idle cluster still gets a readable chart.
const MIN_SPAN_SECONDS: f64 = 30.0;
const MIN_TOP_VALUE: f64 = 4.0;
/// The value axis is this much taller than the highest point.
const HEADROOM: f64 = 1.15;
/// Nothing is known of the time between two points that are further apart.
const MAX_STEP_SECONDS: f64 = 15.0;

pub(super) struct Point {
    pub(super) seconds_ago: f64,
    pub(super) value: f64,
    /// It lacks a broker, and is drawn in grey.
    pub(super) is_partial: bool,
}

/// The stretches of a series that can each be drawn as one line.
fn stretches(points: &[Point]) -> impl Iterator<Item = &[Point]> {
    points.chunk_by(|earlier, later| {
        earlier.seconds_ago - later.seconds_ago <= MAX_STEP_SECONDS
            && earlier.is_partial == later.is_partial
    })
}

/// Draws one or two series.
pub(super) fn line_chart(series: &[Vec<Point>]) -> Result<Markup> {
    let mut svg = String::new();
    draw(&mut svg, series)?;
    // A chart holds only numbers and fixed labels, so it needs no escaping.
    Ok(PreEscaped(svg))
}

fn draw(svg: &mut String, series: &[Vec<Point>]) -> Result<()> {
    let mut span_seconds = MIN_SPAN_SECONDS;
    let mut top_value = MIN_TOP_VALUE;
    for point in series.iter().flatten() {
        span_seconds = span_seconds.max(point.seconds_ago);
        top_value = top_value.max(point.value);
    }

    let area = SVGBackend::with_string(svg, SIZE_PIXELS).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(8)
        .margin_right(20)
        .x_label_area_size(20)
        .y_label_area_size(44)
        .build_cartesian_2d(-span_seconds..0.0, 0.0..top_value * HEADROOM)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .bold_line_style(GREY.mix(0.2))
        .axis_style(TRANSPARENT)
        .x_labels(7)
        .y_labels(5)
        .label_style(("sans-serif", 14, &GREY))
        .x_label_formatter(&time_label)
        .y_label_formatter(&value_label)
        .draw()?;
    for (points, colour) in series.iter().zip(SERIES_COLOURS) {
        for stretch in stretches(points) {
            let colour = if stretch[0].is_partial { GREY } else { colour };
            let coordinates = stretch
                .iter()
                .map(|point| (-point.seconds_ago, point.value));
            let filled = AreaSeries::new(coordinates, 0.0, colour.mix(0.1));
            chart.draw_series(filled.border_style(colour.stroke_width(2)))?;
        }
    }
    area.present()?;
    Ok(())
}

fn time_label(seconds: &f64) -> String {
    if *seconds == 0.0 {
        "now".into()
    } else {
        format!("{seconds} s")
    }
}

fn value_label(value: &f64) -> String {
    match *value {
        1e6.. => format!("{}M", value / 1e6),
        1e3.. => format!("{}k", value / 1e3),
        _ => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_ends_at_a_gap_and_where_a_broker_goes_missing() {
        let points = [
            (100.0, false),
            (98.0, false),
            (4.0, false),
            (2.0, true),
            (0.0, true),
        ];
        let points = points.map(|(seconds_ago, is_partial)| Point {
            seconds_ago,
            value: 1.0,
            is_partial,
        });
        let lengths: Vec<usize> = stretches(&points).map(<[Point]>::len).collect();
        assert_eq!(lengths, [2, 1, 2]);
    }
}
