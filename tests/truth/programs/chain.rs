// Debian 12's rustc has no std::hint::black_box.
#[inline(always)]
fn black_box(n: u64) -> u64 {
    unsafe { std::ptr::read_volatile(&n) }
}

#[inline(never)]
fn inner(n: u64) -> u64 {
    black_box(n).wrapping_mul(31)
}

#[inline(never)]
fn middle(n: u64) -> u64 {
    let first = inner(n);
    first.wrapping_add(inner(first ^ n))
}

#[inline(never)]
fn outer() {
    for i in 0..black_box(u64::MAX) {
        black_box(middle(i));
    }
}

fn main() {
    println!("ready");
    outer();
    println!("done");
}
