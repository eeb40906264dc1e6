//! The screens, and their list. Tabs, number keys, the help and `gptui show --screen` all follow
//! from that list.

mod code;
mod gaps;
mod kernels;
mod memory;
mod node;
mod ranges;
mod ranks;
mod timeline;

pub use self::ranks::TITLE as RANKS_TITLE;
use super::list::ListScreen;
use super::screen::Screen;

/// Makes every screen, in the order of the tabs. The viewer opens on the first.
pub fn all() -> Vec<Box<dyn Screen>> {
    vec![
        Box::new(timeline::Timeline::default()),
        Box::new(ListScreen::<kernels::Kernels>::new()),
        Box::new(ListScreen::<gaps::Gaps>::new()),
        Box::new(ListScreen::<ranges::Ranges>::new()),
        Box::new(node::Node::default()),
        Box::new(code::Code::new()),
        Box::new(memory::Memory::default()),
    ]
}

/// Lists the screens' names for the command line, in the order of the tabs.
pub fn names() -> Vec<&'static str> {
    let screens = all().into_iter().chain([ranks()]);
    screens.map(|screen| screen.title()).collect()
}

/// Makes the screen that follows the others where there are several ranks.
pub fn ranks() -> Box<dyn Screen> {
    Box::new(ranks::RanksScreen::default())
}
