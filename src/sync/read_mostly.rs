//! A lock that is read without an atomic read-modify-write, which costs as much as a quick driver call.
//!
//! Each thread has a seat, in which a reader names the lock with a plain store. A writer closes the lock, has the kernel
//! put a memory barrier into every thread, and waits for the seats that name it. So either the reader sees the lock
//! closed or the writer sees the reader. A thread with no seat, or one that finds the lock closed, takes an ordinary lock.
//!
//! A seat has a word for each `DEPTH`, so that a thread can read one lock while it reads another.

use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_int, c_void};
use std::hint::cold_path;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::sync::{LazyLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use super::RwLock;

const VACANT: usize = 0;
const IDLE: usize = 1;

/// Each word is `VACANT`, `IDLE`, or the address of the lock that its thread is reading. The first says who has the seat.
#[repr(align(128))]
struct Seat([AtomicUsize; 2]);

impl Seat {
    const fn vacant() -> Self {
        Self([const { AtomicUsize::new(VACANT) }; 2])
    }
}

static SEATS: [Seat; 256] = [const { Seat::vacant() }; 256];
/// Never idle, so their threads take the ordinary lock.
static NOT_YET_SEATED: Seat = Seat::vacant();
static STANDING: Seat = Seat::vacant();

thread_local! {
    static SEAT: Cell<&'static Seat> = const { Cell::new(&NOT_YET_SEATED) };
}

/// Vacates a thread's seat when it ends. `None` if there are no seats, because the kernel offers no barrier.
static VACATE: LazyLock<Option<libc::pthread_key_t>> = LazyLock::new(|| {
    extern "C" fn vacate(_: *mut c_void) {
        SEAT.replace(&STANDING).0[0].store(VACANT, Release);
    }
    let (mut key, offered) = (0, membarrier(libc::MEMBARRIER_CMD_QUERY));
    let has_barrier = offered > 0 && offered & libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED != 0;
    // SAFETY: the pointer is to a local, and the library is never unloaded.
    (has_barrier && unsafe { libc::pthread_key_create(&mut key, Some(vacate)) } == 0).then_some(key)
});

fn membarrier(command: c_int) -> c_int {
    // SAFETY: takes no pointer.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) as c_int }
}

fn take_seat() -> Option<&'static Seat> {
    // SAFETY: the key was created. Its value only has to be other than null.
    VACATE.filter(|&key| unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) } == 0)?;
    let seat = SEATS.iter().find(|seat| seat.0[0].compare_exchange(VACANT, IDLE, Acquire, Relaxed).is_ok())?;
    seat.0[1].store(IDLE, Release);
    Some(seat)
}

fn barrier_in_every_thread() {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
    if membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0 {
        // A sandbox has since forbidden it. No processor keeps a store to itself for this long.
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub struct ReadMostly<T, const DEPTH: usize = 0> {
    /// Whether seats may be used. A reader opens the lock, so only a write that follows a read pays for the barrier.
    is_open: AtomicBool,
    ordinary: RwLock<()>,
    value: UnsafeCell<T>,
}

// SAFETY: the guards give out references as those of an `RwLock` do.
unsafe impl<T: Send + Sync, const DEPTH: usize> Sync for ReadMostly<T, DEPTH> {}

pub struct ReadGuard<'l, T> {
    value: &'l UnsafeCell<T>,
    #[cfg_attr(not(test), expect(dead_code, reason = "held until it is dropped"))]
    hold: Hold<'l>,
}

enum Hold<'l> {
    Seat(&'static AtomicUsize),
    Ordinary { _guard: RwLockReadGuard<'l, ()> },
}

pub struct WriteGuard<'l, T> {
    value: &'l UnsafeCell<T>,
    _guard: RwLockWriteGuard<'l, ()>,
}

impl<T, const DEPTH: usize> ReadMostly<T, DEPTH> {
    pub const fn new(value: T) -> Self {
        Self { is_open: AtomicBool::new(false), ordinary: RwLock::new(()), value: UnsafeCell::new(value) }
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    #[inline(always)]
    pub fn read(&self) -> ReadGuard<'_, T> {
        let seat = &SEAT.get().0[DEPTH];
        if seat.load(Relaxed) == IDLE {
            seat.store(self.address(), Relaxed);
            compiler_fence(SeqCst);
            if self.is_open.load(Acquire) {
                return ReadGuard { value: &self.value, hold: Hold::Seat(seat) };
            }
            seat.store(IDLE, Relaxed);
        }
        ReadGuard { value: &self.value, hold: Hold::Ordinary { _guard: self.read_ordinarily() } }
    }

    #[cold]
    fn read_ordinarily(&self) -> RwLockReadGuard<'_, ()> {
        if std::ptr::eq(SEAT.get(), &NOT_YET_SEATED) {
            SEAT.set(take_seat().unwrap_or(&STANDING));
        }
        let guard = self.ordinary.read();
        if SEAT.get().0[DEPTH].load(Relaxed) == IDLE {
            self.is_open.store(true, Release);
        }
        guard
    }

    /// A read that does not open the lock, and so costs the next writer no barrier.
    pub fn peek<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        look(&ReadGuard { value: &self.value, hold: Hold::Ordinary { _guard: self.ordinary.read() } })
    }

    pub fn write(&self) -> WriteGuard<'_, T> {
        let guard = self.ordinary.write();
        if self.is_open.swap(false, SeqCst) {
            barrier_in_every_thread();
            while SEATS.iter().any(|seat| seat.0[DEPTH].load(Acquire) == self.address()) {
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        WriteGuard { value: &self.value, _guard: guard }
    }
}

impl Drop for Hold<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        match self {
            Self::Seat(seat) => seat.store(IDLE, Release),
            Self::Ordinary { .. } => cold_path(),
        }
    }
}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: a writer waits for both kinds of hold.
        unsafe { &*self.value.get() }
    }
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: no reader is left, and none can open the lock while the ordinary one is held.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`.
        unsafe { &mut *self.value.get() }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use super::*;

    #[test]
    fn a_writer_waits_for_a_reader_that_is_inside_another_lock() {
        let (outer, inner) = (ReadMostly::<_>::new(()), ReadMostly::<_, 1>::new(0));
        drop((outer.read(), inner.read()));
        let (_outside, inside) = (outer.read(), inner.read());
        thread::scope(|scope| {
            scope.spawn(|| *inner.write() = 1);
            while inner.is_open.load(Acquire) {
                thread::yield_now();
            }
            thread::sleep(Duration::from_millis(20));
            assert_eq!(*std::hint::black_box(&*inside), 0);
            drop(inside);
        });
        assert_eq!(*inner.read(), 1);
    }

    #[test]
    fn no_reader_sees_half_a_write_whether_it_has_a_seat_or_not() {
        let (lock, threads) = (ReadMostly::<_>::new((0, 0)), SEATS.len() + 8);
        let all_here = Barrier::new(threads + 1);
        thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| {
                    drop(lock.read());
                    all_here.wait();
                    for _ in 0..200 {
                        let pair = lock.read();
                        let first = std::hint::black_box(&*pair).0;
                        thread::yield_now();
                        assert_eq!(first, std::hint::black_box(&*pair).1);
                    }
                });
            }
            all_here.wait();
            for round in 1..=200 {
                let mut pair = lock.write();
                pair.0 = round;
                thread::yield_now();
                pair.1 = round;
                drop(pair);
                thread::yield_now();
            }
        });

        // Joining waits for a thread's destructors, which the end of a scope does not.
        static LATER: ReadMostly<()> = ReadMostly::new(());
        let is_seated = || (0..2).any(|_| matches!(LATER.read().hold, Hold::Seat(_)));
        let seated = (0..2 * threads).filter(|_| thread::spawn(is_seated).join().unwrap()).count();
        assert!(seated > threads || VACATE.is_none(), "seats are not given back");
    }
}
