//! The viewer: its screens, and the terminal that shows them.
//!
//! Each module uses only those before it in this list:
//!
//! | Modules | Job |
//! |---|---|
//! | `theme`, `canvas`, `escapes`, `keymap`, `cursor`, `axis` | Small parts that the rest share |
//! | `task`, `recordings`, `analyser`, `opening`, `stack_text`, `selection`, `live`, `overlay`, `state` | What all screens look at |
//! | `screen`, `global_keys` | The trait of a screen, and the keys that work on every one |
//! | `list`, `plot` | What the screens with a table share, and those with a time axis |
//! | `screens`, `tabs` | A module for each screen, their list, and the one that is open |
//! | `keyboard`, `mouse`, `bars`, `app` | Input and drawing, which need no terminal |
//! | `terminal`, `event_loop` | The terminal, and the loop that connects it to the app |

mod analyser;
mod app;
mod axis;
mod bars;
mod canvas;
mod cursor;
mod escapes;
mod event_loop;
mod global_keys;
mod keyboard;
mod keymap;
mod list;
mod live;
mod mouse;
mod opening;
mod overlay;
mod plot;
mod recordings;
mod screen;
mod screens;
mod selection;
mod stack_text;
mod state;
mod tabs;
mod task;
mod terminal;
mod theme;

pub use app::App;
pub use escapes::to_text;
pub use event_loop::{Settings, SourceStatus, run};
pub use live::NamedHandle;
pub use screens::names as screen_names;
pub use theme::{Look, Theme};
