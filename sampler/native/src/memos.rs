//! Remembers the results of walks, with the words of the stack that each depended on.
//!
//! From one stack pointer, the next address that a walk reads follows from the words that it has
//! read so far. So the walks from there form a tree, which forks where a word differs. Finding a
//! result reads each word once, however many are remembered.

use rustc_hash::FxHashMap;

/// A word of the stack, as a walk has read it.
#[derive(Clone, Copy, PartialEq)]
pub struct Word {
    pub address: usize,
    pub value: usize,
}

struct Memo<T> {
    /// The words after the fork that leads here.
    words: Box<[Word]>,
    result: T,
}

/// What leads to a memo.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Path {
    Start {
        sp: usize,
    },
    /// The word at `position` in another memo has had this value instead.
    Fork {
        memo: usize,
        position: usize,
        value: usize,
    },
}

pub struct Memos<T> {
    memos: Vec<Memo<T>>,
    paths: FxHashMap<Path, usize>,
    /// About how much memory they take.
    pub bytes: usize,
}

impl<T> Default for Memos<T> {
    fn default() -> Self {
        Memos {
            memos: Vec::new(),
            paths: FxHashMap::default(),
            bytes: 0,
        }
    }
}

/// Why no memo was found.
enum Miss {
    Unreadable,
    New(Path),
}

impl<T> Memos<T> {
    /// The index of the result of an earlier walk that would go the same way now.
    #[inline]
    pub fn find(&self, sp: usize, read: impl FnMut(usize) -> Option<usize>) -> Option<usize> {
        self.follow(sp, read).ok()
    }

    pub fn result(&self, index: usize) -> &T {
        &self.memos[index].result
    }

    /// Remembers a walk. It gives the result back if the walk contradicts an earlier one.
    pub fn add(&mut self, sp: usize, words: &[Word], result: T) -> Result<usize, T> {
        let mut rest = words.iter();
        let replay = |address| Some(rest.next().filter(|word| word.address == address)?.value);
        let Err(Miss::New(path)) = self.follow(sp, replay) else {
            return Err(result);
        };
        let words = rest.as_slice();
        self.bytes += size_of_val(words) + 2 * (size_of::<Memo<T>>() + size_of::<Path>());
        self.paths.insert(path, self.memos.len());
        self.memos.push(Memo {
            words: words.into(),
            result,
        });
        Ok(self.memos.len() - 1)
    }

    #[inline]
    fn follow(
        &self,
        sp: usize,
        mut read: impl FnMut(usize) -> Option<usize>,
    ) -> Result<usize, Miss> {
        let mut path = Path::Start { sp };
        'memos: loop {
            let memo = *self.paths.get(&path).ok_or(Miss::New(path))?;
            for (position, word) in self.memos[memo].words.iter().enumerate() {
                let value = read(word.address).ok_or(Miss::Unreadable)?;
                if value != word.value {
                    path = Path::Fork {
                        memo,
                        position,
                        value,
                    };
                    continue 'memos;
                }
            }
            return Ok(memo);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words_of(stack: &[usize]) -> Vec<Word> {
        let words = stack.iter().enumerate();
        words
            .map(|(address, &value)| Word { address, value })
            .collect()
    }

    #[test]
    fn each_of_many_walks_from_one_place_is_found_by_one_read_of_each_word() {
        let stacks: Vec<_> = (0..1000)
            .map(|n| [n % 10, 7, n / 10 % 10, n / 100])
            .collect();
        let mut memos = Memos::default();
        for stack in &stacks {
            assert_eq!(memos.find(1, |address| Some(stack[address])), None);
            memos.add(1, &words_of(stack), stack).unwrap();
        }
        for stack in &stacks {
            let mut reads = 0;
            let found = memos.find(1, |address| {
                reads += 1;
                Some(stack[address])
            });
            assert_eq!(*memos.result(found.unwrap()), stack);
            assert_eq!(reads, stack.len());
            assert_eq!(memos.find(2, |address| Some(stack[address])), None);
        }
    }

    #[test]
    fn a_walk_that_ends_sooner_or_later_than_its_twin_is_refused() {
        let mut memos = Memos::default();
        memos.add(1, &words_of(&[4, 5]), "first").unwrap();
        assert_eq!(memos.add(1, &words_of(&[4]), "short"), Err("short"));
        assert_eq!(memos.add(1, &words_of(&[4, 5, 6]), "long"), Err("long"));
    }
}
