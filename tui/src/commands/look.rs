//! Reads `--theme` and `--ascii`, and leaves to the environment what they do not say.

use crate::ui::{Look, Theme};

/// The values of `--theme`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum ThemeOption {
    /// Chosen from NO_COLOR, TERM, COLORTERM and COLORFGBG
    #[default]
    Auto,
    /// 256 colours for a dark background, still readable on a light one
    Dark,
    /// 256 colours for a light background
    Light,
    /// The terminal's own 16 colours
    #[value(name = "16")]
    Basic,
    /// No colour
    None,
}

/// The options of the commands that draw screens.
#[derive(clap::Args, Clone, Copy, Debug)]
pub struct LookOptions {
    /// Draw with ASCII alone, as for a serial console
    #[arg(long)]
    ascii: bool,
    /// Use these colours
    #[arg(long, value_enum, default_value_t)]
    theme: ThemeOption,
}

impl LookOptions {
    /// Whether the user has asked for a theme.
    pub fn names_theme(self) -> bool {
        self.theme != ThemeOption::Auto
    }

    /// Gives the look that the options and the program's environment ask for.
    pub fn look(self) -> Look {
        self.look_in(|name| std::env::var(name).unwrap_or_default())
    }

    /// Gives the look in an environment. `variable` gives an empty text for one that is not set.
    fn look_in(self, variable: impl Fn(&str) -> String) -> Look {
        let term = variable("TERM");
        let is_light = matches!(variable("COLORFGBG").rsplit(';').next(), Some("7" | "15"));
        let theme = match self.theme {
            ThemeOption::Auto if !variable("NO_COLOR").is_empty() || term == "dumb" => Theme::None,
            ThemeOption::Auto if !term.contains("256") && variable("COLORTERM").is_empty() => {
                Theme::Basic
            }
            ThemeOption::Auto if is_light => Theme::Light,
            ThemeOption::Auto | ThemeOption::Dark => Theme::Dark,
            ThemeOption::Light => Theme::Light,
            ThemeOption::Basic => Theme::Basic,
            ThemeOption::None => Theme::None,
        };
        Look {
            ascii: self.ascii || term.starts_with("vt") || term == "dumb",
            theme,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives the look for `variables`, which are written as in a shell.
    fn look(theme: ThemeOption, variables: &str) -> Look {
        LookOptions {
            ascii: false,
            theme,
        }
        .look_in(|name| {
            let value = variables
                .split(' ')
                .find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
            value.unwrap_or_default().to_owned()
        })
    }

    fn unicode(theme: Theme) -> Look {
        Look {
            ascii: false,
            theme,
        }
    }

    #[test]
    fn the_environment_chooses_what_was_not_asked_for() {
        assert_eq!(
            look(ThemeOption::Auto, "TERM=xterm-256color NO_COLOR="),
            unicode(Theme::Dark)
        );
        assert_eq!(
            look(ThemeOption::Auto, "TERM=xterm-256color COLORFGBG=0;15"),
            unicode(Theme::Light)
        );
        assert_eq!(
            look(ThemeOption::Auto, "TERM=xterm-256color NO_COLOR=1"),
            unicode(Theme::None)
        );
        assert_eq!(
            look(ThemeOption::Light, "NO_COLOR=1"),
            unicode(Theme::Light)
        );
        assert_eq!(
            look(ThemeOption::Auto, "TERM=vt220"),
            Look {
                ascii: true,
                theme: Theme::Basic
            }
        );
    }
}
