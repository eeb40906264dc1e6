//! What the screens with a table share. Such a screen only implements [`ListSource`], and
//! [`ListScreen`] sorts, searches and draws its table.

mod details;
mod layout;
mod listing;
mod page;
mod screen;
mod sorted;

pub use listing::{ListColumn, ListRow, ListSource, Listing};
pub use screen::{ListScreen, describe_window, jump_key, mark_hint_text};
