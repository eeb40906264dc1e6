//! Keeps what each stack holds of one GPU's memory, and makes the tables of that.

use rustc_hash::FxHashMap;
use wire::memory::{Heap, HeapPeak, Holder, Holdings, Owner};
use wire::stack::SharedStack;
use wire::{DefinitionId, DeviceId};

/// The most accounts, and the most entries that their stacks have together. Further stacks share one
/// account.
const MAX_ACCOUNTS: usize = 8192;
const MAX_STACK_ENTRIES: usize = 1 << 18;

/// The most stacks that a table lists.
const MAX_LISTED_STACKS: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct AccountId(u32);

#[derive(Clone, PartialEq, Eq, Hash)]
struct AccountKey {
    heap: Heap,
    owner: Owner,
    stack: Option<SharedStack>,
}

/// The quick way to the account of a stack, which is by the stack's address.
#[derive(PartialEq, Eq, Hash)]
struct Shortcut {
    heap: Heap,
    stack_address: usize,
}

struct Account {
    /// Its `at_peak_bytes` count only if `peak_number` is the ledger's. Otherwise the account has not
    /// changed since the peak. So a new peak touches no account.
    holder: Holder,
    peak_number: u64,
    stack: Option<SharedStack>,
}

#[derive(Clone, Copy, Default)]
struct HeapBytes {
    used: u64,
    reserve: u64,
    most_used: u64,
    most_reserved: u64,
}

/// A table, in which the id of a stack is its position in `stacks`, from 1.
#[derive(Clone)]
pub struct Table {
    pub holdings: Holdings,
    pub stacks: Vec<SharedStack>,
}

impl Table {
    pub fn add_stack(&mut self, stack: Option<&SharedStack>) -> DefinitionId {
        let Some(stack) = stack else {
            return DefinitionId::NONE;
        };
        self.stacks.push(stack.clone());
        DefinitionId(self.stacks.len() as u32)
    }
}

#[derive(Default)]
pub struct Ledger {
    accounts: Vec<Account>,
    ids: FxHashMap<AccountKey, AccountId>,
    /// Holding a stack keeps its address from going to another.
    shortcuts: FxHashMap<Shortcut, (SharedStack, AccountId)>,
    closed_ids: Vec<AccountId>,
    stack_entries: usize,
    heaps: [HeapBytes; Heap::ALL.len()],
    /// When the span of the next table began.
    pub since_ns: u64,
    pub has_changed: bool,
    peak_bytes: u64,
    peak_ns: u64,
    peak_number: u64,
    least_taken_bytes: u64,
    most_taken_bytes: u64,
}

fn index_of(heap: Heap) -> usize {
    usize::from(heap.0) - 1
}

impl Ledger {
    pub fn new(since_ns: u64) -> Self {
        Ledger {
            since_ns,
            peak_ns: since_ns,
            ..Ledger::default()
        }
    }

    /// The account of a stack, which is opened if it is new.
    #[inline]
    pub fn account_of(&mut self, heap: Heap, stack: Option<SharedStack>) -> AccountId {
        let Some(stack) = stack else {
            return self.shared_account(heap, Owner::STACK);
        };
        let shortcut = Shortcut {
            heap,
            stack_address: stack.as_ptr().addr(),
        };
        if let Some(&(_, id)) = self.shortcuts.get(&shortcut) {
            return id;
        }

        let key = AccountKey {
            heap,
            owner: Owner::STACK,
            stack: Some(stack.clone()),
        };
        let has_room = self.ids.len() < MAX_ACCOUNTS && self.stack_entries < MAX_STACK_ENTRIES;
        if !has_room && !self.ids.contains_key(&key) {
            return self.shared_account(heap, Owner::OTHERS);
        }
        let id = self.open(key);
        if self.shortcuts.len() >= MAX_ACCOUNTS {
            self.shortcuts.clear();
        }
        self.shortcuts.insert(shortcut, (stack, id));
        id
    }

    /// The account of an owner that has no stack. It is never closed.
    pub fn shared_account(&mut self, heap: Heap, owner: Owner) -> AccountId {
        self.open(AccountKey {
            heap,
            owner,
            stack: None,
        })
    }

    fn open(&mut self, key: AccountKey) -> AccountId {
        if let Some(&id) = self.ids.get(&key) {
            return id;
        }
        let account = Account {
            holder: Holder {
                heap: key.heap,
                owner: key.owner,
                ..Holder::default()
            },
            peak_number: self.peak_number,
            stack: key.stack.clone(),
        };
        self.stack_entries += key.stack.as_ref().map_or(0, |stack| stack.len());
        let id = match self.closed_ids.pop() {
            Some(id) => {
                self.accounts[id.0 as usize] = account;
                id
            }
            None => {
                self.accounts.push(account);
                AccountId(self.accounts.len() as u32 - 1)
            }
        };
        self.ids.insert(key, id);
        id
    }

    pub fn heap_of(&self, id: AccountId) -> Heap {
        self.accounts[id.0 as usize].holder.heap
    }

    pub fn stack_of(&self, id: AccountId) -> Option<&SharedStack> {
        self.accounts[id.0 as usize].stack.as_ref()
    }

    pub fn live_bytes(&self, id: AccountId) -> u64 {
        self.accounts[id.0 as usize].holder.live_bytes
    }

    /// What all owners hold of a heap, without its reserve.
    pub fn used_bytes(&self, heap: Heap) -> u64 {
        self.heaps[index_of(heap)].used
    }

    #[inline]
    pub fn add_block(&mut self, id: AccountId, bytes: u64) {
        self.set(id, self.live_bytes(id).saturating_add(bytes));
        let holder = &mut self.accounts[id.0 as usize].holder;
        holder.blocks += 1;
        holder.allocations += 1;
    }

    #[inline]
    pub fn remove_block(&mut self, id: AccountId, bytes: u64) {
        self.set(id, self.live_bytes(id).saturating_sub(bytes));
        let holder = &mut self.accounts[id.0 as usize].holder;
        holder.blocks = holder.blocks.saturating_sub(1);
    }

    /// Says what an account holds now. Call [`settle`](Self::settle) after the last change of one
    /// moment.
    #[inline]
    pub fn set(&mut self, id: AccountId, bytes: u64) {
        let account = &mut self.accounts[id.0 as usize];
        let holder = &mut account.holder;
        if account.peak_number != self.peak_number {
            account.peak_number = self.peak_number;
            holder.at_peak_bytes = holder.live_bytes;
        }
        let heap = &mut self.heaps[index_of(holder.heap)];
        let total = if holder.owner == Owner::RESERVE {
            &mut heap.reserve
        } else {
            &mut heap.used
        };
        *total = total.wrapping_sub(holder.live_bytes).wrapping_add(bytes);
        self.has_changed |= holder.live_bytes != bytes;
        holder.live_bytes = bytes;
        holder.floor_bytes = holder.floor_bytes.min(bytes);
    }

    /// Like [`set`](Self::set), for what the account has held all along, and has only now been found.
    pub fn discover(&mut self, id: AccountId, bytes: u64) {
        self.set(id, bytes);
        self.accounts[id.0 as usize].holder.floor_bytes = bytes;
    }

    /// Notes the peaks that the changes of one moment have made.
    #[inline]
    pub fn settle(&mut self, time_ns: u64) {
        for heap in &mut self.heaps {
            heap.most_used = heap.most_used.max(heap.used);
            heap.most_reserved = heap.most_reserved.max(heap.used.wrapping_add(heap.reserve));
        }
        let taken_bytes = self.taken_bytes();
        self.least_taken_bytes = self.least_taken_bytes.min(taken_bytes);
        self.most_taken_bytes = self.most_taken_bytes.max(taken_bytes);
        if self.bytes_in_use() > self.peak_bytes {
            self.mark_peak(time_ns);
        }
    }

    fn mark_peak(&mut self, time_ns: u64) {
        self.peak_bytes = self.bytes_in_use();
        self.peak_ns = time_ns;
        self.peak_number += 1;
    }

    fn bytes_in_use(&self) -> u64 {
        let heaps = Heap::ALL.into_iter().filter(|&heap| heap != Heap::PINNED);
        heaps
            .map(|heap| self.used_bytes(heap))
            .fold(0, u64::wrapping_add)
    }

    fn taken_bytes(&self) -> u64 {
        let heaps = Heap::ALL.into_iter().filter(|heap| heap.is_on_gpu());
        heaps
            .map(|heap| self.heaps[index_of(heap)])
            .map(|heap| heap.used.wrapping_add(heap.reserve))
            .fold(0, u64::wrapping_add)
    }

    /// The table of the span that ends at `time_ns`.
    pub fn table(&self, device: DeviceId, time_ns: u64) -> Table {
        let mut table = Table {
            holdings: Holdings {
                device,
                since_ns: self.since_ns,
                time_ns,
                peak_ns: self.peak_ns,
                least_taken_bytes: self.least_taken_bytes,
                most_taken_bytes: self.most_taken_bytes,
                ..Holdings::default()
            },
            stacks: Vec::new(),
        };
        for (heap, bytes) in Heap::ALL.into_iter().zip(self.heaps) {
            if bytes.most_reserved > 0 {
                table.holdings.peaks.push(HeapPeak {
                    heap,
                    used_bytes: bytes.most_used,
                    reserved_bytes: bytes.most_reserved,
                });
            }
        }
        for account in &self.accounts {
            let mut holder = account.holder;
            if account.peak_number != self.peak_number {
                holder.at_peak_bytes = holder.live_bytes;
            }
            if holder.live_bytes > 0 || holder.at_peak_bytes > 0 || holder.allocations > 0 {
                holder.stack = table.add_stack(account.stack.as_ref());
                table.holdings.holders.push(holder);
            }
        }
        table.holdings.shorten(MAX_LISTED_STACKS);
        table
    }

    /// Begins the span of the next table.
    pub fn begin_span(&mut self, time_ns: u64) {
        for account in &mut self.accounts {
            account.holder.floor_bytes = account.holder.live_bytes;
            account.holder.allocations = 0;
        }
        for heap in &mut self.heaps {
            heap.most_used = 0;
            heap.most_reserved = 0;
        }
        self.since_ns = time_ns;
        self.has_changed = false;
        self.least_taken_bytes = u64::MAX;
        self.most_taken_bytes = 0;
        self.mark_peak(time_ns);
        self.settle(time_ns);

        if self.ids.len() > MAX_ACCOUNTS / 2 || self.stack_entries > MAX_STACK_ENTRIES / 2 {
            self.close_empty_accounts();
        }
    }

    /// Makes room for further stacks. No block refers to an account that has none.
    fn close_empty_accounts(&mut self) {
        self.shortcuts.clear();
        self.ids.retain(|key, &mut id| {
            let account = &mut self.accounts[id.0 as usize];
            let Some(stack) = key.stack.as_ref().filter(|_| account.holder.blocks == 0) else {
                return true;
            };
            self.stack_entries -= stack.len();
            account.stack = None;
            self.closed_ids.push(id);
            false
        });
    }
}
