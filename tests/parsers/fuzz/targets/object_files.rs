#![no_main]

use parsers::OBJECT_FILES as TARGET;

libfuzzer_sys::fuzz_target!(init: TARGET.write_seeds(), |input| (TARGET.check)(input));
