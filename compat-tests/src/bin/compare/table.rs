//! The results, as a Markdown table and a chart.

const COLUMNS: [&str; 4] = ["Retrorocket", "Java 3.2.6", "Apache 5.5.0", "Floor"];
pub(crate) const FLOOR_COLUMN: usize = 3;

struct Row {
    name: String,
    unit: &'static str,
    /// By column: the repeats, sorted.
    cells: [Vec<f64>; 4],
}

impl Row {
    fn median(&self, column: usize) -> Option<f64> {
        self.cells[column]
            .get(self.cells[column].len() / 2)
            .copied()
    }

    /// How many times better ours is than another column.
    fn ratio(&self, column: usize) -> Option<f64> {
        let ratio = self.median(0).filter(|_| self.unit != "MB/s")? / self.median(column)?;
        Some(if self.unit == "/s" {
            ratio
        } else {
            1.0 / ratio
        })
        .filter(|ratio| ratio.is_finite())
    }
}

#[derive(Default)]
pub(crate) struct Table {
    /// The server being measured.
    pub(crate) column: usize,
    rows: Vec<Row>,
    notes: Vec<String>,
}

fn figure(value: f64) -> String {
    match value {
        1e6.. => format!("{:.2} M", value / 1e6),
        1e4.. => format!("{:.0} k", value / 1e3),
        10.0.. => format!("{value:.0}"),
        _ => format!("{value:.2}"),
    }
}

impl Table {
    pub(crate) fn add(
        &mut self,
        name: &str,
        unit: &'static str,
        values: impl IntoIterator<Item = f64>,
    ) {
        if self.rows.iter().all(|row| row.name != name) {
            self.rows.push(Row {
                name: name.into(),
                unit,
                cells: Default::default(),
            });
        }
        let cell = &mut self
            .rows
            .iter_mut()
            .find(|row| row.name == name)
            .unwrap()
            .cells[self.column];
        cell.extend(values);
        cell.sort_by(f64::total_cmp);
        eprintln!(
            "{}: {name}: {} {unit}",
            COLUMNS[self.column],
            cell.iter()
                .map(|value| figure(*value))
                .collect::<Vec<_>>()
                .join(", ")
        );
    }

    pub(crate) fn note(&mut self, text: String) {
        self.notes.push(format!("{}: {text}", COLUMNS[self.column]));
    }

    pub(crate) fn print(&self) {
        println!(
            "| Workload | Unit | {} | Times better than 3.2.6 | than 5.5.0 |\n|---|---|{}",
            COLUMNS.join(" | "),
            "---:|".repeat(6)
        );
        for row in &self.rows {
            let figures = (0..4).map(|column| row.median(column).map(figure).unwrap_or_default());
            let ratios = [1, 2].map(|column| {
                row.ratio(column)
                    .map(|ratio| format!("{ratio:.1}"))
                    .unwrap_or_default()
            });
            println!(
                "| {} | {} | {} |",
                row.name,
                row.unit,
                figures.chain(ratios).collect::<Vec<_>>().join(" | ")
            );
        }
        println!("\n```text\nRate as a multiple of Java 3.2.6's");
        for (row, ratio) in self
            .rows
            .iter()
            .filter(|row| row.unit == "/s")
            .filter_map(|row| Some((row, row.ratio(1)?)))
        {
            println!(
                "{:<44} {ratio:>5.1} {}",
                row.name,
                "█".repeat(ratio.round().min(70.0) as usize)
            );
        }
        println!("```\n");
        self.notes.iter().for_each(|note| println!("- {note}"));
    }
}
