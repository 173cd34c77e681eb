//! A bar chart of rates, as SVG. Each workload has its own scale.

use std::fmt::Write;

const WIDTH: usize = 860;
const BARS_FROM: f64 = 330.0;
const LONGEST_BAR: f64 = 390.0;
const BAR_HEIGHT: usize = 14;
const MARGIN: usize = 14;

pub(crate) struct Bar {
    pub(crate) colour: &'static str,
    pub(crate) label: String,
    pub(crate) median: f64,
    pub(crate) lowest: f64,
    pub(crate) highest: f64,
}

pub(crate) struct Group {
    pub(crate) title: String,
    pub(crate) bars: Vec<Bar>,
}

pub(crate) fn svg(groups: &[Group]) -> String {
    let mut shapes = String::new();
    let mut top = MARGIN;
    for Group { title, bars } in groups {
        let baseline = top + BAR_HEIGHT - 3;
        _ = writeln!(
            shapes,
            r#"<text x="{MARGIN}" y="{baseline}" font-weight="bold">{title}</text>"#
        );
        let highest = bars.iter().map(|bar| bar.highest).fold(0.0, f64::max);
        for bar in bars {
            draw(bar, top, LONGEST_BAR / highest, &mut shapes);
            top += BAR_HEIGHT + 1;
        }
        top += MARGIN;
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{top}\" \
         font-family=\"sans-serif\" font-size=\"11\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{shapes}</svg>\n"
    )
}

/// The bar reaches the median, and a line runs from the lowest turn to the highest.
fn draw(bar: &Bar, top: usize, scale: f64, shapes: &mut String) {
    let Bar { colour, label, .. } = bar;
    let length = bar.median * scale;
    let from = BARS_FROM + bar.lowest * scale;
    let to = BARS_FROM + bar.highest * scale;
    let middle = top + BAR_HEIGHT / 2;
    let text_from = to + 6.0;
    let baseline = top + BAR_HEIGHT - 3;
    _ = writeln!(
        shapes,
        r#"<rect x="{BARS_FROM}" y="{top}" width="{length:.1}" height="{BAR_HEIGHT}" fill="{colour}"/>
<path d="M{from:.1} {middle}H{to:.1}" stroke="black"/>
<text x="{text_from:.1}" y="{baseline}">{label}</text>"#
    );
}
