//! Draws the lines of a table.

use console::Style;
use unicode_width::UnicodeWidthChar;
use unicode_width::UnicodeWidthStr;

pub const ELLIPSIS: &str = "…";

/// The left, inner and right corners of a horizontal rule.
type Corners = [&'static str; 3];

pub struct Borders {
    pub top: Corners,
    pub middle: Corners,
    pub bottom: Corners,
    across: &'static str,
    down: &'static str,
}

pub const ASCII: Borders =
    Borders { top: ["+"; 3], middle: ["+"; 3], bottom: ["+"; 3], across: "-", down: "|" };
pub const BOX: Borders = Borders {
    top: ["┌", "┬", "┐"],
    middle: ["├", "┼", "┤"],
    bottom: ["└", "┴", "┘"],
    across: "─",
    down: "│",
};

pub struct Grid {
    pub borders: Borders,
    pub widths: Vec<usize>,
    pub aligns_right: Vec<bool>,
    /// A cell wraps to this many lines, and is cut beyond them.
    pub max_lines: usize,
}

impl Grid {
    pub fn rule(&self, [left, inner, right]: Corners) -> String {
        let dashes = self.widths.iter().map(|width| self.borders.across.repeat(width + 2));
        format!("{left}{}{right}\n", Vec::from_iter(dashes).join(inner))
    }

    pub fn row(&self, cells: &[String], style: &Style) -> String {
        let cells =
            Vec::from_iter(cells.iter().zip(&self.widths).map(|(cell, &width)| self.lines(cell, width)));
        let mut text = String::new();
        for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
            for (column, cell) in cells.iter().enumerate() {
                let piece = cell.get(line).map_or("", String::as_str);
                let gap = " ".repeat(self.widths[column].saturating_sub(piece.width()));
                let (before, after) = if self.aligns_right[column] { (&*gap, "") } else { ("", &*gap) };
                text += &format!("{} {before}{}{after} ", self.borders.down, style.apply_to(piece));
            }
            text.extend([self.borders.down, "\n"]);
        }
        text
    }

    fn lines(&self, cell: &str, width: usize) -> Vec<String> {
        let mut pieces = cell.split('\n').flat_map(|line| wrapped(line, width));
        let mut lines = Vec::from_iter(pieces.by_ref().take(self.max_lines).map(str::to_owned));
        if let (Some(_), Some(last)) = (pieces.next(), lines.last_mut()) {
            while last.width() >= width && last.pop().is_some() {}
            *last += ELLIPSIS;
        }
        lines
    }
}

/// The width of a cell's longest line.
pub fn width_of(cell: &str) -> usize {
    cell.split('\n').map(UnicodeWidthStr::width).max().unwrap_or(0)
}

fn wrapped(line: &str, width: usize) -> Vec<&str> {
    let (mut pieces, mut start, mut used) = (Vec::new(), 0, 0);
    if line.width() > width {
        for (at, character) in line.char_indices() {
            // The mark that asks for an emoji widens the character before it.
            let needed = if character == '\u{fe0f}' { 1 } else { character.width().unwrap_or(0) };
            if used + needed > width && at > start {
                pieces.push(&line[start..at]);
                (start, used) = (at, 0);
            }
            used += needed;
        }
    }
    pieces.push(&line[start..]);
    pieces
}
