//! Columns that line up, whatever script their cells are in.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use super::printable;

/// A cell that is wider sticks out, so that one long value does not pad every row.
const MAX_PADDED_WIDTH: usize = 60;

pub struct Table {
    alignment: String,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// One `<` or `>` for each column. The last one also serves the columns after it.
    pub fn new(alignment: impl Into<String>) -> Self {
        Self { alignment: alignment.into(), rows: Vec::new() }
    }

    /// Cells are made printable.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.push(cells.into_iter().map(|cell| printable(cell.as_ref()).into_owned()).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut widths = vec![0; self.rows.iter().map(Vec::len).max().unwrap_or(0)];
        for row in &self.rows {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = cell.width().clamp(*width, MAX_PADDED_WIDTH);
            }
        }
        for row in &self.rows {
            let mut line = String::new();
            for (column, (cell, width)) in row.iter().zip(&widths).enumerate() {
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                let is_right = self.alignment.chars().take(column + 1).last() == Some('>');
                line.extend(if is_right {
                    [&padding, cell.as_str(), "  "]
                } else {
                    [cell.as_str(), &padding, "  "]
                });
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
