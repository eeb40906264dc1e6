//! Holds the screens, and knows which one is open.

use ratatui::layout::{Position, Rect};

use super::global_keys::{GLOBAL_KEYS, GlobalAction, key_name};
use super::keymap::{HelpLine, HelpSection};
use super::screen::Screen;
use super::screens;
use super::state::Topic;

/// All screens, in the order of their tabs.
pub struct Tabs {
    pub screens: Vec<Box<dyn Screen>>,
    /// The index of the screen that is open.
    pub open_index: usize,
    /// Where each screen's tab was last drawn.
    pub areas: Vec<Rect>,
}

impl Tabs {
    /// Makes every screen, and opens the first.
    pub fn new() -> Self {
        Tabs {
            screens: screens::all(),
            open_index: 0,
            areas: Vec::new(),
        }
    }

    /// Adds the screen of ranks, unless it is there.
    pub fn add_ranks(&mut self) {
        let mut titles = self.screens.iter().map(|screen| screen.title());
        if !titles.any(|title| title == screens::RANKS_TITLE) {
            self.screens.push(screens::ranks());
        }
    }

    /// Makes anew the screens that are about one recording, so that they keep nothing of the last.
    pub fn renew(&mut self) {
        for (screen, new) in self.screens.iter_mut().zip(screens::all()) {
            *screen = new;
        }
    }

    /// Gives the screen that is open.
    pub fn current(&mut self) -> &mut dyn Screen {
        self.screens[self.open_index].as_mut()
    }

    /// Opens the screen that is `distance` tabs to the right, going round the ends.
    pub fn turn(&mut self, distance: isize) {
        self.open_index =
            (self.open_index as isize + distance).rem_euclid(self.screens.len() as isize) as usize;
    }

    /// Opens the screen whose tab has this number, if there is one. They are numbered from 1.
    pub fn open_number(&mut self, number: usize) {
        if (1..=self.screens.len()).contains(&number) {
            self.open_index = number - 1;
        }
    }

    /// Opens the screen with this title, if there is one.
    pub fn open_titled(&mut self, title: &str) {
        self.open_first(|screen| screen.title() == title);
    }

    /// Opens the screen for a topic, if there is one.
    pub fn open_topic(&mut self, topic: Topic) {
        self.open_first(|screen| screen.topic() == Some(topic));
    }

    fn open_first(&mut self, is_wanted: impl Fn(&dyn Screen) -> bool) {
        if let Some(index) = self
            .screens
            .iter()
            .position(|screen| is_wanted(screen.as_ref()))
        {
            self.open_index = index;
        }
    }

    /// Opens the screen whose tab was clicked. Returns whether the click was on a tab.
    pub fn click(&mut self, at: Position) -> bool {
        let Some(index) = self.areas.iter().position(|area| area.contains(at)) else {
            return false;
        };
        self.open_index = index;
        true
    }

    /// Gathers the help of the open screen: its keys, the global ones, and its legend.
    pub fn help(&self, has_several_recordings: bool) -> Vec<HelpSection> {
        let next_screen = key_name(GlobalAction::NextScreen);
        let mut keys = format!("1-{} {next_screen}", self.screens.len());
        let mut text = "Go to another screen, which has keys of its own";
        if has_several_recordings {
            for distance in [-1, 1] {
                keys += &format!(" {}", key_name(GlobalAction::TurnRecording(distance)));
            }
            text = "Go to another screen; to the previous or the next recording";
        }
        let mut everywhere = GLOBAL_KEYS.help();
        everywhere.lines.insert(0, HelpLine::new(keys, text));

        let screen = &self.screens[self.open_index];
        let mut sections = vec![screen.bindings(), everywhere];
        sections.extend(screen.legend());
        sections
    }
}
