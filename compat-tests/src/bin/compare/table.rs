//! The results, as a Markdown table.

use std::collections::{BTreeMap, BTreeSet};

use retrorocket_compat_tests::Kind;

use crate::chart::{Bar, Group};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Column {
    Ours,
    /// Another build of ours.
    Earlier,
    Java,
    Apache4,
    Apache,
    /// A server that answers without storing, or a plain write or read of the same bytes.
    Floor,
}

impl Column {
    pub(crate) fn of(kind: Kind) -> Self {
        match kind {
            Kind::Ours => Self::Ours,
            Kind::Java => Self::Java,
            Kind::Apache4 => Self::Apache4,
            Kind::Apache => Self::Apache,
        }
    }

    fn title(self) -> &'static str {
        match self {
            Self::Ours => "Retrorocket",
            Self::Earlier => "Earlier",
            Self::Java => "Java 3.2.6",
            Self::Apache4 => "Apache 4.9.7",
            Self::Apache => "Apache 5.5.0",
            Self::Floor => "Floor",
        }
    }

    fn colour(self) -> &'static str {
        match self {
            Self::Ours => "#d9480f",
            Self::Earlier | Self::Java => "#4c78a8",
            Self::Apache4 | Self::Apache => "#9ecae1",
            Self::Floor => "#ced4da",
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
            Unit::PerSecond | Unit::MegabytesPerSecond | Unit::Percent => ours / theirs,
            Unit::Micros | Unit::Millis | Unit::Megabytes => theirs / ours,
        };
        ratio.is_finite().then_some(ratio)
    }

    fn bar(&self, column: Column) -> Option<Bar> {
        let values = self.cells.get(&column)?;
        let median = self.median(column)?;
        Some(Bar {
            colour: column.colour(),
            label: format!("{} {}", column.title(), rounded(median)),
            median,
            lowest: *values.first()?,
            highest: *values.last()?,
        })
    }

    /// The median, with the lowest and the highest repeat.
    fn cell(&self, column: Column) -> String {
        let Some(bar) = self.bar(column) else {
            return String::new();
        };
        let median = rounded(bar.median);
        if bar.lowest == bar.highest {
            return median;
        }
        format!(
            "{median} ({} to {})",
            rounded(bar.lowest),
            rounded(bar.highest)
        )
    }

    fn markdown(&self, columns: &BTreeSet<Column>) -> String {
        let mut cells = vec![self.name.clone(), self.unit.symbol().into()];
        cells.extend(columns.iter().map(|column| self.cell(*column)));
        for &column in columns.iter().filter(|column| **column != Column::Ours) {
            cells.push(match (self.advantage_over(column), column) {
                (None, _) => String::new(),
                (Some(ratio), Column::Floor | Column::Earlier) => format!("{:.0}%", 100.0 * ratio),
                (Some(ratio), _) => format!("{ratio:.1}x"),
            });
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

    /// Adds a remark about one column. Remarks are printed under the table.
    pub(crate) fn note(&mut self, column: Column, text: &str) {
        self.remark(format!("{}: {text}", column.title()));
    }

    pub(crate) fn remark(&mut self, text: String) {
        self.notes.push(text);
    }

    pub(crate) fn print(&self) {
        let cells = self.rows.iter().flat_map(|row| row.cells.keys());
        let columns: BTreeSet<Column> = cells.copied().collect();
        let mut titles: Vec<String> = columns.iter().map(|column| column.title().into()).collect();
        for column in columns.iter().filter(|column| **column != Column::Ours) {
            titles.push(format!("Against {}", column.title()));
        }
        println!("| Workload | Unit | {} |", titles.join(" | "));
        println!("|---|---|{}", "---:|".repeat(titles.len()));
        for row in &self.rows {
            println!("{}", row.markdown(&columns));
        }
        for note in &self.notes {
            println!("- {note}");
        }
    }

    /// The rows in which more is better.
    pub(crate) fn rates(&self) -> Vec<Group> {
        let is_rate = |row: &&Row| matches!(row.unit, Unit::PerSecond | Unit::MegabytesPerSecond);
        let group = |row: &Row| Group {
            title: format!("{} ({})", row.name, row.unit.symbol()),
            bars: row
                .cells
                .keys()
                .filter_map(|column| row.bar(*column))
                .collect(),
        };
        self.rows.iter().filter(is_rate).map(group).collect()
    }
}
