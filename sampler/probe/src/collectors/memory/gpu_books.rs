//! Enters the blocks of one GPU in its ledger: the tensors, the driver's allocations, and what their
//! allocators keep in reserve.

use rustc_hash::FxHashMap;
use wire::memory::{Heap, Owner};
use wire::stack::SharedStack;
use wire::{Event, Kind};

use super::changes::{Caller, DriverBlock};
use super::hook::{Action, Report};
use super::ledger::{AccountId, Ledger};
use super::small::SparedTensors;

/// The most tensors, and the most of the driver's blocks, whose owners are remembered. Each is what
/// a table of a power of two holds. Further blocks are counted as [`Owner::OTHERS`].
const MAX_TENSORS: usize = 7 << 16;
const MAX_DRIVER_BLOCKS: usize = 7 << 14;
const MAX_POOLS: usize = 1024;

#[derive(Clone, Copy)]
struct Block {
    /// A segment, which PyTorch divides into tensors, has none.
    account: Option<AccountId>,
    bytes: u64,
}

#[derive(Default)]
struct Pool {
    bytes: u64,
    /// The part that was allocated during the recording.
    known_bytes: u64,
    earlier_bytes: u64,
}

/// What is known of PyTorch's allocator as a whole.
struct Allocator {
    allocated_bytes: u64,
    reserved_bytes: u64,
    /// The part of `reserved_bytes` whose segments will never be seen.
    earlier_segment_bytes: u64,
    /// The account of the tensors that have no [`Block`], and that of the reserve.
    remainder: AccountId,
    reserve: AccountId,
}

/// An allocation or a release, for a recording of each.
pub struct Entry {
    pub event: Event,
    pub stack: Option<SharedStack>,
}

#[derive(Default)]
pub struct GpuBooks {
    pub ledger: Ledger,
    /// Whether the driver may hold blocks that are not known here.
    pub lacks_earlier: bool,
    /// The entries since these were last taken, if they are wanted. Their times are not set.
    pub entries: Option<Vec<Entry>>,
    pub spared: SparedTensors,
    /// Their account, once there is one.
    spared_account: Option<AccountId>,
    tensors: FxHashMap<u64, Block>,
    driver_blocks: FxHashMap<u64, Block>,
    segment_bytes: u64,
    pools: FxHashMap<u64, Pool>,
    graph_bytes: u64,
    allocator: Option<Allocator>,
}

impl GpuBooks {
    pub fn new(since_ns: u64, lacks_earlier: bool, lists_entries: bool) -> Self {
        GpuBooks {
            ledger: Ledger::new(since_ns),
            lacks_earlier,
            entries: lists_entries.then(Vec::new),
            ..GpuBooks::default()
        }
    }

    #[inline]
    pub fn enter_tensor(&mut self, report: Report, caller: Caller) {
        match report.action {
            Action::Allocate => self.allocate_tensor(report, caller),
            Action::Free => match self.tensors.remove(&report.address) {
                Some(block) => self.release(block),
                None => self.list(Kind::Release, Heap::TENSORS, report.bytes, None),
            },
            Action::Refuse => {}
        }

        match &mut self.allocator {
            Some(allocator) => {
                allocator.allocated_bytes = report.allocated_bytes;
                allocator.reserved_bytes = report.reserved_bytes;
                self.balance_tensors(Ledger::set);
            }
            None => self.meet_allocator(report),
        }
    }

    #[inline]
    fn allocate_tensor(&mut self, report: Report, caller: Caller) {
        if self.tensors.len() >= MAX_TENSORS {
            self.stop_counting_as_earlier();
            return self.list(Kind::Allocation, Heap::TENSORS, report.bytes, caller.stack);
        }
        let block = if caller.is_spared {
            self.acquire_spared(&report)
        } else {
            self.acquire(Heap::TENSORS, report.bytes, caller.stack)
        };
        if let Some(stale) = self.tensors.insert(report.address, block) {
            self.release(stale);
        }
    }

    /// Renames the remainder, which from now on also holds tensors that found no room.
    #[cold]
    fn stop_counting_as_earlier(&mut self) {
        let others = self.ledger.shared_account(Heap::TENSORS, Owner::OTHERS);
        if let Some(allocator) = &mut self.allocator
            && allocator.remainder != others
        {
            self.ledger.set(allocator.remainder, 0);
            allocator.remainder = others;
        }
    }

    #[cold]
    fn meet_allocator(&mut self, report: Report) {
        self.allocator = Some(Allocator {
            allocated_bytes: report.allocated_bytes,
            reserved_bytes: report.reserved_bytes,
            earlier_segment_bytes: 0,
            remainder: self.ledger.shared_account(Heap::TENSORS, Owner::EARLIER),
            reserve: self.ledger.shared_account(Heap::TENSORS, Owner::RESERVE),
        });
        if self.lacks_earlier {
            self.write_off_unseen_segments();
            self.balance_tensors(Ledger::discover);
        } else {
            self.balance_tensors(Ledger::set);
        }
    }

    fn write_off_unseen_segments(&mut self) {
        if let Some(allocator) = &mut self.allocator {
            let unseen_bytes = allocator.reserved_bytes.saturating_sub(self.segment_bytes);
            allocator.earlier_segment_bytes = unseen_bytes;
        }
    }

    /// Makes the heap of tensors add up to PyTorch's own totals.
    #[inline]
    fn balance_tensors(&mut self, set: fn(&mut Ledger, AccountId, u64)) {
        let Some(allocator) = &self.allocator else {
            return;
        };
        let ledger = &mut self.ledger;
        let known_bytes = ledger.used_bytes(Heap::TENSORS) - ledger.live_bytes(allocator.remainder);
        let allocated_bytes = allocator.allocated_bytes;
        let unused_bytes = allocator.reserved_bytes.saturating_sub(allocated_bytes);
        set(
            ledger,
            allocator.remainder,
            allocated_bytes.saturating_sub(known_bytes),
        );
        set(ledger, allocator.reserve, unused_bytes);
    }

    /// Whether PyTorch has said that it took this much more from the driver than has been seen.
    pub fn lacks_segment_of(&self, bytes: u64) -> bool {
        self.allocator.as_ref().is_some_and(|allocator| {
            let known_bytes = allocator.earlier_segment_bytes + self.segment_bytes;
            allocator.reserved_bytes.saturating_sub(known_bytes) >= bytes
        })
    }

    /// Enters a block that PyTorch's allocator has taken. The report of the tensor that needed it
    /// brings the new totals.
    pub fn add_segment(&mut self, block: DriverBlock) {
        if self.driver_blocks.len() < MAX_DRIVER_BLOCKS {
            self.segment_bytes += block.bytes;
            let segment = Block {
                account: None,
                bytes: block.bytes,
            };
            self.remember(block.address, segment);
        }
    }

    pub fn allocate(&mut self, block: DriverBlock, stack: Option<SharedStack>) {
        if block.address == 0 {
            self.graph_bytes = self.graph_bytes.saturating_add(block.bytes);
            return self.balance_pools();
        }
        if self.driver_blocks.len() < MAX_DRIVER_BLOCKS {
            let known = self.acquire(block.heap, block.bytes, stack);
            self.remember(block.address, known);
        } else {
            let others = self.ledger.shared_account(block.heap, Owner::OTHERS);
            self.ledger.add_block(others, block.bytes);
            self.list(Kind::Allocation, block.heap, block.bytes, stack);
        }

        if let Some(stated) = block.pool
            && (self.pools.len() < MAX_POOLS || self.pools.contains_key(&stated.address))
        {
            let pool = self.pools.entry(stated.address).or_insert_with(|| Pool {
                earlier_bytes: stated.used_bytes.saturating_sub(block.bytes),
                ..Pool::default()
            });
            pool.bytes = stated.bytes;
            pool.known_bytes += block.bytes;
            self.balance_pools();
        }
    }

    fn remember(&mut self, address: u64, block: Block) {
        if let Some(stale) = self.driver_blocks.insert(address, block) {
            self.release(stale);
        }
    }

    /// Enters a release. It `is_overtaken` if later reports of PyTorch have been entered already.
    pub fn free(&mut self, block: DriverBlock, is_overtaken: bool) {
        if block.address == 0 {
            self.graph_bytes = self.graph_bytes.saturating_sub(block.bytes);
            return self.balance_pools();
        }
        let known = self.driver_blocks.remove(&block.address);
        match known {
            Some(known) => self.release(known),
            None => {
                let others = self.ledger.shared_account(block.heap, Owner::OTHERS);
                self.ledger.remove_block(others, block.bytes);
                self.list(Kind::Release, block.heap, block.bytes, None);
            }
        }

        // PyTorch reports nothing when it empties its cache.
        if let Some(Block {
            account: None,
            bytes,
        }) = known
            && let Some(allocator) = &mut self.allocator
            && !is_overtaken
        {
            allocator.reserved_bytes = allocator.reserved_bytes.saturating_sub(bytes);
            self.balance_tensors(Ledger::set);
        }
        if let Some(pool) = block
            .pool
            .and_then(|pool| self.pools.get_mut(&pool.address))
        {
            let part = match known {
                Some(_) => &mut pool.known_bytes,
                None => &mut pool.earlier_bytes,
            };
            *part = part.saturating_sub(block.bytes);
            self.balance_pools();
        }
    }

    pub fn shrink_pool(&mut self, address: u64, bytes: u64) {
        if let Some(pool) = self.pools.get_mut(&address) {
            pool.bytes = bytes;
            self.pools
                .retain(|_, pool| pool.bytes > 0 || pool.known_bytes > 0);
            self.balance_pools();
        }
    }

    /// Makes the heap of pools add up to their sizes.
    fn balance_pools(&mut self) {
        let mut earlier_bytes = 0;
        let mut unused_bytes = self.graph_bytes;
        for pool in self.pools.values() {
            earlier_bytes += pool.earlier_bytes;
            unused_bytes += pool
                .bytes
                .saturating_sub(pool.known_bytes + pool.earlier_bytes);
        }
        // In a recording of the whole program, what is in use but unknown has been freed already,
        // and only waits for its stream.
        if !self.lacks_earlier {
            unused_bytes += std::mem::take(&mut earlier_bytes);
        }
        let earlier = self.ledger.shared_account(Heap::POOL, Owner::EARLIER);
        self.ledger.set(earlier, earlier_bytes);
        let reserve = self.ledger.shared_account(Heap::POOL, Owner::RESERVE);
        self.ledger.set(reserve, unused_bytes);
    }

    /// Lets go of all the driver's blocks, since some may be gone. Those that are not become part of
    /// what is unexplained.
    pub fn forget_driver(&mut self) {
        for (_, block) in std::mem::take(&mut self.driver_blocks) {
            if let Some(account) = block.account {
                self.ledger.remove_block(account, block.bytes);
            }
        }
        self.lacks_earlier = true;
        self.segment_bytes = 0;
        self.write_off_unseen_segments();
        self.pools.clear();
        self.graph_bytes = 0;
        self.balance_pools();
    }

    #[inline]
    fn acquire(&mut self, heap: Heap, bytes: u64, stack: Option<SharedStack>) -> Block {
        if self.entries.is_some() {
            self.list(Kind::Allocation, heap, bytes, stack.clone());
        }
        let account = self.ledger.account_of(heap, stack);
        self.ledger.add_block(account, bytes);
        Block {
            account: Some(account),
            bytes,
        }
    }

    #[inline]
    fn acquire_spared(&mut self, report: &Report) -> Block {
        let open = || self.ledger.shared_account(Heap::TENSORS, Owner::SMALL);
        let account = *self.spared_account.get_or_insert_with(open);
        self.ledger.add_block(account, report.bytes);
        self.spared.add(report);
        Block {
            account: Some(account),
            bytes: report.bytes,
        }
    }

    #[inline]
    fn release(&mut self, block: Block) {
        let Some(account) = block.account else {
            self.segment_bytes -= block.bytes;
            return;
        };
        self.ledger.remove_block(account, block.bytes);
        if block.account == self.spared_account {
            self.spared.remove(block.bytes);
        }
        if self.entries.is_some() {
            let stack = self.ledger.stack_of(account).cloned();
            self.list(
                Kind::Release,
                self.ledger.heap_of(account),
                block.bytes,
                stack,
            );
        }
    }

    fn list(&mut self, kind: Kind, heap: Heap, bytes: u64, stack: Option<SharedStack>) {
        if let Some(entries) = &mut self.entries {
            let event = Event {
                kind,
                op: heap.0.into(),
                value: bytes as i64,
                ..Event::default()
            };
            entries.push(Entry { event, stack });
        }
    }
}
