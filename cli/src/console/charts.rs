//! Line charts, as inline SVG. The style sheet recolours them for a dark page.

use maud::{Markup, PreEscaped};
use plotters::prelude::*;

const COLOURS: [RGBColor; 2] = [RGBColor(232, 89, 12), RGBColor(28, 126, 214)];
const GREY: RGBColor = RGBColor(134, 142, 150);

fn short(value: &f64) -> String {
    match *value {
        1e6.. => format!("{}M", value / 1e6),
        1e3.. => format!("{}k", value / 1e3),
        _ => value.to_string(),
    }
}

/// Each point is the seconds before now, and a value. No text of a user's goes in.
pub(super) fn lines(series: &[Vec<(f64, f64)>]) -> anyhow::Result<Markup> {
    let (span, top) = series
        .iter()
        .flatten()
        .fold((30.0, 4.0), |(span, top), point| {
            (point.0.max(span), point.1.max(top))
        });
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (560, 190)).into_drawing_area();
        let mut builder = ChartBuilder::on(&area);
        let mut chart = builder
            .margin(8)
            .margin_right(20)
            .x_label_area_size(20)
            .y_label_area_size(44)
            .build_cartesian_2d(-span..0.0, 0.0..top * 1.15)?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(GREY.mix(0.2))
            .axis_style(TRANSPARENT);
        mesh.x_labels(7)
            .y_labels(5)
            .label_style(("sans-serif", 14, &GREY))
            .y_label_formatter(&short);
        mesh.x_label_formatter(&|seconds| {
            if *seconds == 0.0 {
                "now".into()
            } else {
                format!("{seconds} s")
            }
        })
        .draw()?;
        for (points, colour) in series.iter().zip(COLOURS) {
            let points = points.iter().map(|(ago, value)| (-ago, *value));
            chart.draw_series(
                AreaSeries::new(points, 0.0, colour.mix(0.1)).border_style(colour.stroke_width(2)),
            )?;
        }
        area.present()?;
    }
    Ok(PreEscaped(svg))
}
