//! Works out the time between two stamps, which may lack their zone, year or date, or not say which number is the month.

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
pub enum Order {
    MonthFirst,
    DayFirst,
}

impl Order {
    fn other(self) -> Order {
        if self == Order::MonthFirst { Order::DayFirst } else { Order::MonthFirst }
    }
}

/// What has been learned of a log's dates, and what had to be assumed.
#[derive(Default)]
pub struct Calendar {
    order: Option<Order>,
    pub doubt: Option<Doubt>,
    pub summer_time_began: bool,
    pub summer_time_ended: bool,
}

/// A pause in the log whose length depends on the order of day and month.
#[derive(Clone, Copy)]
pub struct Doubt {
    pub order: Order,
    pub pause_ns: u64,
    pub other_pause_ns: u64,
}

impl Calendar {
    /// The stamp as ns since 1970, if it has a whole date. Without a zone it is taken as UTC.
    pub fn wall_ns(&self, stamp: Stamp) -> Option<u64> {
        let order = self.order_for(stamp);
        let date = date_of(stamp, order).or(date_of(stamp, order.other()))?;
        (midnight(date) + i128::from(stamp.ns) - offset_ns(stamp)).try_into().ok()
    }

    fn order_for(&self, stamp: Stamp) -> Order {
        let is_dotted = matches!(stamp.day, Day::Numeric { separator: '.', .. });
        self.order.unwrap_or(if is_dotted { Order::DayFirst } else { Order::MonthFirst })
    }

    /// The ns from `before` to `after`, if they can be compared. `interval` is the usual time between lines, once known.
    pub fn step(&mut self, before: Stamp, after: Stamp, interval: Option<u64>) -> Option<i128> {
        // The longest step that is no pause.
        let max_step = interval.map_or(MINUTE, |interval| 2 * i128::from(interval) + i128::from(SECOND));
        self.learn_order(before, after, max_step.max(MINUTE));
        let order = self.order_for(after);
        let step = plain_step(before, after, order)?;
        if before.offset.is_some() && after.offset.is_some() || before.day == Day::Elapsed {
            return Some(step);
        }
        Some(self.without_summer_time(before, step, max_step.min(HOUR / 2)))
    }

    /// A number over 12 shows which is the day. So does a midnight that the log runs through.
    fn learn_order(&mut self, before: Stamp, after: Stamp, max_step: i128) {
        for stamp in [before, after] {
            match stamp.day {
                Day::Numeric { month_first: None, .. } => self.order = Some(Order::DayFirst),
                Day::Numeric { day_first: None, .. } => self.order = Some(Order::MonthFirst),
                _ => {}
            }
        }
        let Day::Numeric { separator, .. } = after.day else { return };
        if self.order.is_some() || before.day == after.day {
            return;
        }
        let usual = self.order_for(after);
        let forward = |order| plain_step(before, after, order).filter(|&step| step > 0);
        let (Some(usual_step), Some(other_step)) = (forward(usual), forward(usual.other())) else {
            if forward(usual.other()).is_some_and(|step| step <= max_step || separator == '/') {
                self.order = Some(usual.other());
            }
            return;
        };
        // With slashes both orders are common, so the shorter pause is the likelier.
        let takes_other = other_step < usual_step && (other_step <= max_step || separator == '/');
        let order = if takes_other { usual.other() } else { usual };
        let (pause, other_pause) = if takes_other { (other_step, usual_step) } else { (usual_step, other_step) };
        if pause <= max_step {
            self.order = Some(order);
        } else if other_pause != pause && (separator == '/' || other_pause < pause) {
            self.order = Some(order);
            self.doubt = Some(Doubt { order, pause_ns: pause as u64, other_pause_ns: other_pause as u64 });
        }
    }

    /// Takes an hour out or puts it back, if that leaves an ordinary step across a full hour of the night.
    fn without_summer_time(&mut self, before: Stamp, step: i128, max_step: i128) -> i128 {
        let hour = i128::from(before.ns) / HOUR;
        let until_next_hour = (hour + 1) * HOUR - i128::from(before.ns);
        let crosses_the_hour = |step: i128| (until_next_hour..=max_step).contains(&step);
        let month = match before.day {
            Day::WithoutYear { month, .. } => Some(month),
            _ => date_of(before, self.order_for(before)).map(Date::month),
        };
        let may_begin = month.is_none_or(|month| SUMMER_TIME_BEGINS.contains(&month));
        if may_begin && CHANGE_HOURS.contains(&((hour + 1) % 24)) && crosses_the_hour(step - HOUR) {
            self.summer_time_began = true;
            step - HOUR
        } else if CHANGE_HOURS.contains(&hour) && crosses_the_hour(step + HOUR) {
            self.summer_time_ended = true;
            step + HOUR
        } else {
            step
        }
    }
}

/// The difference of two stamps as they are written.
fn plain_step(before: Stamp, after: Stamp, order: Order) -> Option<i128> {
    let mut step = i128::from(after.ns) - i128::from(before.ns);
    if before.offset.is_some() && after.offset.is_some() {
        step -= offset_ns(after) - offset_ns(before);
    }
    match (before.day, after.day) {
        (Day::Elapsed, Day::Elapsed) => Some(step),
        (Day::Elapsed, _) | (_, Day::Elapsed) => None,
        // A time that falls by over half a day has passed midnight.
        (Day::Unknown, _) | (_, Day::Unknown) => Some(if step < -DAY / 2 { step + DAY } else { step }),
        (Day::WithoutYear { month, day }, Day::WithoutYear { month: next_month, day: next_day }) => {
            let has_leap_day = [(month, day), (next_month, next_day)].contains(&(2, 29));
            let year = if has_leap_day { LEAP_YEAR } else { COMMON_YEAR };
            let next_year = year + i16::from(month == 12 && next_month == 1);
            let first = Date::new(year, month, day).ok()?;
            let second = Date::new(next_year, next_month, next_day).ok()?;
            Some(midnight(second) - midnight(first) + step)
        }
        _ => Some(midnight(date_of(after, order)?) - midnight(date_of(before, order)?) + step),
    }
}

fn date_of(stamp: Stamp, order: Order) -> Option<Date> {
    match (stamp.day, order) {
        (Day::Known(date), _) => Some(date),
        (Day::Numeric { month_first, .. }, Order::MonthFirst) => month_first,
        (Day::Numeric { day_first, .. }, Order::DayFirst) => day_first,
        _ => None,
    }
}

/// The start of the day, as ns since 1970.
fn midnight(date: Date) -> i128 {
    date.duration_since(Date::constant(1970, 1, 1)).as_nanos()
}

fn offset_ns(stamp: Stamp) -> i128 {
    stamp.offset.map_or(0, |offset| i128::from(offset.seconds()) * i128::from(SECOND))
}
