//! Shares a terminal's width among the columns of a table.

/// A column is left out sooner than made narrower than this. It holds any integer, or a timestamp.
const MIN_WIDTH: usize = 20;
/// A border, and a blank on each side.
const FRAME: usize = 3;

/// The columns to show, each with its width. `None` stands for those left out in the middle.
pub fn fit(wanted: &[usize], terminal: usize) -> Vec<(Option<usize>, usize)> {
    let total =
        |shown: &[(Option<usize>, usize)]| shown.iter().map(|(_, width)| width + FRAME).sum::<usize>() + 1;
    let keeping = |count: usize| {
        let first = (0..count.div_ceil(2)).map(Some);
        let gap = (count < wanted.len()).then_some(None);
        let last = (wanted.len() - count / 2..wanted.len()).map(Some);
        let narrow = |column: Option<usize>| (column, column.map_or(1, |at| wanted[at].clamp(1, MIN_WIDTH)));
        Vec::from_iter(first.chain(gap).chain(last).map(narrow))
    };
    let mut choices = (2..=wanted.len().min(terminal)).rev().map(keeping);
    let mut shown = choices.find(|shown| total(shown) <= terminal).unwrap_or_else(|| keeping(1));
    shown[0].1 = shown[0].1.saturating_sub(total(&shown).saturating_sub(terminal)).max(1);
    for _ in total(&shown)..terminal {
        let cut = shown.iter_mut().filter(|(column, width)| column.is_some_and(|at| *width < wanted[at]));
        match cut.min_by_key(|(_, width)| *width) {
            Some((_, width)) => *width += 1,
            None => break,
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_widest_columns_give_way_first_and_then_the_middle_ones() {
        assert_eq!(fit(&[2, 30], 80), [(Some(0), 2), (Some(1), 30)]);
        assert_eq!(fit(&[2, 300, 300], 80), [(Some(0), 2), (Some(1), 34), (Some(2), 34)]);
        assert_eq!(fit(&[10; 9], 50), [(Some(0), 10), (Some(1), 10), (None, 1), (Some(8), 10)]);
    }

    #[test]
    fn any_table_fits_any_terminal() {
        for terminal in 9..130 {
            for columns in 1..40 {
                let wanted = Vec::from_iter((0..columns).map(|column| (column * 37 + terminal) % 50));
                let used: usize = fit(&wanted, terminal).iter().map(|(_, width)| width + FRAME).sum();
                assert!(used < terminal, "{wanted:?} in {terminal}");
            }
        }
    }
}
