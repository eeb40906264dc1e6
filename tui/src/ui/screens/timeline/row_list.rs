//! Keeps the timeline's rows, which of their groups are folded, and the cursor among them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use trace::{Lane, View};

use super::rows::{self, Content, Group, Row};
use super::shared_threads::SharedThreads;
use crate::ui::cursor::Cursor;

/// The rows that are not folded away, and the user's place among them.
#[derive(Default)]
pub struct RowList {
    pub rows: Vec<Row>,
    pub cursor: Cursor,
    /// For each group that can fold, whether it is folded.
    pub folded: BTreeMap<Group, bool>,
    /// For each group that the user has folded or unfolded, whether it is to be folded.
    chosen_folds: BTreeMap<Group, bool>,
    /// What the user has put the cursor on. The cursor stays there when other rows appear.
    chosen_content: Option<Content>,
}

impl RowList {
    /// Gives what the row under the cursor shows.
    pub fn current_content(&self) -> Option<&Content> {
        Some(&self.rows.get(self.cursor.index)?.content)
    }

    /// Gives the lane of the row under the cursor, if that has one.
    pub fn current_lane(&self) -> Option<Lane> {
        self.current_content()?.lane()
    }

    /// Moves the cursor down by `rows`, or up if that is negative.
    pub fn move_by(&mut self, rows: isize) {
        self.cursor.move_by(rows);
        self.chosen_content = self
            .rows
            .get(self.cursor.index)
            .map(|row| row.content.clone());
    }

    /// Moves the cursor to a lane, and unfolds its group if that hides it. A device's row shows the
    /// work of all its streams, so the cursor does not leave it for one of those.
    pub fn go_to_lane(&mut self, view: &View, shared: &SharedThreads, lane: Lane) {
        let lane = shared.stand_ins.row_of(lane);
        if let Lane::Stream { device, .. } = lane
            && self.current_lane() == Some(Lane::Device(device))
        {
            return;
        }
        if let Some(row) = rows::all(view, shared, |_| false)
            .into_iter()
            .find(|row| row.content.lane() == Some(lane))
        {
            if row.can_fold() {
                self.chosen_folds.insert(row.group, false);
            }
            self.chosen_content = Some(row.content);
        }
        if let Some(index) = self
            .rows
            .iter()
            .position(|row| Some(&row.content) == self.chosen_content.as_ref())
        {
            self.cursor.index = index;
        }
    }

    /// Forgets a choice that rests on the id of a name.
    pub fn forget_name_ids(&mut self) {
        self.chosen_content
            .take_if(|content| matches!(content, Content::Lane(Lane::Unnested { .. })));
    }

    /// Folds or unfolds the cursor's group, and moves the cursor to its head.
    pub fn toggle_fold(&mut self) {
        let Some(group) = self.rows.get(self.cursor.index).map(|row| row.group) else {
            return;
        };
        if let Some(is_folded) = self.folded.get(&group) {
            self.chosen_folds.insert(group, !is_folded);
        }
        self.chosen_content = self
            .rows
            .iter()
            .find(|row| row.group == group)
            .map(|row| row.content.clone());
    }

    /// Folds all groups, or unfolds them if all are folded.
    pub fn toggle_all_folds(&mut self) {
        let should_fold = self.folded.values().any(|is_folded| !is_folded);
        self.toggle_fold();
        self.chosen_folds = self
            .folded
            .keys()
            .map(|&group| (group, should_fold))
            .collect();
    }

    /// Takes those of `rows` that are not folded away, for a screen with `max_rows` lines for them.
    pub fn arrange(&mut self, mut rows: Vec<Row>, max_rows: usize) {
        if rows.len() > max_rows / 2 {
            // The idle row tells where overhead mattered, so these rows are for a tall terminal.
            rows.retain(|row| {
                let is_overhead = matches!(row.content, Content::Lane(Lane::Overheads { .. }));
                !is_overhead || self.chosen_folds.get(&row.group) == Some(&false)
            });
        }
        self.fold_to_fit(&rows, max_rows);
        rows.retain(|row| !row.can_fold() || self.folded.get(&row.group) != Some(&true));
        self.rows = rows;

        let wanted = self.rows.iter().position(|row| match &self.chosen_content {
            Some(content) => row.content == *content,
            None => matches!(row.group, Group::Device(_)),
        });
        if let Some(index) = wanted {
            self.cursor.index = index;
        }
    }

    /// Folds the other threads and then the largest groups until the rows fit, except where the user
    /// has chosen otherwise.
    fn fold_to_fit(&mut self, rows: &[Row], max_rows: usize) {
        let mut sizes = BTreeMap::<Group, usize>::new();
        for row in rows.iter().filter(|row| row.can_fold()) {
            *sizes.entry(row.group).or_default() += 1;
        }
        let mut groups: Vec<Group> = sizes.keys().copied().collect();
        groups.sort_by_key(|group| Reverse((*group == Group::OtherThreads, sizes[group], *group)));

        self.folded.clear();
        let mut row_count = rows.len();
        for group in groups {
            let is_crowded = row_count > max_rows;
            if is_crowded {
                row_count -= sizes[&group];
            }
            self.folded.insert(
                group,
                self.chosen_folds.get(&group).copied().unwrap_or(is_crowded),
            );
        }
    }
}
