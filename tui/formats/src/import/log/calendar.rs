//! Works out the time between two stamps, which may lack their zone, year or date, or not say which
//! number is the month.

use jiff::civil::Date;

use super::stamp::{Day, SECOND, Stamp};

const MINUTE: i128 = 60 * SECOND as i128;
const HOUR: i128 = 60 * MINUTE;
const DAY: i128 = 24 * HOUR;

/// The hours of the night at which clocks are changed, as they show them in winter.
const CHANGE_HOURS: [i128; 6] = [22, 23, 0, 1, 2, 3];

/// The months in which summer time begins, north and south of the equator.
const SUMMER_TIME_BEGINS: [i8; 4] = [3, 4, 9, 10];

/// Years to assume where a log names none.
const COMMON_YEAR: i16 = 2021;
const LEAP_YEAR: i16 = 2024;

/// Which comes first in a date such as 04/03/2026.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DateOrder {
    MonthFirst,
    DayFirst,
}

impl DateOrder {
    fn other(self) -> DateOrder {
        if self == DateOrder::MonthFirst {
            DateOrder::DayFirst
        } else {
            DateOrder::MonthFirst
        }
    }
}

/// What has been learned of a log's dates, and what had to be assumed.
#[derive(Default)]
pub struct Calendar {
    /// The order of day and month, once the log has shown it.
    order: Option<DateOrder>,
    pub uncertain_pause: Option<UncertainPause>,
    pub summer_time_began: bool,
    pub summer_time_ended: bool,
}

/// A pause in the log whose length depends on the order of day and month.
#[derive(Clone, Copy)]
pub struct UncertainPause {
    /// The order that was chosen.
    pub order: DateOrder,
    pub pause_ns: u64,
    /// The length that the pause would have in the other order.
    pub other_pause_ns: u64,
}

impl Calendar {
    /// The stamp as ns since 1970, if it has a whole date. Without a zone it is taken as UTC.
    pub fn wall_ns(&self, stamp: Stamp) -> Option<u64> {
        let order = self.order_for(stamp);
        let date = date_of(stamp, order).or(date_of(stamp, order.other()))?;
        (midnight(date) + i128::from(stamp.ns) - offset_ns(stamp))
            .try_into()
            .ok()
    }

    /// The order that the log has shown, or else the one that is usual with the stamp's separator.
    fn order_for(&self, stamp: Stamp) -> DateOrder {
        let is_dotted = matches!(stamp.day, Day::Numeric { separator: '.', .. });
        let usual = if is_dotted {
            DateOrder::DayFirst
        } else {
            DateOrder::MonthFirst
        };
        self.order.unwrap_or(usual)
    }

    /// The time from `before` to `after`, if they can be compared. `interval_ns` is the usual time
    /// between lines, once that is known.
    pub fn elapsed_ns(
        &mut self,
        before: Stamp,
        after: Stamp,
        interval_ns: Option<u64>,
    ) -> Option<i128> {
        // A longer time between two lines is a pause.
        let max_ordinary = interval_ns.map_or(MINUTE, |interval| {
            2 * i128::from(interval) + i128::from(SECOND)
        });
        self.learn_order_from_numbers(before.day);
        self.learn_order_from_numbers(after.day);
        self.learn_order_from_midnight(before, after, max_ordinary.max(MINUTE));

        let elapsed = difference(before, after, self.order_for(after))?;
        let have_zones = before.offset.is_some() && after.offset.is_some();
        if have_zones || before.day == Day::Elapsed {
            return Some(elapsed);
        }
        Some(self.without_summer_time(before, elapsed, max_ordinary.min(HOUR / 2)))
    }

    /// Learns the order from a date that has a number over 12, which must be the day.
    fn learn_order_from_numbers(&mut self, day: Day) {
        match day {
            Day::Numeric {
                month_first: None, ..
            } => self.order = Some(DateOrder::DayFirst),
            Day::Numeric {
                day_first: None, ..
            } => self.order = Some(DateOrder::MonthFirst),
            _ => {}
        }
    }

    /// Learns the order from a change of date, which one order makes far longer than the other.
    fn learn_order_from_midnight(&mut self, before: Stamp, after: Stamp, max_ordinary: i128) {
        let Day::Numeric { separator, .. } = after.day else {
            return;
        };
        if self.order.is_some() || before.day == after.day {
            return;
        }
        // With slashes both orders are common, so the shorter pause is the likelier.
        let are_both_common = separator == '/';
        let usual_order = self.order_for(after);
        let Some(unusual) = Interpretation::forward(before, after, usual_order.other()) else {
            return;
        };
        let is_unusual_likely = unusual.elapsed <= max_ordinary || are_both_common;
        let Some(usual) = Interpretation::forward(before, after, usual_order) else {
            if is_unusual_likely {
                self.order = Some(unusual.order);
            }
            return;
        };

        let takes_unusual = is_unusual_likely && unusual.elapsed < usual.elapsed;
        let chosen = if takes_unusual { unusual } else { usual };
        let rejected = if takes_unusual { usual } else { unusual };
        if chosen.elapsed <= max_ordinary {
            self.order = Some(chosen.order);
        } else if rejected.elapsed != chosen.elapsed
            && (are_both_common || rejected.elapsed < chosen.elapsed)
        {
            self.order = Some(chosen.order);
            self.uncertain_pause = Some(UncertainPause {
                order: chosen.order,
                pause_ns: chosen.elapsed as u64,
                other_pause_ns: rejected.elapsed as u64,
            });
        }
    }

    /// Takes an hour out of `elapsed` or puts one back, if that leaves an ordinary interval across
    /// a full hour of the night.
    fn without_summer_time(&mut self, before: Stamp, elapsed: i128, max_ordinary: i128) -> i128 {
        let hour = i128::from(before.ns) / HOUR;
        let until_next_hour = (hour + 1) * HOUR - i128::from(before.ns);
        let across_the_hour = until_next_hour..=max_ordinary;
        let month = match before.day {
            Day::WithoutYear { month, .. } => Some(month),
            _ => date_of(before, self.order_for(before)).map(Date::month),
        };
        let may_begin = month.is_none_or(|month| SUMMER_TIME_BEGINS.contains(&month));

        if may_begin
            && CHANGE_HOURS.contains(&((hour + 1) % 24))
            && across_the_hour.contains(&(elapsed - HOUR))
        {
            self.summer_time_began = true;
            elapsed - HOUR
        } else if CHANGE_HOURS.contains(&hour) && across_the_hour.contains(&(elapsed + HOUR)) {
            self.summer_time_ended = true;
            elapsed + HOUR
        } else {
            elapsed
        }
    }
}

/// The time between two stamps if their dates are read in one order.
#[derive(Clone, Copy)]
struct Interpretation {
    order: DateOrder,
    elapsed: i128,
}

impl Interpretation {
    /// Returns `None` unless `after` is later than `before` in this order.
    fn forward(before: Stamp, after: Stamp, order: DateOrder) -> Option<Self> {
        let elapsed = difference(before, after, order)?;
        if elapsed > 0 {
            Some(Interpretation { order, elapsed })
        } else {
            None
        }
    }
}

/// The ns between two stamps as they are written, with no regard for summer time.
fn difference(before: Stamp, after: Stamp, order: DateOrder) -> Option<i128> {
    let mut of_times = i128::from(after.ns) - i128::from(before.ns);
    if before.offset.is_some() && after.offset.is_some() {
        of_times -= offset_ns(after) - offset_ns(before);
    }
    let of_dates = match (before.day, after.day) {
        (Day::Elapsed, Day::Elapsed) => 0,
        (Day::Elapsed, _) | (_, Day::Elapsed) => return None,
        // A time that falls by over half a day has passed midnight.
        (Day::Unknown, _) | (_, Day::Unknown) if of_times < -DAY / 2 => DAY,
        (Day::Unknown, _) | (_, Day::Unknown) => 0,
        (
            Day::WithoutYear { month, day },
            Day::WithoutYear {
                month: next_month,
                day: next_day,
            },
        ) => {
            let has_leap_day = (month == 2 && day == 29) || (next_month == 2 && next_day == 29);
            let year = if has_leap_day { LEAP_YEAR } else { COMMON_YEAR };
            let next_year = year + i16::from(month == 12 && next_month == 1);
            let first = Date::new(year, month, day).ok()?;
            let second = Date::new(next_year, next_month, next_day).ok()?;
            midnight(second) - midnight(first)
        }
        _ => midnight(date_of(after, order)?) - midnight(date_of(before, order)?),
    };
    Some(of_dates + of_times)
}

/// The stamp's whole date, if it has one in this order.
fn date_of(stamp: Stamp, order: DateOrder) -> Option<Date> {
    match (stamp.day, order) {
        (Day::Known(date), _) => Some(date),
        (Day::Numeric { month_first, .. }, DateOrder::MonthFirst) => month_first,
        (Day::Numeric { day_first, .. }, DateOrder::DayFirst) => day_first,
        _ => None,
    }
}

/// The start of the day, as ns since 1970.
fn midnight(date: Date) -> i128 {
    date.duration_since(Date::constant(1970, 1, 1)).as_nanos()
}

fn offset_ns(stamp: Stamp) -> i128 {
    stamp.offset.map_or(0, |offset| {
        i128::from(offset.seconds()) * i128::from(SECOND)
    })
}
