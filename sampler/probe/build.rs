fn main() {
    // CUDA and NVTX may dlclose the probe, while its threads and callbacks must outlive that.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // `local::attach::SONAME`, by which one copy of the probe finds another.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libgptui-probe.so");
    println!("cargo::rerun-if-changed=build.rs");
}
