//! What each kind of build gives.

use harness::Machine;
use recordings::Decoded;
use wire::Kind;

use crate::{UNNAMED, WITH_NAMES, compile, has_tools, innermost, run, stacks_of, with_lines};

fn record(machine: &Machine, steps: &str) -> Decoded {
    run(
        machine,
        &format!("rm -f trace.bin; sampler -- ./program {steps}"),
    );
    machine.trace()
}

#[test]
fn debug_information_gives_lines_and_inlined_functions_on_every_thread() {
    if !has_tools() {
        return;
    }
    let machine = Machine::default();
    for flags in ["-g", "-gdwarf-4 -gz -no-pie", "-g -O0"] {
        compile(&machine, flags);
        let trace = record(&machine, "work thread");
        assert_eq!(innermost(&trace, "on_main", 4), with_lines(), "{flags}");
        assert_eq!(
            innermost(&trace, "on_thread", 3),
            with_lines()[1..],
            "{flags}"
        );

        let stack = stacks_of(&trace, "on_main")[0];
        assert_eq!(stack[0].function, "_start");
        assert_eq!(machine.path("program.cpp"), *stack.last().unwrap().file);
    }
}

#[test]
fn symbols_give_names_and_a_stripped_program_only_its_path() {
    if !has_tools() {
        return;
    }
    let machine = Machine::default();
    compile(&machine, "");
    assert_eq!(
        innermost(&record(&machine, "work"), "on_main", 3),
        WITH_NAMES
    );
    run(&machine, "objcopy --strip-all program");
    assert_eq!(innermost(&record(&machine, "work"), "on_main", 3), UNNAMED);
    compile(&machine, "-s -rdynamic");
    assert_eq!(
        innermost(&record(&machine, "work"), "on_main", 3)[..2],
        WITH_NAMES[..2]
    );
}

#[test]
fn a_rust_program_has_names_and_lines() {
    let machine = Machine::default();
    machine.record("sites=1");
    let trace = machine.trace();
    let kernel = &trace.of_kind(Kind::Kernel)[0].name;
    let function = format!("stand_in_program::sites::{kernel}");
    let stack = stacks_of(&trace, kernel)[0];
    let entry = stack.iter().find(|entry| entry.function == function);
    let entry = entry.unwrap_or_else(|| panic!("{stack:#?}"));

    let source = std::fs::read_to_string(&entry.file).unwrap();
    let before: Vec<_> = source.lines().take(entry.line as usize).collect();
    let heading = before.iter().rfind(|line| line.contains("fn ")).unwrap();
    assert!(heading.contains(&format!("fn {kernel}(")), "{entry:?}");
}

#[test]
fn a_library_that_is_loaded_in_the_place_of_another_has_its_own_names() {
    if !has_tools() {
        return;
    }
    let machine = Machine::default();
    let plugins = ["plugin_a", "plugin_b"];
    compile(&machine, "");
    for plugin in plugins {
        compile(
            &machine,
            &format!("-shared -fPIC -DPLUGIN={plugin} -o {plugin}.so"),
        );
    }
    let sampler = machine.start_sampler("-- ./program plugin_a plugin_b");
    for plugin in plugins {
        machine.wait_for_trace("trace.bin", |trace| {
            stacks_of(trace, plugin)
                .iter()
                .any(|stack| !stack.is_empty())
        });
        machine.touch(&format!("{plugin}.done"));
    }
    sampler.succeed();

    let trace = machine.trace();
    for plugin in plugins {
        for entry in stacks_of(&trace, plugin)
            .iter()
            .filter_map(|stack| stack.last())
        {
            assert_eq!(entry.function, plugin);
            assert_eq!(machine.path(format!("{plugin}.so")), *entry.file);
        }
    }
}
