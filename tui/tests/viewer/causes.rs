//! Jobs with one fault of the host's. Each must be found at its line, and with the gain that its
//! mended twin shows.

use serde_json::json;
use wire::Kind;
use wire::codes::{Direction, Memory, Overhead, Route, Scope};
use wire::record::Exit;
use wire::stack::{EntryKind, HostActivity, ThreadState};

use crate::planted::{
    Found, MODEL_LINE, assert_first, entry, item, job, line, model, running, spend, state, under,
};
use crate::runs::{MS, PID, Run, US};

const LOADER: &str = "/venv/site-packages/torch/utils/data/dataloader.py";
const OTHER_THREAD: u32 = PID + 1;

const PAGEABLE_UPLOAD: Route = Route {
    direction: Direction::HOST_TO_DEVICE,
    source: Memory::PAGEABLE,
    destination: Memory::DEVICE,
};
const PINNED_UPLOAD: Route = Route {
    source: Memory::PINNED,
    ..PAGEABLE_UPLOAD
};

fn collecting() -> HostActivity {
    HostActivity {
        is_collecting: true,
        ..running()
    }
}

/// Copies to the GPU in `ns`, and waits for that as a framework does.
fn upload(run: &mut Run, route: Route, bytes: i64, ns: u64) {
    run.call("cuMemcpyHtoDAsync_v2", 5 * US, 0);
    run.work(Kind::Copy, route.to_op(), bytes, ns);
    run.wait();
}

/// Trains with a read-back in each step, a checkpoint now and then, and six collections.
fn training(has_collections: bool) -> Run {
    job(150, |run, step| {
        model(run);
        item(run, 21);
        if has_collections && step % 25 == 17 {
            spend(run, &line(22), collecting(), 200 * MS);
        }
        if step % 50 == 40 {
            let saving = under(39, "/venv/site-packages/torch/serialization.py", "save");
            for _ in 0..40 {
                spend(run, &saving, running(), 3 * MS);
                run.read_back_blocking();
            }
        }
    })
}

#[test]
fn collections_are_blamed_for_their_pauses_and_the_wait_before_them_is_not() {
    let found = assert_first("garbage_collection", 22, training);
    found.assert_says(
        "garbage_collection",
        &["6 pauses of about 200 ms", "gc.freeze()"],
    );
    found.assert_says("blocked", &["writing a file", "3 pauses of about 120 ms"]);
    assert_eq!(found.get("blocked")["location"]["line"], 39);
    assert!(!found.kinds().contains(&"synchronisation"));

    let gains = found.0.iter().filter_map(|own| own["gain_ns"].as_u64());
    assert!(gains.rev().is_sorted());
}

#[test]
fn the_text_has_the_line_its_source_and_the_gain() {
    let trace = training(true).finish();
    let source = "\n".repeat(21) + "    if step % 25 == 17: gc.collect()\n";
    std::fs::write(trace.0.path().join("train.py"), source).unwrap();

    let with_source = trace.text("summary --source-root .");
    let place = "\n   At train.py:22 in step:  if step % 25 == 17: gc.collect()\n   Next: ";
    assert!(with_source.contains(place), "{with_source}");
    assert!(
        with_source.contains("Gain: up to 49% (1.20 s)."),
        "{with_source}"
    );
    assert!(trace.text("summary").contains("At train.py:22 in step\n"));

    let first = &Found::of(&trace).0[0];
    let location = json!({"file": "/app/train.py", "line": 22, "function": "step"});
    assert_eq!(first["location"], location);
    assert_eq!(first["stack"][0]["line"], 22);
}

#[test]
fn the_text_of_a_file_that_was_edited_after_the_recording_is_marked() {
    let trace = training(true).finish();
    let path = trace.0.path().join("train.py");
    std::fs::write(&path, "x = 1\n".repeat(30)).unwrap();
    let file = std::fs::File::options().write(true).open(path).unwrap();
    let later = std::time::SystemTime::now() + std::time::Duration::from_secs(3600);
    file.set_modified(later).unwrap();
    for command in ["summary", "show --screen code --size 100x40"] {
        let text = trace.text(&format!("{command} --source-root ."));
        assert!(text.contains("newer than the trace"), "{text}");
    }
}

#[test]
fn without_stacks_long_pauses_are_host_code_and_their_lengths_are_told() {
    let run = job(150, |run, step| {
        for name in ["embed", "attend", "project"] {
            run.kernel(name, 2 * MS);
        }
        run.read_back_blocking();
        if step % 25 == 17 {
            run.range("evaluate", |run| run.now += 670 * MS);
        }
    });
    let found = Found::of(&run.finish());
    assert_eq!(found.kinds()[0], "pauses");
    let words = [
        "Host code",
        "in the range \"evaluate\"",
        "6 pauses of about 670 ms",
        "right before \"embed\"",
    ];
    found.assert_says("pauses", &words);
    assert!(found.0[0]["location"].is_null());
    assert!(!found.kinds().contains(&"synchronisation"));
}

#[test]
fn a_wait_before_slow_host_code_names_both_lines() {
    let run = job(150, |run, _| {
        model(run);
        item(run, 21);
        spend(run, &line(22), running(), 5 * MS);
    });
    let found = Found::of(&run.finish());
    assert_eq!(found.get("synchronisation")["location"]["line"], 21);
    found.assert_says("synchronisation", &["its own code at train.py:22"]);
}

#[test]
fn a_few_long_pauses_are_told_however_small_their_share() {
    let run = job(3000, |run, step| {
        model(run);
        item(run, 21);
        if step % 1000 == 500 {
            spend(run, &line(22), collecting(), 60 * MS);
        }
    });
    let found = Found::of(&run.finish());
    assert_eq!(found.kinds()[0], "garbage_collection");
    found.assert_says(
        "garbage_collection",
        &["1.0% of", "3 pauses of about 60.0 ms"],
    );
}

#[test]
fn a_slow_loader_is_found_at_its_workers_line_whether_that_runs_or_waits() {
    let fetching = "/venv/site-packages/torch/utils/data/_utils/fetch.py";
    let worker_stack = [under(5, fetching, "_MapDatasetFetcher.fetch"), line(13)].concat();
    for doing in [
        ThreadState::RUNNING,
        ThreadState::SLEEP,
        ThreadState::SOCKET,
    ] {
        let in_worker = HostActivity {
            is_in_worker: true,
            ..state(doing)
        };
        let found = assert_first("data_loading", 13, |is_slow| {
            job(100, |run, _| {
                // The GPU's step hides a third of this.
                let ns = if is_slow { 18 * MS } else { MS };
                run.beside(200, &worker_stack, in_worker, ns);
                spend(
                    run,
                    &under(7, LOADER, "__next__"),
                    state(ThreadState::LOCK),
                    ns,
                );
                model(run);
            })
        });
        assert_eq!(found.kinds(), ["data_loading"]);
    }
}

#[test]
fn a_loader_without_workers_is_found_in_the_users_data_set() {
    let stack = [under(7, LOADER, "__next__"), line(13)].concat();
    let found = assert_first("data_loading", 13, |is_slow| {
        job(200, |run, _| {
            spend(run, &stack, running(), if is_slow { 3 * MS } else { 0 });
            model(run);
            item(run, 21);
        })
    });
    found.assert_says("data_loading", &["num_workers"]);
    assert_eq!(found.kinds(), ["data_loading"]);
}

#[test]
fn a_wait_for_the_gil_is_found_at_its_holders_line() {
    let holding = HostActivity {
        holds_gil: true,
        ..running()
    };
    assert_first("gil", 40, |is_held| {
        job(200, |run, step| {
            model(run);
            item(run, 21);
            if is_held && step % 10 == 5 {
                run.beside(OTHER_THREAD, &line(40), holding, 50 * MS);
                run.spend(state(ThreadState::GIL), 50 * MS);
            }
        })
    });
}

#[test]
fn a_thread_that_wakes_to_log_a_value_is_not_blamed_for_anothers_pause() {
    assert_first("blocked", 30, |blocks| {
        job(200, |run, step| {
            model(run);
            item(run, 21);
            if blocks && step % 10 == 5 {
                run.beside(OTHER_THREAD, &line(60), state(ThreadState::SLEEP), 60 * MS);
                spend(run, &line(30), state(ThreadState::FILE), 60 * MS);
                run.thread = OTHER_THREAD;
                item(run, 61);
                run.thread = PID;
            }
        })
    });
}

#[test]
fn each_way_to_block_has_its_own_advice() {
    for (blocked, words) in [
        (ThreadState::FILE, "write behind"),
        (ThreadState::SOCKET, "ask ahead"),
        (ThreadState::LOCK, "hold the lock only briefly"),
        (ThreadState::SLEEP, "Sleep less"),
    ] {
        let found = assert_first("blocked", 30, |blocks| {
            job(200, |run, step| {
                let ns = (3 + step * step % 7) * MS;
                spend(run, &line(30), state(blocked), if blocks { ns } else { 0 });
                model(run);
                item(run, 21);
            })
        });
        found.assert_says("blocked", &[words]);
    }
}

#[test]
fn a_function_that_only_writes_a_file_is_mended_as_a_whole() {
    let in_log = |inner| [line(30), vec![entry("/app/train.py", inner, "log")]].concat();
    let found = assert_first("blocked", 4, |logs| {
        job(200, |run, step| {
            model(run);
            item(run, 21);
            if logs && step % 10 == 5 {
                spend(run, &in_log(2), running(), 15 * MS);
                spend(run, &in_log(3), state(ThreadState::FILE), 15 * MS);
                spend(run, &in_log(4), state(ThreadState::FILE), 30 * MS);
            }
        })
    });
    assert_eq!(
        found
            .kinds()
            .iter()
            .filter(|&&kind| kind == "blocked")
            .count(),
        1
    );
}

#[test]
fn a_recompilation_is_found_and_compiled_code_is_not_taken_for_it() {
    let dynamo = "/venv/site-packages/torch/_dynamo/convert_frame.py";
    let wrapper = "/venv/site-packages/torch/_dynamo/eval_frame.py";
    let compiled = under(11, wrapper, "Context.__call__.<locals>.compile_wrapper");
    let found = assert_first("compilation", 11, |is_ragged| {
        job(600, |run, step| {
            spend(run, &compiled, running(), MS);
            if is_ragged && step == 300 {
                run.wait();
                spend(run, &under(11, dynamo, "_compile"), running(), 4600 * MS);
                // Autotuning launches kernels, and waits for each.
                for _ in 0..20 {
                    run.kernel("candidate", MS);
                    run.wait();
                }
            }
            model(run);
            if step % 10 == 0 {
                run.wait();
            }
        })
    });
    found.assert_says("compilation", &["1 pause of 4.60 s", "dynamic=True"]);
    assert!(!found.kinds().contains(&"synchronisation"));
}

#[test]
fn host_code_that_ends_in_loading_a_module_is_compilation_even_without_stacks() {
    let run = job(100, |run, step| {
        run.kernel("embed", 20 * US);
        run.now += (25 + step * step % 11) * MS;
        run.call("cuLibraryLoadData", MS, 0);
        run.kernel("cudnn_generated_fort_native_sdpa", 50 * US);
        run.kernel("project", 20 * US);
    });
    let found = Found::of(&run.finish());
    assert_eq!(found.kinds(), ["compilation"]);
    found.assert_says("compilation", &["right before \"cudnn_generated", "shapes"]);
}

#[test]
fn allocation_is_named_as_the_program_made_it() {
    let native = |file, line, function| wire::stack::Entry {
        kind: EntryKind::NATIVE,
        ..entry(file, line, function)
    };
    let own = native("/app/main.cu", 30, "main");
    let through_runtime = vec![own, native("/app/main", 0, "cudaMalloc")];
    for (stack, name) in [
        (through_runtime, "in cudaMalloc."),
        (vec![own], "in cuMemAlloc_v2."),
    ] {
        let found = assert_first("allocation", 30, |allocates| {
            job(100, |run, _| {
                run.at(&stack);
                if allocates {
                    run.call("cuMemAlloc_v2", 2 * MS, 0);
                }
                model(run);
                run.wait();
                if allocates {
                    run.call("cuMemFree_v2", MS, 0);
                }
            })
        });
        found.assert_says("allocation", &[name, "(2 a step)"]);
    }
}

#[test]
fn one_long_free_in_a_crash_is_not_allocation_in_the_loop() {
    let mut run = job(100, |run, _| {
        model(run);
        run.call("cuMemAlloc_v2", 200 * US, 0);
        run.wait();
    });
    run.call("cuMemAlloc_v2", MS, 2);
    run.call("cuMemFree_v2", 300 * MS, 0);
    model(&mut run);
    run.record(Exit {
        time_ns: run.gpu_free,
        status: 1,
        signal: 0,
    });
    let found = Found::of(&run.finish());
    assert_eq!(found.kinds()[..2], ["out_of_memory", "failure"]);
    assert_eq!(found.0[0]["location"]["line"], MODEL_LINE);
    found.assert_says("failure", &["was cudaMalloc at"]);
    assert!(!found.kinds().contains(&"allocation"));
}

/// Prepares each batch for `host_ns`, and reads a result back if it `waits`.
fn preparing(host_ns: u64, waits: bool) -> Run {
    job(200, |run, step| {
        spend(
            run,
            &line(5),
            running(),
            host_ns + step * step % 5 * 20 * US,
        );
        model(run);
        if waits {
            item(run, 21);
        }
    })
}

#[test]
fn a_wait_is_blamed_for_the_overlap_that_it_prevents() {
    let found = assert_first("synchronisation", 21, |waits| preparing(3 * MS, waits));
    assert_eq!(found.kinds(), ["synchronisation"]);
    found.assert_says(
        "synchronisation",
        &["in cudaStreamSynchronize.", "(1 a step)"],
    );

    // Here the host's own time is the larger cost, and the wait keeps only 6 of its 30 ms.
    let host_ns = |is_slow| if is_slow { 30 * MS } else { 0 };
    let found = assert_first("pauses", 5, |is_slow| preparing(host_ns(is_slow), true));
    let gain_ms = found.get("synchronisation")["gain_ns"].as_u64().unwrap() / MS;
    assert!((1150..=1210).contains(&gain_ms), "{gain_ms}");
}

#[test]
fn a_blocking_copy_is_a_wait_too() {
    assert_first("synchronisation", 21, |waits| {
        job(200, |run, _| {
            spend(run, &line(5), running(), 3 * MS);
            model(run);
            run.at(&line(21));
            if waits {
                run.read_back_blocking();
            }
        })
    });
}

#[test]
fn a_wait_after_each_small_kernel_is_the_fault_and_not_their_launches() {
    assert_first("synchronisation", 18, |waits| {
        job(50, |run, _| {
            for _ in 0..200 {
                spend(run, &line(17), running(), 5 * US);
                run.kernel("relax", 18 * US);
                if waits {
                    run.at(&line(18));
                    run.wait();
                }
            }
            run.kernel("residual", 10 * US);
            item(run, 21);
        })
    });
}

#[test]
fn a_loop_that_reads_each_value_back_keeps_its_kernels_when_mended() {
    assert_first("synchronisation", 18, |reads_each| {
        job(50, |run, _| {
            model(run);
            run.wait();
            for _ in 0..200 {
                spend(run, &line(17), running(), 5 * US);
                run.kernel("compare", 2 * US);
                if reads_each {
                    spend(run, &line(18), running(), 10 * US);
                    item(run, 18);
                }
            }
        })
    });
}

#[test]
fn host_code_gains_only_what_the_gpu_does_not_hide() {
    let host_ns = |is_slow| if is_slow { 9 * MS } else { 0 };
    assert_first("pauses", 5, |is_slow| preparing(host_ns(is_slow), false));
}

#[test]
fn a_launch_for_each_row_is_found_at_its_line() {
    let found = assert_first("cpu_bound", 17, |is_by_row| {
        job(60, |run, _| {
            for _ in 0..if is_by_row { 450 } else { 1 } {
                spend(run, &line(17), running(), 4 * US);
                run.kernel("scale", 2 * US);
            }
            model(run);
            item(run, 21);
        })
    });
    assert_eq!(found.kinds(), ["cpu_bound"]);
    found.assert_says("cpu_bound", &["\"scale\"", "450 in a row"]);
}

#[test]
fn many_different_small_kernels_gain_what_a_graph_would() {
    let found = assert_first("cpu_bound", MODEL_LINE, |is_eager| {
        job(60, |run, _| {
            run.at(&line(MODEL_LINE));
            for layer in 0..100 {
                run.spend(running(), if is_eager { 40 * US } else { 0 });
                run.kernel(&format!("layer{layer}"), 15 * US);
            }
            run.wait();
        })
    });
    found.assert_says("cpu_bound", &["CUDA graph"]);
}

#[test]
fn the_tiny_copies_of_one_odd_request_are_placed_and_get_no_advice_to_pin() {
    let found = assert_first("copy_bound", 10, |bans_tokens| {
        job(160, |run, token| {
            model(run);
            item(run, 21);
            if bans_tokens && (96..112).contains(&token) {
                for _ in 0..400 {
                    spend(run, &line(10), running(), 10 * US);
                    upload(run, PAGEABLE_UPLOAD, 4, US);
                }
            }
        })
    });
    let words = ["6,400 copies of 4 B", "400 in a row", "all of it from 0.58"];
    found.assert_says("copy_bound", &words);
    for kind in ["pageable_copies", "synchronisation"] {
        assert!(!found.kinds().contains(&kind), "{kind}");
    }
}

#[test]
fn a_pageable_upload_gains_what_pinned_memory_would() {
    let found = assert_first("pageable_copies", 8, |is_pageable| {
        job(100, |run, _| {
            run.at(&line(8));
            if is_pageable {
                upload(run, PAGEABLE_UPLOAD, 50_000_000, 6 * MS);
            } else {
                upload(run, PINNED_UPLOAD, 50_000_000, MS);
            }
            model(run);
            run.wait();
        })
    });
    assert_eq!(found.kinds(), ["pageable_copies"]);
}

#[test]
fn a_run_of_copies_names_them_and_not_its_largest_kernel() {
    // The host makes no call that waits, as when it polls an event.
    let found = assert_first("copy_bound", 8, |copies| {
        job(50, |run, _| {
            run.at(&line(8));
            run.call("cuMemcpyHtoDAsync_v2", 5 * US, 0);
            let ns = if copies { 4 * MS } else { US };
            run.work(Kind::Copy, PINNED_UPLOAD.to_op(), 100_000_000, ns);
            run.kernel("gemm", 90 * US);
            run.kernel("softmax", 38 * US);
            run.now = run.gpu_free + 40 * US;
        })
    });
    assert_eq!(found.kinds(), ["copy_bound"]);
    found.assert_says("copy_bound", &["4.00 ms each", "25.0 GB/s"]);
}

fn dominated_by(kernel: &str, host_ns: u64) -> Found {
    let run = job(50, |run, _| {
        spend(run, &line(5), running(), host_ns);
        run.at(&line(12));
        run.kernel(kernel, 20 * MS);
        model(run);
        run.wait();
    });
    Found::of(&run.finish())
}

#[test]
fn only_the_users_own_kernel_is_to_be_tuned_and_only_if_the_gpu_does_not_wait() {
    let own = dominated_by("relax", 0);
    assert_eq!(own.kinds(), ["dominant_kernel"]);
    assert_eq!(own.0[0]["location"]["line"], 12);
    assert_eq!(dominated_by("relax", 4 * MS).kinds(), ["synchronisation"]);
    for kernel in [
        "ampere_sgemm_128x64_tn",
        "sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize128x128x32",
        "nvjet_tst_256x128_64x4_1x2_h_bz_coopA_TNT",
        "_ZN5cudnn21bn_fw_tr_1C11_kernel_Ev",
    ] {
        assert_eq!(dominated_by(kernel, 0).kinds(), [""; 0], "{kernel}");
    }
}

#[test]
fn another_process_counts_only_while_it_overlaps_ours() {
    for (ends_at, kinds) in [(900 * MS, &[][..]), (1200 * MS, &["untraced_process"])] {
        let mut run = Run::new();
        run.now = 1000 * MS;
        run.kernel("only", 300 * MS);
        run.wait();
        let load = |time| if time < ends_at { 80 } else { 0 };
        run.sensor("gpu0.process.load", "%", Scope::PER_PID, &[PID, 4000], load);
        assert_eq!(Found::of(&run.finish()).kinds(), kinds);
    }
}

#[test]
fn the_profilers_stalls_are_no_finding_about_the_program() {
    let run = job(100, |run, step| {
        if step % 30 == 20 {
            run.stall(400 * MS);
        }
        run.on_thread(Kind::Overhead, Overhead::FLUSH.0, 2 * MS);
        model(run);
        item(run, 21);
    });
    assert_eq!(Found::of(&run.finish()).kinds(), ["profiler"]);
}

#[test]
fn healthy_jobs_get_no_finding() {
    let waits_with_nothing_to_do = preparing(0, true);
    let hides_its_host_code = preparing(4 * MS, false);
    let mut jobs = vec![waits_with_nothing_to_do, hides_its_host_code];
    for (pacer, waiting) in [
        ("sleep_until", ThreadState::SLEEP),
        ("sleep", ThreadState::SLEEP),
        ("read", ThreadState::SOCKET),
    ] {
        jobs.push(job(100, |run, image| {
            let due = image * 33_333 * US + image * image % 7 * 10 * US;
            let stack = under(3, "/usr/lib/python3.12/camera.py", pacer);
            spend(run, &stack, state(waiting), due - run.now);
            spend(run, &line(5), running(), 3 * MS);
            model(run);
            item(run, 21);
        }));
    }
    // This one sleeps for the rest of its period, and so drifts.
    jobs.push(job(100, |run, image| {
        let began = run.now;
        model(run);
        run.kernel("track", (1 + image * image % 3) * MS);
        item(run, 21);
        let rest_ns = began + 25 * MS - run.now + (100 + image % 3) * US;
        spend(run, &line(3), state(ThreadState::SLEEP), rest_ns);
    }));
    for (number, run) in jobs.into_iter().enumerate() {
        let found = Found::of(&run.finish());
        assert!(found.0.is_empty(), "job {number}: {:#?}", found.0);
    }
}

#[test]
fn the_start_up_of_a_healthy_job_is_only_a_note() {
    let trace = job(100, |run, step| {
        run.now += if step == 0 { 5000 * MS } else { 0 };
        model(run);
    })
    .finish();
    assert_eq!(Found::of(&trace).kinds(), [""; 0]);
    assert!(
        trace
            .text("summary")
            .contains("note: Start-up takes 5.00 s")
    );
}

#[test]
fn gains_are_withheld_where_the_replay_cannot_explain_the_run() {
    for (unexplained_ns, has_gain) in [(300 * US, true), (2 * MS, false)] {
        let trace = job(100, |run, step| {
            run.gpu_free = run.now + unexplained_ns;
            model(run);
            item(run, 21);
            if step % 25 == 17 {
                spend(run, &line(22), collecting(), 200 * MS);
            }
        })
        .finish();
        let found = Found::of(&trace);
        assert_eq!(found.kinds()[0], "garbage_collection");
        assert_eq!(found.0[0]["gain_ns"].is_u64(), has_gain);
        let notes = trace.json("summary")["notes"].to_string();
        assert_eq!(notes.contains("gains are withheld"), !has_gain, "{notes}");
    }
}

#[test]
fn a_run_that_is_too_large_to_replay_whole_keeps_its_rare_pauses_and_its_gains() {
    let steps = 3200;
    let mut run = Run::new();
    for step in 0..steps {
        run.at(&line(5));
        run.spend(running(), (1 + step * step % 3) * MS);
        for layer in 0..100 {
            run.kernel(["embed", "attend", "project"][layer % 3], 50 * US);
        }
        run.wait();
        if step == 1234 {
            spend(&mut run, &line(22), collecting(), 700 * MS);
        }
    }
    let hidden_ms: u64 = (0..steps).map(|step| 1 + step * step % 3).sum();
    let found = Found::of(&run.finish());
    let gain_ms = |kind| found.get(kind)["gain_ns"].as_u64().unwrap() / MS;
    assert!(gain_ms("garbage_collection").abs_diff(700) <= 10);
    assert!(gain_ms("synchronisation").abs_diff(hidden_ms) <= hidden_ms / 20);
    found.assert_says("synchronisation", &["about 3,"]);
}

#[test]
fn gains_are_withheld_if_another_process_has_a_fair_part_of_the_work() {
    for (other_steps, has_gain) in [(2, true), (200, false)] {
        let mut run = job(100, |run, step| {
            model(run);
            item(run, 21);
            if step % 25 == 17 {
                spend(run, &line(22), collecting(), 200 * MS);
            }
        });
        run.next_process(1);
        for _ in 0..other_steps {
            model(&mut run);
            item(&mut run, 21);
        }
        let trace = run.finish();
        let found = Found::of(&trace);
        assert_eq!(found.kinds()[0], "garbage_collection");
        assert_eq!(found.0[0]["gain_ns"].is_u64(), has_gain);
        let notes = trace.json("summary")["notes"].to_string();
        assert_eq!(notes.contains("several processes"), !has_gain, "{notes}");
    }
}
