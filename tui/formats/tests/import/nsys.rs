//! The SQLite exports of Nsight Systems.

use std::collections::BTreeMap;

use wire::codes::{Direction, Memory, Overhead, Route};
use wire::{Event, Kind};

use crate::imported::{data, import, records, refusal};

fn resnet() -> Vec<u8> {
    let packed = std::fs::read(data("resnet.nsys.sqlite.xz")).unwrap();
    let mut bytes = Vec::new();
    lzma_rs::xz_decompress(&mut packed.as_slice(), &mut bytes).unwrap();
    bytes
}

/// The file of a database that these statements make.
fn database(sql: &str) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    rusqlite::Connection::open(file.path())
        .unwrap()
        .execute_batch(&format!("BEGIN; {sql}; COMMIT"))
        .unwrap();
    std::fs::read(file.path()).unwrap()
}

#[test]
fn a_real_export_gives_the_figures_of_nsys_own_summary() {
    let imported = import(resnet());
    let mut durations: BTreeMap<&str, Vec<u64>> = BTreeMap::new();
    for kernel in imported.of(Kind::Kernel) {
        durations
            .entry(&kernel.name)
            .or_default()
            .push(kernel.event.duration());
    }
    for row in std::fs::read_to_string(data("resnet.nsys-kernels.csv"))
        .unwrap()
        .lines()
        .skip(1)
    {
        let fields: Vec<&str> = row.splitn(9, ',').collect();
        let mut all = durations.remove(fields[8].trim_matches('"')).expect(row);
        all.sort();
        let median = (all[(all.len() - 1) / 2] + all[all.len() / 2]) as f64 / 2.0;
        let ours = [
            all.iter().sum::<u64>() as f64,
            all.len() as f64,
            median,
            all[0] as f64,
            all[all.len() - 1] as f64,
        ];
        assert_eq!(
            ours,
            [1, 2, 4, 5, 6].map(|column| fields[column].parse::<f64>().unwrap()),
            "{row}"
        );
    }
    assert!(durations.is_empty());

    assert_eq!(
        imported.spans(Kind::Range)[0],
        (":forward", 10_471_162_638, 10_980_430_529)
    );
    assert_eq!(
        [Kind::Copy, Kind::Memset, Kind::Call].map(|kind| imported.of(kind).len()),
        [336, 2, 8257]
    );
    assert_eq!(
        imported
            .of(Kind::Call)
            .iter()
            .filter(|call| call.name == "cudaLaunchKernel")
            .count(),
        1944
    );
    let route = Route::from_op(imported.of(Kind::Copy)[0].event.op);
    assert_eq!(route.source, Memory::PAGEABLE);
    assert_eq!(route.destination, Memory::DEVICE);

    let header = records!(imported, Header)[0];
    assert_eq!(header.producer, "Nsight Systems 2025.3.2.0");
    assert_eq!(header.wall_ns, 1_798_175_399_163_940_465);
    assert_eq!(records!(imported, Process)[0].name, "python3");
    assert_eq!(records!(imported, Device)[0].sm_count, 132);
    assert!(imported.is_closed() && !imported.says("unknown types"));
}

#[test]
fn ranks_that_each_call_their_gpu_0_get_their_own_devices() {
    let imported = import(database(
        "CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value);
         INSERT INTO StringIds VALUES (1, 'gemm'), (2, 'registered'), (3, 'Command Buffer Full');
         CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL
             (start, end, deviceId, streamId, globalPid, demangledName, graphNodeId);
         INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (100, 200, 0, 7, 10 << 24, 1, NULL),
             (150, 250, 0, 7, 11 << 24, 1, (5 << 32) + 1), (300, 0, 0, 7, 11 << 24, 1, NULL);
         CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE (start, end, deviceId, globalPid, graphId);
         INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (400, 500, 0, 10 << 24, 9);
         CREATE TABLE CUPTI_ACTIVITY_KIND_OVERHEAD (start, end, globalTid, nameId, overheadType);
         INSERT INTO CUPTI_ACTIVITY_KIND_OVERHEAD VALUES
             (1, 2, (10 << 24) + 12, 3, 8), (1, 2, 99 << 24, 3, 8);
         CREATE TABLE TARGET_INFO_CUDA_DEVICE (gpuId, cudaId, pid);
         INSERT INTO TARGET_INFO_CUDA_DEVICE VALUES (3, 0, 10), (1, 0, 11);
         CREATE TABLE TARGET_INFO_GPU (id, name);
         INSERT INTO TARGET_INFO_GPU VALUES (0, 'unused'), (1, 'one'), (3, 'three');
         CREATE TABLE NVTX_EVENTS (start, end, eventType, text, textId, globalTid, domainId);
         INSERT INTO NVTX_EVENTS VALUES
             (10, 20, 60, NULL, 2, (10 << 24) + 12, 1), (0, NULL, 75, 'NCCL', NULL, 10 << 24, 1),
             (30, NULL, 59, 'open', NULL, 11 << 24, 1), (40, NULL, 34, 'mark', NULL, 11 << 24, 0),
             (0, NULL, 39, 'worker', NULL, (10 << 24) + 12, 0);
         CREATE TABLE DIAGNOSTIC_EVENT (timestamp, severity, text);
         INSERT INTO DIAGNOSTIC_EVENT VALUES
             (0, 2, 'Not all CUDA events might have been collected.'), (0, 1, 'CUDA ok');
         CREATE TABLE OSRT_API (start, end); INSERT INTO OSRT_API VALUES (1, 2)",
    ));
    let kernels = Vec::from_iter(
        imported
            .of(Kind::Kernel)
            .iter()
            .map(|kernel| (kernel.pid, kernel.event.device.0, kernel.event.value)),
    );
    assert_eq!(kernels, [(10, 3, 0), (11, 1, 5)]);
    assert_eq!(
        Vec::from_iter(
            records!(imported, Device)
                .iter()
                .map(|device| &*device.name)
        ),
        ["one", "three"]
    );
    assert_eq!(records!(imported, Process).len(), 2);
    assert_eq!(imported.of(Kind::Graph)[0].event.value, 9);
    assert_eq!(
        Overhead(imported.of(Kind::Overhead)[0].event.op),
        Overhead::COMMAND_BUFFER_FULL
    );
    assert_eq!(imported.spans(Kind::Range), [("NCCL:registered", 10, 20)]);
    assert_eq!(imported.of(Kind::Range)[0].event.value, Event::UNNESTED);
    assert_eq!(imported.spans(Kind::OpenRange), [(":open", 30, 500)]);
    assert_eq!(imported.spans(Kind::Mark), [(":mark", 40, 40)]);
    assert_eq!(records!(imported, Thread)[0].name, "worker");
    assert_eq!(records!(imported, Hole)[0].events, 1);
    assert!(
        imported.says("nsys warned: Not all")
            && !imported.says("CUDA ok")
            && imported.says("OSRT_API (1)")
    );
}

#[test]
fn an_old_export_warns_if_processes_may_mean_different_gpus_by_one_number() {
    for (second_device, gpus, warns) in [
        (0, "(0), (1)", true),
        (1, "(0), (1)", false),
        (0, "(0)", false),
    ] {
        let imported = import(database(&format!(
            "CREATE TABLE StringIds (id, value);
             CREATE TABLE CUPTI_ACTIVITY_KIND_MEMSET (start, end, deviceId, globalPid);
             INSERT INTO CUPTI_ACTIVITY_KIND_MEMSET VALUES
                 (1, 5, 0, 10 << 24), (2, 6, {second_device}, 11 << 24);
             CREATE TABLE TARGET_INFO_GPU (id);
             INSERT INTO TARGET_INFO_GPU VALUES {gpus}"
        )));
        assert_eq!(imported.says("Several processes have work on GPU 0"), warns);
    }
}

#[test]
fn annotations_from_an_nvtxt_file_are_imported_and_unknown_types_are_named() {
    let imported = import(database(
        "CREATE TABLE StringIds (id, value);
         CREATE TABLE NVTX_EVENTS (start, end, eventType, text, globalTid);
         INSERT INTO NVTX_EVENTS VALUES
             (10, 20, 70, 'pushed', 1 << 24), (15, 30, 71, 'started', 1 << 24),
             (40, NULL, 65, 'mark', 1 << 24),
             (0, NULL, 72, 'worker', 1 << 24),
             (0, NULL, 64, 'category', 1 << 24),
             (50, 60, 250, 'new', 1 << 24), (70, 80, 250, 'new', 1 << 24)",
    ));
    assert_eq!(
        imported.spans(Kind::Range),
        [(":pushed", 10, 20), (":started", 15, 30)]
    );
    assert_eq!(imported.of(Kind::Range)[1].event.value, Event::UNNESTED);
    assert_eq!(imported.spans(Kind::Mark), [(":mark", 40, 40)]);
    assert_eq!(records!(imported, Thread)[0].name, "worker");
    assert!(imported.says("with their rows: 250 (2)."));
}

#[test]
fn an_old_export_with_few_tables_and_times_before_zero() {
    let imported = import(database(
        "CREATE TABLE StringIds (id, value);
         CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (start, end, deviceId, bytes, copyKind);
         INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES (-50, 50, 0, 4096, 11), (60, 70, 0, 8, 2);
         CREATE TABLE TARGET_INFO_GPU (id, cuDevice, name);
         INSERT INTO TARGET_INFO_GPU VALUES (0, 1, 'display'), (1, 0, 'compute')",
    ));
    assert_eq!(imported.spans(Kind::Copy), [("", 0, 100), ("", 110, 120)]);
    let routes = Vec::from_iter(
        imported
            .of(Kind::Copy)
            .iter()
            .map(|copy| Route::from_op(copy.event.op)),
    );
    assert_eq!(routes[0].direction, Direction::HOST_TO_DEVICE);
    assert_eq!(routes[0].source, Memory::MANAGED);
    assert_eq!(
        routes[1],
        Route {
            direction: Direction::DEVICE_TO_HOST,
            ..Route::default()
        }
    );
    let device = records!(imported, Device)[0];
    assert_eq!(device.id.0, 0);
    assert_eq!(device.name, "compute");
}

#[test]
fn the_oldest_exports_describe_their_gpus_in_another_table() {
    let imported = import(database(
        "CREATE TABLE StringIds (id, value);
         CREATE TABLE CUPTI_ACTIVITY_KIND_MEMSET (start, end, deviceId);
         INSERT INTO CUPTI_ACTIVITY_KIND_MEMSET VALUES (1, 2, 0), (3, 4, 1);
         CREATE TABLE TARGET_INFO_GPU (deviceId, name);
         INSERT INTO TARGET_INFO_GPU VALUES (0, 'small'), (1, 'large');
         CREATE TABLE TARGET_INFO_CUDA_GPU
             (deviceId, name, numMultiprocessors, computeCapabilityMajor, globalMemorySize);
         INSERT INTO TARGET_INFO_CUDA_GPU VALUES
             (0, 'large', 80, 7, 32510), (1, 'small', 20, 6, 8000)",
    ));
    let devices = records!(imported, Device);
    let described = devices.iter().map(|gpu| {
        (
            gpu.id.0,
            gpu.name.as_str(),
            gpu.sm_count,
            gpu.compute_capability[0],
            gpu.memory_bytes,
        )
    });
    assert_eq!(
        Vec::from_iter(described),
        [(0, "large", 80, 7, 0), (1, "small", 20, 6, 0)]
    );
}

#[test]
fn strings_that_share_an_id_do_not_multiply_events() {
    let imported = import(database(
        "CREATE TABLE StringIds (id, value); INSERT INTO StringIds VALUES (1, 'first'), (1, 'second');
         CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, demangledName);
         INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (100, 200, 1)",
    ));
    assert_eq!(imported.spans(Kind::Kernel), [("first", 100, 200)]);
}

#[test]
fn an_export_without_cuda_says_why_it_is_empty() {
    assert!(import(database("CREATE TABLE StringIds (id, value)")).says("--trace cuda"));
}

#[test]
fn other_databases_and_cut_ones_are_refused() {
    assert!(
        refusal(database("CREATE TABLE contacts (name)"))
            .contains("not an export of Nsight Systems")
    );
    let nvprof =
        "CREATE TABLE StringTable (value); CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start)";
    assert!(refusal(database(nvprof)).contains("nvprof"));
    assert!(refusal(&resnet()[..300_000]).contains("export it again"));
}
