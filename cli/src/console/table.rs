//! Tables, and lists: tables that can be searched, sorted and paged.

use maud::{Markup, html};

use super::layout::{count, hidden_input, sum, url};
use super::server::Request;

pub(super) const PAGE_ROWS: usize = 50;

/// A table's column, with its heading.
#[derive(Clone, Copy)]
pub(super) enum Column {
    Text(&'static str),
    /// A list sorts by it with the largest first, since that is the worst.
    Number(&'static str),
}

impl Column {
    fn heading(self) -> &'static str {
        let (Self::Text(heading) | Self::Number(heading)) = self;
        heading
    }

    fn is_number(self) -> bool {
        matches!(self, Self::Number(_))
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SortKey {
    None,
    Number(i64),
    /// In lower case. A search looks at these too.
    Text(String),
}

pub(super) struct Cell {
    content: Markup,
    key: SortKey,
}

pub(super) type Row = Vec<Cell>;

impl Cell {
    pub(super) fn new(content: Markup) -> Self {
        Self {
            content,
            key: SortKey::None,
        }
    }

    pub(super) fn text(text: &str) -> Self {
        Self::named(text, html! { (text) })
    }

    /// It is sorted and found by the name.
    pub(super) fn named(name: &str, content: Markup) -> Self {
        Self {
            content,
            key: SortKey::Text(name.to_lowercase()),
        }
    }

    pub(super) fn number(number: i64) -> Self {
        Self::ranked(number, html! { (count(number)) })
    }

    pub(super) fn sum(number: i64, is_partial: bool) -> Self {
        Self::ranked(number, html! { (sum(number, is_partial)) })
    }

    pub(super) fn ranked(rank: i64, content: Markup) -> Self {
        Self {
            content,
            key: SortKey::Number(rank),
        }
    }

    pub(super) fn empty() -> Self {
        Self::new(html! {})
    }
}

/// Without rows, the text `if_empty` stands in for the table.
pub(super) fn table(columns: &[Column], rows: &[Row], if_empty: &str) -> Markup {
    let headings = html! {
        @for column in columns { th.number[column.is_number()] { (column.heading()) } }
    };
    render(columns, &headings, rows, if_empty)
}

fn render(columns: &[Column], headings: &Markup, rows: &[Row], if_empty: &str) -> Markup {
    // A narrow screen shows a row as a card, in which each cell needs its own label.
    let cells = |row: &Row| {
        html! {
            @for (cell, column) in row.iter().zip(columns) {
                td.number[column.is_number()] data-label=(column.heading()) { (cell.content) }
            }
        }
    };
    html! {
        .card.scroll {
            @if rows.is_empty() {
                p.empty { (if_empty) }
            } @else {
                table { thead { tr { (headings) } } tbody { @for row in rows { tr { (cells(row)) } } } }
            }
        }
    }
}

pub(super) struct List<'a> {
    pub(super) columns: &'a [Column],
    /// The heading that it is sorted by at first. With an empty one the rows keep their order.
    pub(super) sorted_by: &'a str,
    pub(super) if_empty: &'a str,
}

impl List<'_> {
    /// The page of the rows that the request asks for, under the controls that lead to the others.
    pub(super) fn render(&self, request: &Request<'_>, mut rows: Vec<Row>) -> Markup {
        let fields = request.fields;
        let search = fields.get("search").to_lowercase();
        let matches =
            |cell: &Cell| matches!(&cell.key, SortKey::Text(text) if text.contains(&search));
        rows.retain(|row| search.is_empty() || row.iter().any(matches));

        let sorted_by = Some(fields.get("sort")).filter(|heading| !heading.is_empty());
        let sorted_by = sorted_by.unwrap_or(self.sorted_by);
        let is_reversed = !fields.get("reverse").is_empty();
        self.sort(&mut rows, sorted_by, is_reversed);

        let pages = rows.len().div_ceil(PAGE_ROWS).max(1);
        let page = fields.get("page").parse().unwrap_or(1).clamp(1, pages);
        let link = |sort: &str, is_reversed: bool, page: usize| {
            let reverse = if is_reversed { "yes" } else { "" };
            let page = page.to_string();
            let place = [("sort", sort), ("reverse", reverse), ("page", &page)];
            let subject = [
                ("name", fields.get("name")),
                ("search", fields.get("search")),
            ];
            url(request.path, &[&subject[..], &place].concat())
        };
        let headings = html! {
            @for column in self.columns {
                @let is_current = column.heading() == sorted_by;
                @let order = if column.is_number() != is_reversed { "descending" } else { "ascending" };
                th.sortable.number[column.is_number()] aria-sort=[is_current.then_some(order)] {
                    a href=(link(column.heading(), is_current && !is_reversed, 1)) { (column.heading()) }
                }
            }
        };
        let first = (page - 1) * PAGE_ROWS;
        let shown = &rows[first..rows.len().min(first + PAGE_ROWS)];
        let if_empty = if search.is_empty() {
            self.if_empty
        } else {
            "Nothing matches."
        };
        html! {
            form.toolbar action=(request.path) hidden[rows.is_empty() && search.is_empty()] {
                @for name in ["name", "sort", "reverse"] { (hidden_input(name, fields.get(name))) }
                input type="search" name="search" value=(fields.get("search"))
                    placeholder="Search" aria-label="Search";
                span.muted {
                    (count(rows.len() as i64)) " in all"
                    @if pages > 1 { ", page " (page) " of " (pages) }
                }
                @if page > 1 { a.button href=(link(sorted_by, is_reversed, page - 1)) { "Previous" } }
                @if page < pages { a.button href=(link(sorted_by, is_reversed, page + 1)) { "Next" } }
            }
            (render(self.columns, &headings, shown, if_empty))
        }
    }

    fn sort(&self, rows: &mut [Row], heading: &str, is_reversed: bool) {
        let Some(index) = self
            .columns
            .iter()
            .position(|column| column.heading() == heading)
        else {
            return;
        };
        let is_descending = self.columns[index].is_number() != is_reversed;
        rows.sort_by(|left, right| {
            let order = left[index].key.cmp(&right[index].key);
            if is_descending {
                order.reverse()
            } else {
                order
            }
        });
    }
}
