//! The results, as a Markdown table and a chart.

use std::collections::BTreeMap;

use retrorocket_compat_tests::Kind;

const LONGEST_BAR: f64 = 70.0;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Column {
    Ours,
    Java,
    Apache,
    /// `retrorocket bench floor`, a server that answers without storing.
    Floor,
}

impl Column {
    const ALL: [Self; 4] = [Self::Ours, Self::Java, Self::Apache, Self::Floor];

    pub(crate) fn of(kind: Kind) -> Self {
        match kind {
            Kind::Ours => Self::Ours,
            Kind::Java => Self::Java,
            Kind::Apache | Kind::Apache4 => Self::Apache,
        }
    }

    fn title(self) -> &'static str {
        match self {
            Self::Ours => "Retrorocket",
            Self::Java => "Java 3.2.6",
            Self::Apache => "Apache 5.5.0",
            Self::Floor => "Floor",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    PerSecond,
    Micros,
    Millis,
    Megabytes,
    MegabytesPerSecond,
    Percent,
}

impl Unit {
    fn symbol(self) -> &'static str {
        match self {
            Self::PerSecond => "/s",
            Self::Micros => "µs",
            Self::Millis => "ms",
            Self::Megabytes => "MB",
            Self::MegabytesPerSecond => "MB/s",
            Self::Percent => "%",
        }
    }
}

struct Row {
    name: String,
    unit: Unit,
    /// Each cell has the values of all repeats, sorted.
    cells: BTreeMap<Column, Vec<f64>>,
}

impl Row {
    fn median(&self, column: Column) -> Option<f64> {
        let values = self.cells.get(&column)?;
        values.get(values.len() / 2).copied()
    }

    /// How many times better our median is than that of another column.
    fn advantage_over(&self, column: Column) -> Option<f64> {
        let ours = self.median(Column::Ours)?;
        let theirs = self.median(column)?;
        let ratio = match self.unit {
            Unit::PerSecond | Unit::Percent => ours / theirs,
            Unit::Micros | Unit::Millis | Unit::Megabytes => theirs / ours,
            // Reading more from disk is neither better nor worse.
            Unit::MegabytesPerSecond => return None,
        };
        ratio.is_finite().then_some(ratio)
    }

    fn markdown(&self) -> String {
        let mut cells = vec![self.name.clone(), self.unit.symbol().into()];
        for column in Column::ALL {
            cells.push(self.median(column).map(rounded).unwrap_or_default());
        }
        for column in [Column::Java, Column::Apache] {
            let ratio = self.advantage_over(column);
            cells.push(ratio.map(|ratio| format!("{ratio:.1}")).unwrap_or_default());
        }
        format!("| {} |", cells.join(" | "))
    }
}

fn rounded(value: f64) -> String {
    match value {
        1e6.. => format!("{:.2} M", value / 1e6),
        1e4.. => format!("{:.0} k", value / 1e3),
        10.0.. => format!("{value:.0}"),
        _ => format!("{value:.2}"),
    }
}

#[derive(Default)]
pub(crate) struct Table {
    rows: Vec<Row>,
    notes: Vec<String>,
}

impl Table {
    /// Adds repeats to a cell, and reports the cell on stderr.
    pub(crate) fn add(
        &mut self,
        column: Column,
        name: &str,
        unit: Unit,
        values: impl IntoIterator<Item = f64>,
    ) {
        let cell = self.row(name, unit).cells.entry(column).or_default();
        cell.extend(values);
        cell.sort_by(f64::total_cmp);
        let figures: Vec<String> = cell.iter().copied().map(rounded).collect();
        eprintln!(
            "{}: {name}: {} {}",
            column.title(),
            figures.join(", "),
            unit.symbol()
        );
    }

    /// The row with this name, which is added if it is new.
    fn row(&mut self, name: &str, unit: Unit) -> &mut Row {
        if let Some(index) = self.rows.iter().position(|row| row.name == name) {
            return &mut self.rows[index];
        }
        self.rows.push(Row {
            name: name.into(),
            unit,
            cells: BTreeMap::new(),
        });
        self.rows.last_mut().unwrap()
    }

    /// Adds a remark that is printed under the table.
    pub(crate) fn note(&mut self, column: Column, text: &str) {
        self.notes.push(format!("{}: {text}", column.title()));
    }

    pub(crate) fn print(&self) {
        let titles = Column::ALL.map(Column::title).join(" | ");
        println!("| Workload | Unit | {titles} | Times better than 3.2.6 | than 5.5.0 |");
        println!("|---|---|---:|---:|---:|---:|---:|---:|");
        for row in &self.rows {
            println!("{}", row.markdown());
        }
        self.print_chart();
        for note in &self.notes {
            println!("- {note}");
        }
    }

    fn print_chart(&self) {
        println!("\n```text\nRate as a multiple of Java 3.2.6's");
        for row in self.rows.iter().filter(|row| row.unit == Unit::PerSecond) {
            if let Some(ratio) = row.advantage_over(Column::Java) {
                let bar = "█".repeat(ratio.round().min(LONGEST_BAR) as usize);
                println!("{:<44} {ratio:>5.1} {bar}", row.name);
            }
        }
        println!("```\n");
    }
}
