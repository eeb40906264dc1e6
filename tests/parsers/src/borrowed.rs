//! Parsers that are compiled here from their own files, since they cannot be imported: the probe is
//! a shared library, the sampler a program, and `native` shows only whole stacks.
#![allow(dead_code, unused_imports)]

#[path = "../../../sampler/probe/src/cubin/mod.rs"]
pub mod cubin;
#[path = "../../../sampler/probe/src/nvtx/payload/entry.rs"]
pub mod entry;
#[path = "../../../sampler/probe/src/nvtx/payload/reader.rs"]
pub mod reader;
#[path = "../../../sampler/src/sinks/prometheus/request.rs"]
pub mod request;
#[path = "../../../sampler/native/src/rule.rs"]
pub mod rule;
