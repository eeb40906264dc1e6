#![no_main]

use parsers::CHROME_JSON as TARGET;

libfuzzer_sys::fuzz_target!(init: TARGET.write_seeds(), |input| (TARGET.check)(input));
